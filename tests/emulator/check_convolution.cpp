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
      : dtype_(dtype), memory_(placement.elements * element_bytes(dtype)) {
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

  void plant_non_finite(Random& random) const {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    for (const double value : {std::numeric_limits<double>::quiet_NaN(), kInfinity, -kInfinity}) {
      const int64_t index = random.in({0, static_cast<int64_t>(offsets_.size()) - 1});
      store_element(dtype_, memory_.data(), offsets_[index], value);
    }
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
  GuardedBuffer memory_;
  std::vector<int64_t> offsets_;
};

Role non_finite_operand(Role result, Random& random) {
  if (result == Role::kWeight) return random.among({Role::kInput, Role::kOutput});
  return result == Role::kOutput ? Role::kInput : Role::kOutput;
}

}  // namespace

void check_convolution(const ConvolutionCase& test, const Plan& plan, Random& random) {
  const auto tensor_for = [&](Role role) { return Tensor(test.placement(role), test.dtype); };
  const ByRole<Tensor> tensors{
      {tensor_for(kRoles[0]), tensor_for(kRoles[1]), tensor_for(kRoles[2])}};
  const Tensor bias({{1, test.placement(test.result).sizes[1], 1, 1}, Layout::kContiguous},
                    test.dtype);
  std::vector<const Tensor*> operands{&bias};
  for (const Role role : kRoles) {
    if (role != test.result) operands.push_back(&tensors[role]);
  }
  for (const Tensor* operand : operands) operand->randomize(test.values, random);
  if (test.values == Values::kNonFinite) {
    tensors[non_finite_operand(test.result, random)].plant_non_finite(random);
  }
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
  const Reference reference = direct_convolution(test.geometry, test.result, std::move(values),
                                                 test.has_bias ? bias.dense() : Dense{});

  const Problem problem = test.problem(memory, test.has_bias ? bias.memory().data() : nullptr);
  const Tensor& result = tensors[test.result];
  const GuardedBuffer workspace(plan.workspace_bytes);
  std::vector<char> earlier;
  for (const Schedule& schedule : kSchedules) {
    result.memory().fill(schedule.poison);
    workspace.fill(schedule.poison);
    convolve(problem, plan, plan.workspace_bytes > 0 ? workspace.data() : nullptr, schedule);
    if (operand_bytes() != original) throw std::runtime_error("an operand was written to");
    require_agreement(test, result.dense(), reference);
    if (!earlier.empty() && result.memory().contents() != earlier) {
      throw std::runtime_error("the bits depend on the order of threads, or on unwritten memory");
    }
    earlier = result.memory().contents();
  }
}

}  // namespace convkit::emulator
