// An output or an input gradient with a thread for each result. A problem too small to fill the
// GPU waits mostly for its kernel's code and for its first loads, so this kernel is short and has
// many loads in flight.
#include "core/running_sum.h"
#include "gpu/device/platform.h"
#include "gpu/direct_points/algorithm.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/source_order.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 128;

// Tap k of target t reads source t * stride + first + k * dilation. All counts fit 32 bits.
struct PointAxis {
  Divider targets;
  int sources;
  int taps;
  int stride;
  int first;
  int dilation;
  int source_step;
  int weight_step;
  int target_step;

  // A transposed layer has stride one here.
  PointAxis(const Problem& problem, const Axis& axis, int64_t Strided::* step)
      : targets(problem.target_size(axis)),
        sources(static_cast<int>(problem.source_size(axis))),
        taps(static_cast<int>(axis.kernel)),
        stride(static_cast<int>(axis.stride)),
        first(static_cast<int>(-source_padding(problem, axis))),
        dilation(static_cast<int>(axis.dilation)),
        source_step(static_cast<int>(problem.source().*step)),
        weight_step(static_cast<int>(taps_in_source_order(problem).*step)),
        target_step(static_cast<int>(problem.target().*step)) {}
};

struct Offsets {
  int source;
  int weight;
  int target;
};

struct PointJob {
  PointAxis y;
  PointAxis x;
  Divider channels;
  Divider members;  // the targets of a group
  Offsets per_sample;
  Offsets per_group;
  Offsets per_member;
  Offsets per_source;
  int sources;
  int results;
  bool channels_last;
  const void* source;
  const void* weight;
  void* target;
  const void* bias;
};

CONVKIT_DEVICE void advance(Offsets& offsets, const Offsets& step, int count) {
  offsets = {offsets.source + count * step.source, offsets.weight + count * step.weight,
             offsets.target + count * step.target};
}

// Takes the target's place along one axis from `index`, moves `offsets` to its first tap that
// meets the image, and returns how many do.
CONVKIT_DEVICE int take_axis(const PointAxis& axis, int& index, Offsets& offsets) {
  const int target = axis.targets.take_digit(index);
  const int source = target * axis.stride + axis.first;
  const int first = multiples_below(-source, axis.dilation);
  const int count =
      smaller(multiples_below(axis.sources - source, axis.dilation), axis.taps) - first;
  offsets.target += target * axis.target_step;
  if (count <= 0) return 0;
  offsets.source += (source + first * axis.dilation) * axis.source_step;
  offsets.weight += first * axis.weight_step;
  return count;
}

template <class Element>
CONVKIT_KERNEL(kThreads, 1)
direct_points(CONVKIT_PARAMETERS(PointJob) job, int64_t first_workgroup) {
  using Real = Arithmetic<Element>;
  int index = static_cast<int>(workgroup_index(first_workgroup)) * kThreads + thread_index();
  const bool exists = index < job.results;
  Offsets at{};
  int channel = job.channels_last ? job.channels.take_digit(index) : 0;
  const int across = take_axis(job.x, index, at);
  const int down = take_axis(job.y, index, at);
  if (!job.channels_last) channel = job.channels.take_digit(index);
  int group = channel;
  advance(at, job.per_member, job.members.take_digit(group));
  advance(at, job.per_group, group);
  advance(at, job.per_sample, exists ? index : 0);
  if (!exists) return;

  const auto* const sources = static_cast<const Element*>(job.source);
  const auto* const weights = static_cast<const Element*>(job.weight);
  Real total = job.bias == nullptr ? 0 : widen(static_cast<const Element*>(job.bias)[channel]);
  Real recent = 0;
#pragma unroll 1
  for (int from = 0; from < job.sources; ++from, advance(at, job.per_source, 1)) {
#pragma unroll 1
    for (int row = 0; row < down; row += kPointRows) {
#pragma unroll 1
      for (int column = 0; column < across; column += kPointColumns) {
        Element values[kPointRows * kPointColumns] = {};
        Element taps[kPointRows * kPointColumns] = {};
        static_for<kPointRows * kPointColumns>([&](int i) CONVKIT_FLATTENED {
          const int y = row + i / kPointColumns;
          const int x = column + i % kPointColumns;
          if (!both(y < down, x < across)) return;
          values[i] = sources[at.source + y * job.y.dilation * job.y.source_step +
                              x * job.x.dilation * job.x.source_step];
          taps[i] = weights[at.weight + y * job.y.weight_step + x * job.x.weight_step];
        });
        static_for<kPointRows * kPointColumns>(
            [&](int i) CONVKIT_FLATTENED { recent += widen(values[i]) * widen(taps[i]); });
        fold(total, recent);
      }
    }
  }
  narrow(total, static_cast<Element*>(job.target)[at.target]);
}

}  // namespace

void DirectPoints::run(const Problem& problem, const Config& /*config*/, char* /*workspace*/,
                       const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  const Strided& source = problem.source();
  const Strided& target = problem.target();
  const auto offsets = [](int64_t in_source, int64_t in_weight, int64_t in_target) {
    return Offsets{static_cast<int>(in_source), static_cast<int>(in_weight),
                   static_cast<int>(in_target)};
  };
  const int64_t results = geometry.batch * geometry.groups * problem.targets() *
                          problem.target_size(geometry.y) * problem.target_size(geometry.x);
  const PointJob job{PointAxis(problem, geometry.y, &Strided::row),
                     PointAxis(problem, geometry.x, &Strided::column),
                     Divider(geometry.groups * problem.targets()),
                     Divider(problem.targets()),
                     offsets(source.outer, 0, target.outer),
                     offsets(problem.sources() * source.channel, problem.weight_group_stride(),
                             problem.targets() * target.channel),
                     offsets(0, problem.weight_target_stride(), target.channel),
                     offsets(source.channel, problem.weight_source_stride(), 0),
                     static_cast<int>(problem.sources()),
                     static_cast<int>(results),
                     target.channels_last(),
                     source.data,
                     taps_in_source_order(problem).data,
                     target.data,
                     problem.bias};
  with_any_element(problem.dtype, [&](auto element) {
    launch(direct_points<decltype(element)>, {ceil_div(results, kThreads), kThreads}, queue, job);
  });
}

}  // namespace convkit::gpu
