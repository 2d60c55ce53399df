// Names and shapes. Sizes may be symbolic, as in call.cpp.
#include "signal_call.h"

#include <array>
#include <functional>

#include "call.h"

namespace convkit {
namespace {

// In the order of their enums.
constexpr std::array<std::string_view, 4> kModes{"full", "same", "causal", "valid"};
constexpr std::array<std::string_view, 5> kBoundaries{"zeros", "circular", "reflect", "symmetric",
                                                      "replicate"};

template <class Names>
int index_of(const char* function, const char* argument, const Names& names,
             std::string_view name) {
  const auto found = std::find(names.begin(), names.end(), name);
  TORCH_CHECK_VALUE(found != names.end(), function, ": ", argument, " must be one of '",
                    c10::Join("', '", names), "', but got '", name, "'");
  return static_cast<int>(found - names.begin());
}

// Where sizes depend on data, it leaves the comparison to run time.
bool holds(const c10::SymBool& condition) { return condition.expect_true(__FILE__, __LINE__); }

c10::SymInt size_along(SymInts shape, int64_t dim) {
  return static_cast<int64_t>(shape.size()) < -dim ? c10::SymInt(1) : shape.end()[dim];
}

}  // namespace

Mode parse_mode(const char* function, std::string_view name) {
  return static_cast<Mode>(index_of(function, "mode", kModes, name));
}

Boundary parse_boundary(const char* function, std::string_view name) {
  return static_cast<Boundary>(index_of(function, "boundary", kBoundaries, name));
}

c10::SymDimVector output_shape(const char* function, SymInts input, SymInts kernel,
                               const Sliding& sliding) {
  c10::SymDimVector shape;
  for (int64_t dim = -static_cast<int64_t>(std::max(input.size(), kernel.size())); dim < 0; ++dim) {
    const c10::SymInt samples = size_along(input, dim);
    const c10::SymInt taps = size_along(kernel, dim);
    const auto sizes = [&] {
      return c10::str("along dimension ", dim, " input has size ", samples, " and kernel ", taps);
    };
    if (!sliding.slides(dim)) {
      const bool is_shared = TORCH_GUARD_OR_FALSE(taps.sym_eq(1));
      const bool is_repeated = !is_shared && TORCH_GUARD_OR_FALSE(samples.sym_eq(1));
      TORCH_CHECK_VALUE(is_shared || is_repeated || holds(samples.sym_eq(taps)), function,
                        ": input ", input, " and kernel ", kernel, " do not broadcast: ", sizes(),
                        ". Make them equal or one of them 1, or name that dimension in dim");
      shape.push_back(is_repeated ? taps : samples);
      continue;
    }
    TORCH_CHECK_VALUE(holds(samples.sym_gt(0)) && holds(taps.sym_gt(0)), function,
                      ": input and kernel must not be empty along dim, but ", sizes());
    const c10::SymInt full = samples + taps - 1;
    TORCH_CHECK_VALUE((full + taps - 1).maybe_as_int().value_or(0) <= kMaxExtent, function,
                      ": input with a margin of the kernel on each side must be at most ",
                      kMaxExtent, " long, but ", sizes());
    if (sliding.mode == Mode::kValid) {
      TORCH_CHECK_VALUE(holds(taps.sym_le(samples)), function,
                        ": mode 'valid' needs a kernel no longer than input, but ", sizes(),
                        ". Swap the two, or pass another mode");
      shape.push_back(samples - taps + 1);
    } else {
      shape.push_back(sliding.mode == Mode::kFull ? full : samples);
    }
  }
  return shape;
}

void SignalCall::check() const {
  const at::IntArrayRef dims = sliding.dims;
  const SymInts input = shape_of(Role::kInput);
  TORCH_CHECK(
      !dims.empty() && dims.size() <= kMaxRank && dims.back() < 0 &&
          dims.front() >= -static_cast<int64_t>(input.size()) &&
          std::adjacent_find(dims.begin(), dims.end(), std::greater_equal<>()) == dims.end(),
      kSignal, ": dims must be ascending dimensions of input, from its end, but got ", dims);
  TORCH_CHECK(first.device() == second.device(), kSignal, ": input (on ", first.device(), ") and ",
              second_name(), " (on ", second.device(), ") should be on the same device");
  const SymInts output = shape_of(Role::kOutput);
  const c10::SymDimVector expected = output_shape(kSignal, input, shape_of(Role::kWeight), sliding);
  TORCH_CHECK(
      std::equal(output.begin(), output.end(), expected.begin(), expected.end(),
                 [](const c10::SymInt& a, const c10::SymInt& b) { return holds(a.sym_eq(b)); }),
      kSignal, ": the output should have size ", SymInts(expected), ", but got ", output);
}

at::Tensor SignalCall::dispatch() const {
  static const auto handle = find_operator<decltype(signal_kernel<nullptr>)>(kSignal);
  return handle.call(first, second, static_cast<int64_t>(result), size, dtype, sliding.dims,
                     kModes[static_cast<int>(sliding.mode)],
                     kBoundaries[static_cast<int>(sliding.boundary)], sliding.flips,
                     static_cast<int64_t>(sliding.spectrum));
}

}  // namespace convkit
