// A thread for each result of a frame.
#include "gpu/boundaries/boundaries.h"
#include "gpu/device/parameters.h"
#include "gpu/shared/samples.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 128;
[[maybe_unused]] constexpr int kResident = 4;

template <class Element, bool kTransposed>
CONVKIT_KERNEL(kThreads, kResident)
sum_frame(CONVKIT_PARAMETERS(Frame) parameters, int64_t first_workgroup) {
  const Frame& frame = read_late(parameters);
  const int64_t index = workgroup_index(first_workgroup) * kThreads + thread_index();
  const Frame::Result result = frame.at(index);
  await_previous_launch();
  if (index >= frame.results()) return;
  const auto sum = frame.sum<kTransposed, Arithmetic<Element>>(
      result, [](const void* data, int64_t offset)
                  CONVKIT_FLATTENED { return widen(static_cast<const Element*>(data)[offset]); });
  narrow(sum, static_cast<Element*>(frame.problem.target().data)[frame.offset_of(result)]);
}

}  // namespace

void write_frame(const Frame& frame, const Queue& queue) {
  with_any_element(frame.problem.dtype, [&](auto element) {
    using Element = decltype(element);
    launch(frame.problem.transposed() ? sum_frame<Element, true> : sum_frame<Element, false>,
           {ceil_div(frame.results(), kThreads), kThreads, 0, Start::kEarly}, queue, frame);
  });
}

}  // namespace convkit::gpu
