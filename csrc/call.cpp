// Argument checks and shapes. Sizes may be symbolic.
#include "call.h"

#include "common/constants.h"

namespace convkit {
namespace {

constexpr const char* kAxisNames[] = {"height", "width"};

class Checker {
 public:
  explicit Checker(const char* name) : name_(name) {}

  Pair pair(const char* argument, at::IntArrayRef values, int64_t least) const {
    TORCH_CHECK(values.size() == 1 || values.size() == 2, name_, ": ", argument,
                " must be an int or a list of one or two, but got ", values);
    for (const int64_t value : values) {
      TORCH_CHECK(value >= least, name_, ": ", argument, " must be at least ", least, ", but got ",
                  values);
      TORCH_CHECK(value <= kMaxExtent, name_, ": ", argument, " must be at most ", kMaxExtent,
                  ", but got ", values);
    }
    return {values.front(), values.back()};
  }

  // Symbolic sizes are not bounded, as that would constrain an exported program.
  void within_limit(const char* what, const c10::SymInt& extent) const {
    TORCH_CHECK(extent.maybe_as_int().value_or(0) <= kMaxExtent, name_, ": ", what,
                " must be at most ", kMaxExtent, " along each axis, but got ", extent);
  }

  void weight_size(c10::SymIntArrayRef shape) const {
    double elements = 1;
    for (const c10::SymInt& size : shape)
      elements *= static_cast<double>(size.maybe_as_int().value_or(1));
    TORCH_CHECK(elements <= kMaxExtent, name_, ": weight must have at most ", kMaxExtent,
                " elements, but got size ", shape);
  }

  void alike(const char* argument, const at::Tensor& tensor, const at::Tensor& input) const {
    TORCH_CHECK(tensor.scalar_type() == input.scalar_type(), name_, ": input (",
                input.scalar_type(), ") and ", argument, " (", tensor.scalar_type(),
                ") should have the same dtype");
    TORCH_CHECK(tensor.device() == input.device(), name_, ": input (on ", input.device(), ") and ",
                argument, " (on ", tensor.device(), ") should be on the same device");
  }

  void dtype(const at::Tensor& input) const {
    const at::ScalarType type = input.scalar_type();
    TORCH_CHECK_NOT_IMPLEMENTED(
        type == at::kHalf || type == at::kBFloat16 || type == at::kFloat || type == at::kDouble ||
            type == at::kComplexFloat || type == at::kComplexDouble,
        name_,
        ": input must be float16, bfloat16, float32, float64, complex64 or complex128, but got ",
        type);
  }

  // Everything about a layer's tensors but their height and width.
  void layer(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
             int64_t groups, bool transposed) const {
    TORCH_CHECK(input.dim() == kBatchedDims || input.dim() == kBatchedDims - 1, name_,
                ": input must be 3-D (unbatched) or 4-D (batched), but got size ",
                input.sym_sizes());
    TORCH_CHECK(weight.dim() == kBatchedDims, name_, ": weight must be 4-D, but got size ",
                weight.sym_sizes());
    dtype(input);
    alike("weight", weight, input);
    TORCH_CHECK(groups > 0, name_, ": groups must be at least 1, but got ", groups);
    for (const c10::SymInt& size : weight.sym_sizes()) {
      TORCH_SYM_CHECK(size.sym_gt(0), name_, ": weight must have channels and taps, but got size ",
                      weight.sym_sizes());
    }
    weight_size(weight.sym_sizes());
    TORCH_SYM_CHECK((weight.sym_size(0) % groups).sym_eq(0), name_, ": groups=", groups,
                    " must divide dimension 0 of weight, but got size ", weight.sym_sizes());
    const c10::SymInt grouped = weight.sym_size(1) * groups;
    const c10::SymInt inputs = transposed ? weight.sym_size(0) : grouped;
    const c10::SymInt outputs = transposed ? grouped : weight.sym_size(0);
    TORCH_SYM_CHECK(input.sym_size(kChannelDim).sym_eq(inputs), name_, ": with groups=", groups,
                    " and weight of size ", weight.sym_sizes(), ", input should have ", inputs,
                    " channels, but got size ", input.sym_sizes());
    if (!bias.has_value() || !bias->defined()) return;
    alike("bias", *bias, input);
    TORCH_CHECK(bias->dim() == 1, name_, ": bias must be 1-D, but got size ", bias->sym_sizes());
    TORCH_SYM_CHECK(bias->sym_size(0).sym_eq(outputs), name_, ": bias should have ", outputs,
                    " elements, one for each output channel, but got size ", bias->sym_sizes());
  }

  // Returns the kernel's reach along each axis.
  SymPair planes(const at::Tensor& input, const at::Tensor& weight, const Pair& dilation) const {
    const bool has_samples = input.dim() < kBatchedDims || input.sym_size(0).maybe_as_int() != 0;
    SymPair reach = plane_size(weight);
    for (size_t axis = 0; axis < 2; ++axis) {
      const c10::SymInt side = plane_size(input)[axis];
      if (has_samples) {
        TORCH_SYM_CHECK(side.sym_gt(0), name_,
                        ": input must not be empty in height or width, but got size ",
                        input.sym_sizes());
      }
      within_limit("the size of input", side);
      within_limit("the size of weight", reach[axis]);
      reach[axis] = (reach[axis] - 1) * dilation[axis] + 1;
      within_limit("the size of weight, spread by dilation,", reach[axis]);
    }
    return reach;
  }

  // `total_padding(axis, reach)` is the padding of both sides together; the odd one goes after.
  template <class TotalPadding>
  Call convolution(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                   const Pair& stride, at::IntArrayRef dilation, const c10::SymInt& groups,
                   const TotalPadding& total_padding) const {
    Call call = start(Role::kOutput, input, weight, bias,
                      {stride, {}, pair("dilation", dilation, 1)}, groups);
    const SymPair reach = planes(input, weight, call.settings.dilation);
    SymPair padded = plane_size(input);
    for (size_t axis = 0; axis < 2; ++axis) {
      const int64_t padding = total_padding(axis, reach[axis]);
      call.settings.padding[axis] = padding / 2;
      padded[axis] += padding;
      within_limit("the size of input with its padding", padded[axis]);
    }
    for (size_t axis = 0; axis < 2; ++axis) {
      TORCH_SYM_CHECK(padded[axis].sym_ge(reach[axis]), name_, ": the padded input (", padded[0],
                      " x ", padded[1], ") is smaller than the dilated kernel of weight (",
                      reach[0], " x ", reach[1], ")");
      call.size[axis] = (padded[axis] - reach[axis]) / stride[axis] + 1;
    }
    output_size(call, "padding", call.settings.padding);
    return call;
  }

  // Symbolic sizes are left to the allocation.
  void output_size(const Call& call, const char* argument, const Pair& value) const {
    constexpr double kMostBytes = 0x1p62;
    auto bytes = static_cast<double>(call.first.element_size());
    for (const c10::SymInt& size : call.result_shape())
      bytes *= static_cast<double>(size.maybe_as_int().value_or(1));
    TORCH_CHECK(bytes <= kMostBytes, name_, ": with ", argument, " ", at::IntArrayRef(value),
                ", the output's size ", c10::SymIntArrayRef(call.result_shape()), " overflows");
  }

  Call start(Role result, const at::Tensor& input, const at::Tensor& weight,
             const OptionalTensor& bias, Settings settings, const c10::SymInt& groups) const {
    settings.groups = groups.guard_int(__FILE__, __LINE__);
    layer(input, weight, bias, settings.groups, result == Role::kInput);
    settings.channels_last = input.suggest_memory_format() == at::MemoryFormat::ChannelsLast ||
                             weight.suggest_memory_format() == at::MemoryFormat::ChannelsLast;
    return {result, input, weight, bias, {}, settings};
  }

 private:
  const char* name_;
};

}  // namespace

Call FftConv2d::check(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                      at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
                      c10::SymInt groups) {
  const Checker checker(kName);
  const Pair each_side = checker.pair("padding", padding, 0);
  return checker.convolution(
      input, weight, bias, checker.pair("stride", stride, 1), dilation, groups,
      [&](size_t axis, const c10::SymInt& /*reach*/) { return 2 * each_side[axis]; });
}

Call FftConv2dPadding::check(const at::Tensor& input, const at::Tensor& weight,
                             const OptionalTensor& bias, at::IntArrayRef stride,
                             std::string_view padding, at::IntArrayRef dilation,
                             c10::SymInt groups) {
  const Checker checker(FftConv2d::kName);
  const Pair strides = checker.pair("stride", stride, 1);
  const bool is_same = padding == "same";
  TORCH_CHECK(is_same || padding == "valid", FftConv2d::kName,
              ": padding must be 'valid', 'same' or numbers, but got '", padding, "'");
  TORCH_CHECK(!is_same || (strides == Pair{1, 1}), FftConv2d::kName,
              ": padding='same' needs stride 1, but got stride ", stride);
  return checker.convolution(input, weight, bias, strides, dilation, groups,
                             [&](size_t /*axis*/, const c10::SymInt& reach) {
                               return is_same ? reach.guard_int(__FILE__, __LINE__) - 1 : 0;
                             });
}

Call ConvTranspose2d::check(const at::Tensor& input, const at::Tensor& weight,
                            const OptionalTensor& bias, at::IntArrayRef stride,
                            at::IntArrayRef padding, at::IntArrayRef output_padding,
                            c10::SymInt groups, at::IntArrayRef dilation) {
  const Checker checker(kName);
  const Pair extra = checker.pair("output_padding", output_padding, 0);
  Call call = checker.start(Role::kInput, input, weight, bias,
                            {checker.pair("stride", stride, 1), checker.pair("padding", padding, 0),
                             checker.pair("dilation", dilation, 1)},
                            groups);
  const Settings& settings = call.settings;
  checker.planes(input, weight, settings.dilation);
  for (size_t axis = 0; axis < 2; ++axis) {
    TORCH_CHECK(
        extra[axis] < larger(settings.stride[axis], settings.dilation[axis]), kName,
        ": output_padding must be smaller than either stride or dilation, but got output_padding ",
        output_padding, ", stride ", stride, " and dilation ", dilation);
    call.size[axis] = transposed_output_size(plane_size(input)[axis], plane_size(weight)[axis],
                                             settings.stride[axis], settings.padding[axis],
                                             extra[axis], settings.dilation[axis]);
    TORCH_SYM_CHECK(call.size[axis].sym_gt(0), kName, ": with input of size ", input.sym_sizes(),
                    ", weight of size ", weight.sym_sizes(), " and padding ", padding,
                    ", the output's ", kAxisNames[axis], " would be ", call.size[axis]);
    checker.within_limit("the size of the output, which stride multiplies,",
                         call.size[axis] + 2 * settings.padding[axis]);
  }
  checker.output_size(call, "stride", settings.stride);
  return call;
}

Call Convolve::check(const at::Tensor& first, const at::Tensor& second, const OptionalTensor& bias,
                     int64_t result, c10::SymIntArrayRef size, at::IntArrayRef stride,
                     at::IntArrayRef padding, at::IntArrayRef dilation, int64_t groups,
                     bool channels_last) {
  const Checker checker(kName);
  TORCH_CHECK(result >= 0 && result <= static_cast<int64_t>(Role::kWeight) && size.size() == 2,
              kName, ": bad result or size");
  Call call{static_cast<Role>(result),
            first,
            second,
            bias,
            {size[0], size[1]},
            {checker.pair("stride", stride, 1), checker.pair("padding", padding, 0),
             checker.pair("dilation", dilation, 1), groups, channels_last}};
  if (call.result != Role::kWeight) {
    checker.layer(first, second, bias, groups, call.result == Role::kInput);
    return call;
  }
  checker.dtype(first);
  checker.alike("output", second, first);
  TORCH_CHECK(groups > 0 && !call.has_bias() && first.dim() == second.dim() &&
                  (first.dim() < kBatchedDims || first.sym_size(0) == second.sym_size(0)),
              kName, ": input of size ", first.sym_sizes(), " and output of size ",
              second.sym_sizes(), " do not match");
  checker.weight_size(call.result_shape());
  return call;
}

c10::SymDimVector Call::result_shape() const {
  if (result == Role::kWeight) {
    return {second.sym_size(kChannelDim), first.sym_size(kChannelDim) / settings.groups, size[0],
            size[1]};
  }
  c10::SymDimVector shape{
      result == Role::kInput ? second.sym_size(1) * settings.groups : second.sym_size(0), size[0],
      size[1]};
  if (first.dim() == kBatchedDims) shape.insert(shape.begin(), first.sym_size(0));
  return shape;
}

at::Tensor Call::dispatch() const {
  return Convolution<Convolve>::handle().call(
      first, second, bias, static_cast<int64_t>(result), size, settings.stride, settings.padding,
      settings.dilation, settings.groups, settings.channels_last);
}

}  // namespace convkit
