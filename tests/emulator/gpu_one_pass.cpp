// One pass makes both gradients of an upsampling layer, with the bits that each gets alone.
#include <stdexcept>

#include "checks.h"
#include "elements.h"
#include "gpu/engine.h"
#include "guarded_buffer.h"

namespace convkit::emulator {
namespace {

constexpr int64_t kBatch = 2;
constexpr int64_t kChannels = 6;

Axis draw_axis(int64_t stride, Random& random) {
  const int64_t kernel = random.in({stride, 2 * stride + 1});
  const int64_t outputs = random.in({5, 21});
  const int64_t padding = random.in({0, stride / 2});
  return {(outputs - 1) * stride + kernel - 2 * padding, kernel, outputs, stride, padding, 1};
}

Plan plan_of(const Problem& problem) {
  PlanOptions options;
  options.forced = {"direct", "tap_blocks", {{"thread_rows", 9}}};
  return make_plan(problem, device_limits(), options);
}

void check_one_pass(DType dtype, Layout layout, int64_t stride, Random& random) {
  ConvolutionCase test{Role::kOutput, dtype};
  test.geometry = {kBatch, kChannels, 1, 1, draw_axis(stride, random), draw_axis(stride, random)};
  test.layouts = {{layout, layout, Layout::kContiguous}};
  const auto bytes = [&](Role role) {
    return test.placement(role).elements * element_bytes(dtype);
  };
  const GuardedBuffer input(bytes(Role::kInput));
  const GuardedBuffer weight(bytes(Role::kWeight));
  const GuardedBuffer gradient(bytes(Role::kOutput));
  const ByRole<const GuardedBuffer*> operands{{&gradient, &input, &weight}};
  for (const Role role : kRoles) {
    for (int64_t i = 0; i < test.placement(role).elements; ++i)
      store_element(dtype, operands[role]->data(), i, random.fraction() - 0.5);
  }
  const GuardedBuffer output(bytes(Role::kOutput));
  const GuardedBuffer weight_gradient(bytes(Role::kWeight));
  const Problem of_output = test.problem({{output.data(), input.data(), weight.data()}}, nullptr);
  test.result = Role::kWeight;
  const Problem of_weight =
      test.problem({{gradient.data(), input.data(), weight_gradient.data()}}, nullptr);

  const Plan plan = plan_of(of_weight);
  const GuardedBuffer workspace(plan.workspace_bytes);
  const gpu::Queue queue{nullptr, device_limits()};
  set_schedule(kSchedules[0]);
  gpu::convolve(of_output, plan_of(of_output), nullptr, queue);
  gpu::convolve(of_weight, plan, workspace.data(), queue);
  const auto results = [&] { return std::pair{output.contents(), weight_gradient.contents()}; };
  const auto alone = results();
  for (const Schedule& schedule : kSchedules) {
    for (const GuardedBuffer* buffer : {&output, &weight_gradient, &workspace})
      buffer->fill(schedule.poison);
    set_schedule(schedule);
    gpu::convolve_in_one_pass(of_output, of_weight, plan, workspace.data(), queue);
    if (results() != alone) throw std::runtime_error("other bits: " + test.describe(plan));
  }
}

}  // namespace

void add_one_pass_cases(std::vector<Case>& cases) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    for (const Layout layout : {Layout::kContiguous, Layout::kChannelsLast}) {
      for (const int stride : {2, 3, 4}) {
        const std::string aspect = layout == Layout::kContiguous ? "/planes_" : "/channels_";
        cases.push_back({std::string("direct.tap_blocks/both/") + name_of(dtype) + aspect +
                             std::to_string(stride),
                         [=](Random& random) {
                           check_one_pass(dtype, layout, stride, random);
                           return true;
                         }});
      }
    }
  }
}

}  // namespace convkit::emulator
