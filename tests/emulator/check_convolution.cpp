#include <limits>
#include <stdexcept>

#include "checks.h"
#include "elements.h"
#include "guarded_buffer.h"
#include "reference.h"

namespace convkit::emulator {
namespace {

class Tensor {
 public:
  Tensor(const Placement& placement, DType dtype)
      : dtype_(dtype), sizes_(placement.sizes), memory_(placement.elements * element_bytes(dtype)) {
    offsets_ = {placement.first};
    for (size_t dimension = 0; dimension < placement.sizes.size(); ++dimension) {
      std::vector<int64_t> finer;
      for (const int64_t offset : offsets_) {
        for (int64_t i = 0; i < placement.sizes[dimension]; ++i) {
          finer.push_back(offset + i * placement.strides[dimension]);
        }
      }
      offsets_ = std::move(finer);
    }
    // Whatever lies between the elements is NaN.
    memory_.fill(kSchedules[0].poison);
  }

  const GuardedBuffer& memory() const { return memory_; }

  void randomize(Values values, Random& random) const {
    for (const int64_t offset : offsets_) {
      const double value = random.fraction();
      store_element(dtype_, memory_.data(), offset,
                    values == Values::kPositive ? value : 2 * value - 1);
    }
  }

  void scale(int exponent, double offset = 0) const {
    // Elements may share their memory.
    const Dense values = dense();
    for (size_t i = 0; i < values.size(); ++i)
      store_element(dtype_, memory_.data(), offsets_[i], std::ldexp(values[i], exponent) + offset);
  }

  void silence_last_row() const {
    const auto [samples, channels, depth, height, width] = sizes_;
    for (size_t i = 0; i < offsets_.size(); ++i) {
      if (static_cast<int64_t>(i) / width % height == height - 1)
        store_element(dtype_, memory_.data(), offsets_[i], 0.0);
    }
  }

  // Zeroes a block of each sample in all its channels, and half of the other elements.
  void silence(Random& random) const {
    const auto [samples, channels, depth, height, width] = sizes_;
    const auto stretch = [&](int64_t size) {
      const int64_t first = random.once_in(3) ? 0 : random.in({0, size / 2});
      return Interval{first, random.in({first + size / 3, size})};
    };
    auto offset = offsets_.begin();
    for (int64_t sample = 0; sample < samples; ++sample) {
      const Interval rows = stretch(height);
      const Interval columns = stretch(width);
      const Interval slices = depth == 1 ? Interval{0, 0} : stretch(depth);
      for (int64_t i = 0; i < channels * depth * height * width; ++i, ++offset) {
        const int64_t z = i / (width * height) % depth;
        const int64_t y = i / width % height;
        const int64_t x = i % width;
        if (random.once_in(2) || (slices.holds(z) && rows.holds(y) && columns.holds(x)))
          store_element(dtype_, memory_.data(), *offset, random.once_in(2) ? 0.0 : -0.0);
      }
    }
  }

  void plant(std::initializer_list<double> values, Random& random) const {
    for (const double value : values) {
      const int64_t index = random.in({0, static_cast<int64_t>(offsets_.size()) - 1});
      store_element(dtype_, memory_.data(), offsets_[index], value);
    }
  }

  void assign(const Dense& values) const {
    for (size_t i = 0; i < values.size(); ++i)
      store_element(dtype_, memory_.data(), offsets_[i], values[i]);
  }

  Dense dense() const {
    Dense values;
    for (const int64_t offset : offsets_) {
      values.push_back(load_element(dtype_, memory_.data(), offset));
    }
    return values;
  }

 private:
  DType dtype_;
  Sizes sizes_;
  GuardedBuffer memory_;
  std::vector<int64_t> offsets_;
};

// Replaces each 2 x 2 matrix of a complex layer's weight by change(its entries, row after row).
template <class Change>
Dense with_matrices(const ConvolutionCase& test, Dense weight, const Change& change) {
  const int64_t taps = test.geometry.taps();
  for (int64_t index = 0; index < test.geometry.groups * taps; ++index) {
    double* const first = &weight[index / taps * 4 * taps + index % taps];
    const std::array<double, 4> matrix =
        change(first[0], first[taps], first[2 * taps], first[3 * taps]);
    for (int entry = 0; entry < 4; ++entry) first[entry * taps] = matrix[entry];
  }
  return weight;
}

Dense as_complex_taps(const ConvolutionCase& test, const Dense& weight) {
  return with_matrices(test, weight, [](double real, double, double imaginary, double) {
    return std::array{real, -imaginary, imaginary, real};
  });
}

// What counts of a result.
Dense as_promised(const ConvolutionCase& test, const Dense& result) {
  if (!test.is_complex || test.result != Role::kWeight) return result;
  return with_matrices(test, result, [](double a, double b, double c, double d) {
    return std::array{a - d, b + c, b + c, a - d};
  });
}

// Makes random operands of the case's kind. `signal` is not the weight.
void shape_operands(const ConvolutionCase& test, const Tensor& signal, const Tensor& other,
                    const Tensor& bias, Random& random) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const int top = largest_exponent(test.dtype);
  // Leaves room for a sum of the terms that a case has.
  constexpr int kHeadroom = 9;
  if (test.values == Values::kNonFinite) signal.plant({kNan, kInfinity, -kInfinity}, random);
  if (test.values == Values::kSilent || test.values == Values::kNoData) signal.silence(random);
  if (test.values == Values::kSilentEdge) signal.silence_last_row();
  if (test.values == Values::kNoData) {
    signal.plant({-std::ldexp(1, top), std::ldexp(1, top)}, random);
    if (test.result != Role::kWeight) signal.plant({kNan}, random);
    other.scale(-2);
  }
  if (test.values == Values::kOverflowing) {
    const int share = random.among({top - kHeadroom, top / 2, top, 0, -kHeadroom});
    signal.scale(share);
    other.scale(top - kHeadroom - share);
  }
  if (test.values == Values::kOffset) {
    signal.scale(0, 20);
    if (test.result != Role::kWeight && random.once_in(2)) signal.plant({kNan}, random);
  }
  if (test.values == Values::kFaint) {
    // In float16, half of the values are subnormal.
    const int bottom = test.dtype == DType::kFloat16 ? -top + 2 : -top + 4;
    const bool has_faint_signal = random.once_in(2);
    const int rise = test.dtype == DType::kFloat16 || random.once_in(2) ? top / 2 : 0;
    (has_faint_signal ? signal : other).scale(bottom);
    (has_faint_signal ? other : signal).scale(rise);
    bias.scale(bottom + rise);
  }
}

}  // namespace

void check_convolution(const ConvolutionCase& test, const Plan& plan, Random& random) {
  const auto tensor_for = [&](Role role) {
    return Tensor(test.placement(role), test.dtype_of(role));
  };
  const ByRole<Tensor> tensors{
      {tensor_for(kRoles[0]), tensor_for(kRoles[1]), tensor_for(kRoles[2])}};
  const Tensor bias(
      {{1, test.placement(test.result).sizes[kChannel], 1, 1, 1}, Layout::kContiguous}, test.dtype);
  std::vector<const Tensor*> operands{&bias};
  for (const Role role : kRoles) {
    if (role != test.result) operands.push_back(&tensors[role]);
  }
  for (const Tensor* operand : operands) operand->randomize(test.values, random);
  const bool starts_with_input =
      test.result == Role::kOutput || (test.result == Role::kWeight && random.once_in(2));
  const Role other = test.result != Role::kWeight ? Role::kWeight
                     : starts_with_input          ? Role::kOutput
                                                  : Role::kInput;
  shape_operands(test, tensors[starts_with_input ? Role::kInput : Role::kOutput], tensors[other],
                 bias, random);
  if (test.is_complex && test.result != Role::kWeight)
    tensors[Role::kWeight].assign(as_complex_taps(test, tensors[Role::kWeight].dense()));
  const auto operand_bytes = [&] {
    std::vector<std::vector<char>> bytes;
    for (const Tensor* operand : operands) bytes.push_back(operand->memory().contents());
    return bytes;
  };
  const auto original = operand_bytes();

  ByRole<Dense> values;
  ByRole<char*> memory;
  for (const Role role : kRoles) {
    values[role] = tensors[role].dense();
    memory[role] = tensors[role].memory().data();
  }
  Reference reference =
      direct_convolution(test, std::move(values), test.has_bias ? bias.dense() : Dense{});
  reference.values = as_promised(test, reference.values);

  const Problem problem = test.problem(memory, test.has_bias ? bias.memory().data() : nullptr);
  const Tensor& result = tensors[test.result];
  const GuardedBuffer workspace(plan.workspace_bytes);
  std::vector<char> earlier;
  for (const Schedule& schedule : kSchedules) {
    result.memory().fill(schedule.poison);
    workspace.fill(schedule.poison);
    const int64_t launches =
        convolve(problem, plan, plan.workspace_bytes > 0 ? workspace.data() : nullptr, schedule);
    if (launches != plan.launches) {
      throw std::runtime_error(std::to_string(launches) + " launches, but the plan says " +
                               std::to_string(plan.launches));
    }
    if (operand_bytes() != original) throw std::runtime_error("an operand was written to");
    require_agreement(test, as_promised(test, result.dense()), reference);
    if (!earlier.empty() && result.memory().contents() != earlier) {
      throw std::runtime_error("the bits depend on the order of threads, or on unwritten memory");
    }
    earlier = result.memory().contents();
  }
}

}  // namespace convkit::emulator
