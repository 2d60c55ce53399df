// What the glue of every operator needs.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace convkit {

using OptionalTensor = std::optional<at::Tensor>;

// `name` is an operator's, with a dot and its overload's if it has one.
template <class Signature>
c10::TypedOperatorHandle<Signature> find_operator(std::string_view name) {
  const size_t dot = name.find('.');
  const std::string overload(dot == std::string_view::npos ? "" : name.substr(dot + 1));
  const std::string qualified = "convkit::" + std::string(name.substr(0, dot));
  return c10::Dispatcher::singleton()
      .findSchemaOrThrow(qualified.c_str(), overload.c_str())
      .template typed<Signature>();
}

// For checks. Where sizes depend on data, it leaves the comparison to run time.
inline bool has_size(const at::Tensor& tensor, c10::SymIntArrayRef size) {
  const c10::SymIntArrayRef own = tensor.sym_sizes();
  return std::equal(own.begin(), own.end(), size.begin(), size.end(),
                    [](const c10::SymInt& a, const c10::SymInt& b) {
                      return a.sym_eq(b).expect_true(__FILE__, __LINE__);
                    });
}

}  // namespace convkit
