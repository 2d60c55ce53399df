// Argument checks and shapes. Sizes may be symbolic, and may even depend on data: so a check states
// what must hold, and nothing branches on a size.
#include "call.h"

#include <algorithm>

#include "core/constants.h"

namespace convkit {
namespace {

// How errors speak of each rank.
struct Wording {
  const char* list_lengths;
  const char* any_axis;
  std::array<const char*, kMaxRank> axes;
};

constexpr std::array<Wording, kMaxRank> kWordings{{
    {"one", "length", {"length"}},
    {"one or two", "height or width", {"height", "width"}},
    {"one or three", "depth, height or width", {"depth", "height", "width"}},
}};

bool is_channels_last(const at::Tensor& tensor, int64_t rank) {
  if (rank == 1 || tensor.dim() != rank + 2) return false;
  const SymInts sizes = tensor.sym_sizes();
  const SymInts strides = tensor.sym_strides();
  const auto is_known = [](const c10::SymInt& n) { return !n.is_heap_allocated() || n.has_hint(); };
  if (std::all_of(sizes.begin(), sizes.end(), is_known) &&
      std::all_of(strides.begin(), strides.end(), is_known)) {
    return tensor.suggest_memory_format() != at::MemoryFormat::Contiguous;
  }
  // PyTorch's own test would have to know the data.
  bool is_ordered = TORCH_GUARD_OR_FALSE(strides[1].sym_gt(0)) &&
                    TORCH_GUARD_OR_FALSE(strides[1].sym_lt(strides.back()));
  for (int64_t dim = 2; is_ordered && dim <= rank; ++dim)
    is_ordered = TORCH_GUARD_OR_TRUE(strides[dim].sym_ge(strides[dim + 1]));
  return is_ordered;
}

// The extent of `count` samples that lie `step` apart.
c10::SymInt spread(const c10::SymInt& count, const c10::SymInt& step) {
  return (count - 1) * step + 1;
}

class Checker {
 public:
  explicit Checker(Function function) : name_(function.name), rank_(function.rank) {}

  const Wording& wording() const { return kWordings[rank_ - 1]; }

  Axes per_axis(const char* argument, SymInts values, int64_t least) const {
    const bool is_shared = values.size() == 1;
    TORCH_CHECK(is_shared || static_cast<int64_t>(values.size()) == rank_, name_, ": ", argument,
                " must be an int or a list of ", wording().list_lengths, ", but got ", values);
    for (const c10::SymInt& value : values) {
      TORCH_SYM_CHECK(value.sym_ge(least), name_, ": ", argument, " must be at least ", least,
                      ", but got ", values);
      TORCH_CHECK(is_within_limit(value), name_, ": ", argument, " must be at most ", kMaxExtent,
                  ", but got ", values);
    }
    return is_shared ? Axes(rank_, values[0]) : Axes(values.begin(), values.end());
  }

  void within_limit(const char* what, const c10::SymInt& extent) const {
    TORCH_CHECK(is_within_limit(extent), name_, ": ", what, " must be at most ", kMaxExtent,
                " along each axis, but got ", extent);
  }

  void weight_size(SymInts shape) const {
    TORCH_CHECK(known_elements(shape) <= kMaxExtent, name_, ": weight must have at most ",
                kMaxExtent, " elements, but got size ", shape);
  }

  void alike(const char* argument, const at::Tensor& tensor, const at::Tensor& input) const {
    TORCH_CHECK(tensor.scalar_type() == input.scalar_type(), name_, ": input (",
                input.scalar_type(), ") and ", argument, " (", tensor.scalar_type(),
                ") should have the same dtype");
    TORCH_CHECK(tensor.device() == input.device(), name_, ": input (on ", input.device(), ") and ",
                argument, " (on ", tensor.device(), ") should be on the same device");
  }

  void image(const at::Tensor& input) const {
    TORCH_CHECK(input.dim() == rank_ + 1 || input.dim() == rank_ + 2, name_, ": input must be ",
                rank_ + 1, "-D (unbatched) or ", rank_ + 2, "-D (batched), but got size ",
                input.sym_sizes());
    const at::ScalarType type = input.scalar_type();
    TORCH_CHECK_NOT_IMPLEMENTED(
        type == at::kHalf || type == at::kBFloat16 || type == at::kFloat || type == at::kDouble ||
            type == at::kComplexFloat || type == at::kComplexDouble,
        name_,
        ": input must be float16, bfloat16, float32, float64, complex64 or complex128, but got ",
        type);
  }

  // Everything about a layer's tensors but their axes.
  void layer(const Call& call) const {
    const at::Tensor& input = call.first;
    const at::Tensor& weight = call.second;
    const c10::SymInt& groups = call.settings.groups;
    image(input);
    TORCH_CHECK(weight.dim() == rank_ + 2, name_, ": weight must be ", rank_ + 2,
                "-D, but got size ", weight.sym_sizes());
    alike("weight", weight, input);
    TORCH_SYM_CHECK(groups.sym_gt(0), name_, ": groups must be at least 1, but got ", groups);
    const SymInts shape = weight.sym_sizes();
    for (const c10::SymInt& size : shape) {
      TORCH_SYM_CHECK(size.sym_gt(0), name_, ": weight must have channels and taps, but got size ",
                      shape);
    }
    weight_size(shape);
    TORCH_SYM_CHECK((shape[0] % groups).sym_eq(0), name_, ": groups=", groups,
                    " must divide dimension 0 of weight, but got size ", shape);
    const bool transposed = call.result == Role::kInput;
    const c10::SymInt grouped = shape[1] * groups;
    const c10::SymInt& inputs = transposed ? shape[0] : grouped;
    const c10::SymInt& outputs = transposed ? grouped : shape[0];
    TORCH_SYM_CHECK(input.sym_size(call.channel_dim()).sym_eq(inputs), name_,
                    ": with groups=", groups, " and weight of size ", shape, ", input should have ",
                    inputs, " channels, but got size ", input.sym_sizes());
    if (!call.has_bias()) return;
    const at::Tensor& bias = *call.bias;
    alike("bias", bias, input);
    TORCH_CHECK(bias.dim() == 1, name_, ": bias must be 1-D, but got size ", bias.sym_sizes());
    TORCH_SYM_CHECK(bias.sym_size(0).sym_eq(outputs), name_, ": bias should have ", outputs,
                    " elements, one for each output channel, but got size ", bias.sym_sizes());
  }

  // Returns the kernel's reach along each axis.
  Axes axes(const Call& call) const {
    const at::Tensor& input = call.first;
    const bool has_samples = !call.is_batched(input) || input.sym_size(0).maybe_as_int() != 0;
    const Axes sides = call.axes_of(input);
    Axes reach = call.axes_of(call.second);
    for (int64_t axis = 0; axis < rank_; ++axis) {
      if (has_samples) {
        TORCH_SYM_CHECK(sides[axis].sym_gt(0), name_, ": input must not be empty in ",
                        wording().any_axis, ", but got size ", input.sym_sizes());
      }
      within_limit("the size of input", sides[axis]);
      within_limit("the size of weight", reach[axis]);
      reach[axis] = spread(reach[axis], call.settings.dilation[axis]);
      within_limit("the size of weight, spread by dilation,", reach[axis]);
    }
    return reach;
  }

  // Sizes a convolution's output. `total_padding` is that of both sides together.
  void slide(Call& call, const Axes& reach, const Axes& total_padding) const {
    Axes padded = call.axes_of(call.first);
    for (int64_t axis = 0; axis < rank_; ++axis) {
      padded[axis] += total_padding[axis];
      within_limit("the size of input with its padding", padded[axis]);
    }
    for (int64_t axis = 0; axis < rank_; ++axis) {
      TORCH_SYM_CHECK(padded[axis].sym_ge(reach[axis]), name_, ": the padded input (",
                      c10::Join(" x ", padded), ") is smaller than the dilated kernel of weight (",
                      c10::Join(" x ", reach), ")");
      call.size.push_back((padded[axis] - reach[axis]) / call.settings.stride[axis] + 1);
    }
    output_size(call, "padding", call.settings.padding);
  }

  // Symbolic sizes are left to the allocation.
  void output_size(const Call& call, const char* argument, SymInts value) const {
    constexpr double kMostBytes = 0x1p62;
    const c10::SymDimVector shape = call.result_shape();
    const double bytes = static_cast<double>(call.first.element_size()) * known_elements(shape);
    TORCH_CHECK(bytes <= kMostBytes, name_, ": with ", argument, " ", value, ", the output's size ",
                SymInts(shape), " overflows");
  }

  Settings settings(SymInts stride, SymInts padding, SymInts dilation, c10::SymInt groups,
                    bool channels_last = false) const {
    return {per_axis("stride", stride, 1), per_axis("padding", padding, 0),
            per_axis("dilation", dilation, 1), std::move(groups), channels_last};
  }

  // A layer's call, but for its size.
  Call start(Role result, const at::Tensor& input, const at::Tensor& weight,
             const OptionalTensor& bias, SymInts stride, SymInts padding, SymInts dilation,
             const c10::SymInt& groups) const {
    Call call{result, input, weight, bias, {}, settings(stride, padding, dilation, groups)};
    layer(call);
    call.settings.channels_last = is_channels_last(input, rank_) || is_channels_last(weight, rank_);
    return call;
  }

 private:
  // Symbolic sizes are not bounded, as that would constrain an exported program.
  static bool is_within_limit(const c10::SymInt& extent) {
    return extent.maybe_as_int().value_or(0) <= kMaxExtent;
  }

  static double known_elements(SymInts shape) {
    double elements = 1;
    for (const c10::SymInt& size : shape)
      elements *= static_cast<double>(size.maybe_as_int().value_or(1));
    return elements;
  }

  const char* name_;
  int64_t rank_;
};

}  // namespace

Call check_convolution(Function function, const at::Tensor& input, const at::Tensor& weight,
                       const OptionalTensor& bias, SymInts stride, SymInts padding,
                       SymInts dilation, const c10::SymInt& groups) {
  const Checker checker(function);
  Call call = checker.start(Role::kOutput, input, weight, bias, stride, padding, dilation, groups);
  Axes total_padding = call.settings.padding;
  for (c10::SymInt& total : total_padding) total *= 2;
  checker.slide(call, checker.axes(call), total_padding);
  return call;
}

Call check_convolution(Function function, const at::Tensor& input, const at::Tensor& weight,
                       const OptionalTensor& bias, SymInts stride, std::string_view padding,
                       SymInts dilation, const c10::SymInt& groups) {
  const bool is_same = padding == "same";
  TORCH_CHECK(is_same || padding == "valid", function.name,
              ": padding must be 'valid', 'same' or numbers, but got '", padding, "'");
  const c10::SymInt none = 0;
  if (!is_same)
    return check_convolution(function, input, weight, bias, stride, SymInts(none), dilation,
                             groups);

  const Checker checker(function);
  Call call =
      checker.start(Role::kOutput, input, weight, bias, stride, SymInts(none), dilation, groups);
  const Axes reach = checker.axes(call);
  Axes total_padding;
  for (int64_t axis = 0; axis < function.rank; ++axis) {
    TORCH_SYM_CHECK(call.settings.stride[axis].sym_eq(1), function.name,
                    ": padding='same' needs stride 1, but got stride ", stride);
    total_padding.push_back(reach[axis] - 1);
    // The odd zero goes after.
    call.settings.padding[axis] = total_padding[axis] / 2;
  }
  checker.slide(call, reach, total_padding);
  return call;
}

Call check_padded(Function function, const at::Tensor& input, const at::Tensor& weight,
                  const OptionalTensor& bias, SymInts stride, SymInts pads, SymInts dilation,
                  const c10::SymInt& groups, std::string_view padding_mode) {
  const auto [name, rank] = function;
  const bool wraps = padding_mode == "circular";
  const bool reflects = padding_mode == "reflect";
  TORCH_CHECK(wraps || reflects || padding_mode == "replicate", name,
              ": padding_mode must be 'zeros', 'reflect', 'replicate' or 'circular', but got '",
              padding_mode, "'");
  TORCH_CHECK(static_cast<int64_t>(pads.size()) == 2 * rank, name,
              ": padding must have two sides for each axis, but got ", pads);
  Axes before;
  Axes after;
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    before.push_back(pads[2 * axis]);
    after.push_back(pads[2 * axis + 1]);
  }
  const Checker checker(function);
  Call call = checker.start(Role::kOutput, input, weight, bias, stride, before, dilation, groups);
  call.settings.boundary = wraps      ? Boundary::kCircular
                           : reflects ? Boundary::kReflect
                                      : Boundary::kReplicate;
  // F.pad's circular copy is contiguous.
  if (wraps) call.settings.channels_last = is_channels_last(weight, rank);
  const Axes reach = checker.axes(call);
  const Axes sides = call.axes_of(input);
  Axes total_padding = checker.per_axis("padding", after, 0);
  for (int64_t axis = 0; axis < rank; ++axis) {
    total_padding[axis] += before[axis];
    if (!wraps && !reflects) continue;
    TORCH_SYM_CHECK(before[axis].max(after[axis]).sym_le(sides[axis] - (reflects ? 1 : 0)), name,
                    ": with padding_mode '", padding_mode, "', padding must be ",
                    reflects ? "less than" : "at most", " the size of input, but got padding ",
                    SymInts(after), " and size ", input.sym_sizes());
  }
  checker.slide(call, reach, total_padding);
  return call;
}

Call check_transposed(Function function, const at::Tensor& input, const at::Tensor& weight,
                      const OptionalTensor& bias, SymInts stride, SymInts padding,
                      SymInts output_padding, const c10::SymInt& groups, SymInts dilation) {
  const Checker checker(function);
  const Axes extra = checker.per_axis("output_padding", output_padding, 0);
  Call call = checker.start(Role::kInput, input, weight, bias, stride, padding, dilation, groups);
  const Settings& settings = call.settings;
  const Axes reach = checker.axes(call);
  const Axes sides = call.axes_of(input);
  for (int64_t axis = 0; axis < function.rank; ++axis) {
    TORCH_SYM_CHECK(
        extra[axis].sym_lt(settings.stride[axis].max(settings.dilation[axis])), function.name,
        ": output_padding must be smaller than either stride or dilation, but got output_padding ",
        output_padding, ", stride ", stride, " and dilation ", dilation);
    // The shared formula takes no symbolic settings, so it gets input and kernel already spread.
    const c10::SymInt uncropped =
        transposed_output_size(spread(sides[axis], settings.stride[axis]), reach[axis],
                               /*stride=*/1, /*padding=*/0, /*output_padding=*/0, /*dilation=*/1) +
        extra[axis];
    call.size.push_back(uncropped - settings.padding[axis] * 2);
    TORCH_SYM_CHECK(call.size[axis].sym_gt(0), function.name, ": with input of size ",
                    input.sym_sizes(), ", weight of size ", weight.sym_sizes(), " and padding ",
                    padding, ", the output's ", checker.wording().axes[axis], " would be ",
                    call.size[axis]);
    checker.within_limit("the size of the output, which stride multiplies,", uncropped);
  }
  checker.output_size(call, "stride", settings.stride);
  return call;
}

Call Convolve::check(const at::Tensor& first, const at::Tensor& second, const OptionalTensor& bias,
                     int64_t result, SymInts size, SymInts stride, SymInts padding,
                     SymInts dilation, c10::SymInt groups, bool channels_last, int64_t boundary) {
  const auto rank = static_cast<int64_t>(size.size());
  TORCH_CHECK(result >= 0 && result <= static_cast<int64_t>(Role::kWeight) && rank >= 1 &&
                  rank <= kMaxRank && (rank > 1 || !channels_last) && boundary >= 0 &&
                  boundary <= static_cast<int64_t>(Boundary::kReplicate),
              kName, ": bad result, size, channels_last or boundary");
  const Checker checker({kName, rank});
  Call call{static_cast<Role>(result),
            first,
            second,
            bias,
            {size.begin(), size.end()},
            checker.settings(stride, padding, dilation, std::move(groups), channels_last)};
  call.settings.boundary = static_cast<Boundary>(boundary);
  if (call.result != Role::kWeight) {
    checker.layer(call);
    return call;
  }
  checker.image(first);
  checker.alike(call.second_name(), second, first);
  TORCH_CHECK(call.settings.groups > 0 && !call.has_bias() && first.dim() == second.dim() &&
                  (!call.is_batched(first) ||
                   first.sym_size(0).sym_eq(second.sym_size(0)).expect_true(__FILE__, __LINE__)),
              kName, ": input of size ", first.sym_sizes(), " and output of size ",
              second.sym_sizes(), " do not match");
  checker.weight_size(call.result_shape());
  return call;
}

c10::SymDimVector Call::result_shape() const {
  c10::SymDimVector shape;
  if (result == Role::kWeight) {
    shape.push_back(second.sym_size(channel_dim()));
    shape.push_back(first.sym_size(channel_dim()) / settings.groups);
  } else {
    if (is_batched(first)) shape.push_back(first.sym_size(0));
    shape.push_back(result == Role::kInput ? second.sym_size(1) * settings.groups
                                           : second.sym_size(0));
  }
  shape.append(size.begin(), size.end());
  return shape;
}

Call Call::derivative(Role role, const at::Tensor& gradient) const {
  const bool is_first = role == first_role();
  const at::Tensor& other = is_first ? second : first;
  Call call{role,
            gradient,
            other.is_complex() ? other.conj() : other,
            std::nullopt,
            axes_of(is_first ? first : second),
            settings};
  if (call.first_role() != result) std::swap(call.first, call.second);
  return call;
}

void Call::check() const {
  Convolve::check(first, second, bias, static_cast<int64_t>(result), size, settings.stride,
                  settings.padding, settings.dilation, settings.groups, settings.channels_last,
                  static_cast<int64_t>(settings.boundary));
}

at::Tensor Call::dispatch() const {
  return Convolution<Convolve>::handle().call(
      first, second, bias, static_cast<int64_t>(result), size, settings.stride, settings.padding,
      settings.dilation, settings.groups, settings.channels_last,
      static_cast<int64_t>(settings.boundary));
}

}  // namespace convkit
