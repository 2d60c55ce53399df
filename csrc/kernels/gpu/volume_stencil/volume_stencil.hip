// An output or an input gradient. A thread takes a block of one slice's results. For each slice of
// the filter it loads that one's taps, and then each row of the source once.
#include "gpu/shared/box_copy.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/source_order.h"
#include "gpu/shared/source_row.h"
#include "gpu/volume_stencil/algorithm.h"

namespace convkit::gpu {
namespace {

constexpr int kRows = kVolumeStencilRows;
constexpr int kColumns = kStencilColumns;

// The planner sees that offsets fit 32 bits.
struct VolumeAxis {
  Divider blocks;
  int sources;
  int targets;
  int padding;
  int source_step;
  int target_step;

  VolumeAxis(const Problem& problem, const Axis& axis, int block, int64_t Strided::* step)
      : blocks(ceil_div(problem.target_size(axis), block)),
        sources(static_cast<int>(problem.source_size(axis))),
        targets(static_cast<int>(problem.target_size(axis))),
        padding(static_cast<int>(source_padding(problem, axis))),
        source_step(static_cast<int>(problem.source().*step)),
        target_step(static_cast<int>(problem.target().*step)) {}
};

struct VolumeJob {
  VolumeAxis z;
  VolumeAxis y;
  VolumeAxis x;
  Strided source;
  Strided target;
  Divider by_channel;
  Divider by_member;
  int batch;
  int slices;         // of the filter
  const float* taps;  // in the source's order, with the channels innermost
  const void* bias;
};

template <class Element, int kTaps, bool kAligned>
CONVKIT_KERNEL(kStencilThreads, volume_stencil_workgroups(kTaps))
volume_stencil(CONVKIT_PARAMETERS(VolumeJob) job, int64_t first_workgroup) {
  int sample =
      static_cast<int>(workgroup_index(first_workgroup)) * kStencilThreads + thread_index();
  int channel = job.target.channels_last() ? job.by_channel.take_digit(sample) : 0;
  const int x = job.x.blocks.take_digit(sample) * kColumns;
  const int y = job.y.blocks.take_digit(sample) * kRows;
  const int z = job.z.blocks.take_digit(sample);
  if (!job.target.channels_last()) channel = job.by_channel.take_digit(sample);
  if (sample >= job.batch) return;
  int group = channel;
  job.by_member.take_digit(group);

  const int top = y - job.y.padding;
  const int first = larger(job.z.padding - z, 0);
  const int stop = smaller(job.z.sources + job.z.padding - z, job.slices);
  const auto channels = static_cast<int>(job.by_channel.divisor);
  const Element* corner =
      static_cast<const Element*>(job.source.data) + sample * job.source.outer +
      group * job.source.channel + int64_t{z + first - job.z.padding} * job.z.source_step +
      int64_t{top} * job.y.source_step + int64_t{x - job.x.padding} * job.x.source_step;
  const float* filter = job.taps + smaller(first, job.slices) * kTaps * kTaps * channels + channel;
  SourceRow<Element, kTaps, kAligned> row(x - job.x.padding, job.x.sources, job.x.source_step);
  const float bias =
      job.bias == nullptr ? 0 : widen(static_cast<const Element*>(job.bias)[channel]);
  float totals[kRows * kColumns];
  static_for<kRows * kColumns>([&](int i) CONVKIT_FLATTENED { totals[i] = bias; });

#pragma unroll 1
  for (int slice = first; slice < stop; ++slice, corner += job.z.source_step) {
    float taps[kTaps * kTaps];
    static_for<kTaps * kTaps>([&](int i) CONVKIT_FLATTENED { taps[i] = filter[i * channels]; });
    filter += kTaps * kTaps * channels;
    float sums[kRows * kColumns] = {};
    static_for<kRows + kTaps - 1>([&](int down) CONVKIT_FLATTENED {
      row.load(corner + down * unhoisted(job.y.source_step),
               static_cast<unsigned>(unhoisted(top) + down) < static_cast<unsigned>(job.y.sources));
      float values[kColumns + kTaps - 1];
      static_for<kColumns + kTaps - 1>([&](int i) CONVKIT_FLATTENED { values[i] = row[i]; });
      static_for<kRows * kColumns>([&](int i) CONVKIT_FLATTENED {
        const int k = down - i / kColumns;
        if (k < 0 || k >= kTaps) return;
        static_for<kTaps>([&](int j) CONVKIT_FLATTENED {
          sums[i] += values[i % kColumns + j] * taps[k * kTaps + j];
        });
      });
    });
    static_for<kRows * kColumns>([&](int i) CONVKIT_FLATTENED { totals[i] += sums[i]; });
  }

  Element* const block = static_cast<Element*>(job.target.data) + sample * job.target.outer +
                         channel * job.target.channel + z * job.z.target_step +
                         y * job.y.target_step + x * job.x.target_step;
  static_for<kRows>([&](int down) CONVKIT_FLATTENED {
    if (y + down >= job.y.targets) return;
    Element* const results = block + down * job.y.target_step;
    Values<Element, kColumns> done;
    static_for<kColumns>(
        [&](int i) CONVKIT_FLATTENED { narrow(totals[down * kColumns + i], done.at[i]); });
    if constexpr (kAligned) {
      store_whole(*reinterpret_cast<Values<Element, kColumns>*>(results), done);
    } else {
      static_for<kColumns>([&](int i) CONVKIT_FLATTENED {
        if (x + i < job.x.targets) results[i * job.x.target_step] = done.at[i];
      });
    }
  });
}

void pack_taps(const Problem& problem, char* workspace, const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  const Strided taps = taps_in_source_order(problem);
  const VolumeTaps packed(geometry);
  copy_box({taps.data,
            problem.dtype,
            workspace,
            DType::kFloat32,
            {{problem.targets(), problem.weight_target_stride(), 1},
             {geometry.groups, problem.weight_group_stride(), problem.targets()},
             {geometry.x.kernel, taps.column, packed.column},
             {geometry.y.kernel, taps.row, packed.row},
             {geometry.z.kernel, taps.slice, packed.slice}}},
           queue);
}

}  // namespace

void VolumeStencil::run(const Problem& problem, const Config& /*config*/, char* workspace,
                        const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  pack_taps(problem, workspace, queue);
  const VolumeJob job{VolumeAxis(problem, geometry.z, 1, &Strided::slice),
                      VolumeAxis(problem, geometry.y, kRows, &Strided::row),
                      VolumeAxis(problem, geometry.x, kColumns, &Strided::column),
                      problem.source(),
                      problem.target(),
                      Divider(geometry.filters()),
                      Divider(problem.targets()),
                      static_cast<int>(geometry.batch),
                      static_cast<int>(geometry.z.kernel),
                      reinterpret_cast<const float*>(workspace),
                      problem.bias};
  const int64_t threads = geometry.batch * geometry.filters() * job.z.blocks.divisor *
                          job.y.blocks.divisor * job.x.blocks.divisor;
  const bool is_aligned = has_aligned_column_groups(problem);
  with_element<float>(problem.dtype, [&](auto element) {
    using Element = decltype(element);
    with_constant(StencilSides{}, static_cast<int>(geometry.x.kernel), [&](auto side) {
      constexpr int kTaps = decltype(side)::value;
      launch(
          is_aligned ? volume_stencil<Element, kTaps, true> : volume_stencil<Element, kTaps, false>,
          {ceil_div(threads, kStencilThreads), kStencilThreads}, queue, job);
    });
  });
}

}  // namespace convkit::gpu
