// PyTorch's header for vmap's levels includes this library, which its wheels leave out. Only
// inline functions that we never call use it, so these declarations are enough. A real copy on the
// include path comes first.
#pragma once

#include <string>

namespace nlohmann {

struct json {
  json();
  template <class T>
  explicit json(const T& value);

  static json parse(const std::string& text);
  std::string dump() const;
  template <class T>
  T get() const;
};

}  // namespace nlohmann
