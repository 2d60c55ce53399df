// The sums of channels, on small integers, so that each term must count exactly once.
#include <stdexcept>

#include "checks.h"
#include "elements.h"
#include "gpu/engine.h"
#include "guarded_buffer.h"

namespace convkit::emulator {
namespace {

struct Shape {
  const char* name;
  int64_t outer;
  int64_t channels;
  int64_t inner;
  int offset = 0;  // in elements
};

void check_sums(const Shape& shape, DType dtype, Random& random) {
  const int size = element_bytes(dtype);
  const int64_t count = shape.outer * shape.channels * shape.inner;
  const GuardedBuffer values(count * size, int64_t{shape.offset} * size);
  const GuardedBuffer sums(shape.channels * size);
  // They wander about zero, so that bfloat16 holds their sums.
  std::vector<int64_t> expected(shape.channels);
  for (int64_t i = 0; i < count; ++i) {
    int64_t& sum = expected[i / shape.inner % shape.channels];
    const int64_t value = random.in({1, 9}) * (sum > 0 ? -1 : 1);
    store_element(dtype, values.data(), i, static_cast<double>(value));
    sum += value;
  }
  const gpu::ChannelSums job{dtype,       values.data(),  sums.data(),
                             shape.outer, shape.channels, shape.inner};
  const GuardedBuffer workspace(gpu::ChannelSumLayout(job, device_limits()).workspace_bytes(job));
  for (const Schedule& schedule : kSchedules) {
    sums.fill(schedule.poison);
    workspace.fill(schedule.poison);
    set_schedule(schedule);
    gpu::sum_channels(job, workspace.data(), {nullptr, device_limits()});
    for (int64_t channel = 0; channel < shape.channels; ++channel) {
      if (load_element(dtype, sums.data(), channel) != static_cast<double>(expected[channel]))
        throw std::runtime_error("the sum of channel " + std::to_string(channel) + " is wrong");
    }
  }
}

}  // namespace

void add_channel_sum_cases(std::vector<Case>& cases) {
  constexpr Shape kShapes[] = {{"pixels", 301, 40, 1},       {"many_channels", 70, 264, 1},
                               {"odd_channels", 2001, 3, 1}, {"shifted_pixels", 90, 16, 1, 1},
                               {"planes", 3, 2, 8200},       {"small_planes", 9, 37, 16},
                               {"odd_planes", 50, 5, 49},    {"one_term", 1, 8, 1}};
  for (const Shape& shape : kShapes) {
    for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
      cases.push_back(
          {std::string("channel_sums/") + name_of(dtype) + "/" + shape.name, [=](Random& random) {
             check_sums(shape, dtype, random);
             return true;
           }});
    }
  }
}

}  // namespace convkit::emulator
