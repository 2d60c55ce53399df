// The kernel of PatchProduct.
#include "gpu/implicit_gemm/algorithm.h"
#include "gpu/implicit_gemm/job.h"

namespace convkit::gpu {
namespace {

struct PatchAxis {
  Divider by_patch;
  Divider by_stride;
  int cells;  // of a patch
  int halo;
  int kernel;
  int first_source;  // of patch 0, halo included
  int first_target;

  PatchAxis(const AxisClasses& axis, int64_t patch_cells, int patch_halo)
      : by_patch(ceil_div<int64_t>(axis.cells, patch_cells)),
        by_stride(axis.fold),
        cells(static_cast<int>(patch_cells)),
        halo(patch_halo),
        kernel(static_cast<int>(axis.phases.axis.kernel)),
        first_source(axis.at(0).first_source - halo),
        first_target(axis.at(0).first_target) {}

  CONVKIT_INLINE int stride() const { return static_cast<int>(by_stride.divisor); }
};

struct PatchJob {
  GemmJob gemm;
  PatchAxis y;
  PatchAxis x;
  Image target;
  Divider by_source_column;
  Divider by_target_column;
  Divider by_sample;
};

template <class Kind>
CONVKIT_KERNEL(kGemmThreads, Kind::kResident)
patch_gemm(CONVKIT_PARAMETERS(PatchJob) patch, int64_t first_workgroup) {
  using Element = typename Kind::Element;
  constexpr int kColumns = Kind::kColumns;
  using Loader = PatchLoader<
      Element, kGemmRows,
      Accesses<Access::kPackets, Access::kWholeAlongRows, Access::kAlongRows, Access::kAlongDepth>>;
  const GemmJob& job = patch.gemm;
  const PatchAxis& y = patch.y;
  const PatchAxis& x = patch.x;
  auto group = static_cast<int>(workgroup_index(first_workgroup));
  const int cell_x = x.by_patch.take_digit(group) * x.cells;
  const int cell_y = y.by_patch.take_digit(group) * y.cells;
  const int sample = patch.by_sample.take_digit(group);
  int only_class = 0;
  const Side features = job.take_class(only_class).features;

  Place* const sources =
      reinterpret_cast<Place*>(shared_memory() + gemm_tile_bytes(job.shape, sizeof(float)));
  const Loader loader{job.source,
                      features,
                      static_cast<const typename Loader::Bits*>(job.source.image.data) +
                          sample * job.source_pixels.plane_stride +
                          int64_t{group} * features.planes * features.plane_stride,
                      sources,
                      sources + kGemmRows,
                      0,
                      0,
                      0};
  loader.fill_window(0);
  if (int row = thread_index() - kGemmRows; row >= 0) {
    const int column = x.first_source + cell_x + patch.by_source_column.take_digit(row);
    row = row < y.cells + y.halo ? y.first_source + cell_y + row : Place::kNowhere;
    sources[thread_index() - kGemmRows] = {
        row * job.source.image.row + column * job.source.image.column, row, column, 0};
  }
  await_previous_launch();
  __syncthreads();

  typename Kind::Product product;
  multiply_steps<kColumns>(
      product, job.shape.stages, ceil_div(features.size(), kPacketsPerStep),
      each_in_turn(loader, MatrixLoader<kColumns>(job.packed_column(group, 0, 0),
                                                  int64_t{job.packed_packets} * kVectorBytes,
                                                  job.columns.size(), features.size())));

  // Neighbouring targets then read neighbouring banks.
  const int pitch = kColumns + smaller(x.stride(), kPacketSize<float>);
  float* const products = reinterpret_cast<float*>(shared_memory());
  product.for_each([&](int row, int column, float sum)
                       CONVKIT_FLATTENED { products[row * pitch + column] = sum; });
  __syncthreads();

  const int channels = job.columns.planes;
  const int tap_pitch = job.columns.planes_first ? channels : 1;
  const int channel_pitch = job.columns.planes_first ? 1 : y.kernel * x.kernel;
  const int source_row = (x.cells + x.halo) * pitch;
  Element* const planes = static_cast<Element*>(patch.target.data) +
                          sample * job.target_pixels.plane_stride +
                          int64_t{group} * channels * job.columns.plane_stride;
  const Element* const biases = static_cast<const Element*>(job.problem.bias);
#pragma unroll 1
  for (int pixel = thread_index(); pixel < y.cells * y.stride() * x.cells * x.stride();
       pixel += kGemmThreads) {
    int row = pixel;
    int column = patch.by_target_column.take_digit(row);
    const int target_y = y.first_target + cell_y * y.stride() + row;
    const int target_x = x.first_target + cell_x * x.stride() + column;
    if (!patch.target.has_row(target_y) || !patch.target.has_column(target_x)) continue;
    const int phase_y = y.by_stride.take_digit(row);
    const int phase_x = x.by_stride.take_digit(column);
    const float* first = products + (row + y.halo) * source_row + (column + x.halo) * pitch +
                         (phase_y * x.kernel + phase_x) * tap_pitch;
    Element* result =
        planes + static_cast<int>(target_y * patch.target.row + target_x * patch.target.column);
    // Channels go a few at a time, and share the walk over the taps.
    constexpr int kChannels = 3;
#pragma unroll 1
    for (int channel = 0; channel < channels;
         channel += kChannels, first += kChannels * channel_pitch) {
      float sums[kChannels] = {};
      const float* down = first;
#pragma unroll 1
      for (int tap_y = phase_y; tap_y < y.kernel; tap_y += y.stride()) {
        const float* term = down;
#pragma unroll 1
        for (int tap_x = phase_x; tap_x < x.kernel; tap_x += x.stride()) {
          static_for<kChannels>([&](int i) CONVKIT_FLATTENED {
            if (i == 0 || channel + i < channels) sums[i] += term[i * channel_pitch];
          });
          term += x.stride() * tap_pitch - pitch;
        }
        down += y.stride() * x.kernel * tap_pitch - source_row;
      }
      static_for<kChannels>([&](int i) CONVKIT_FLATTENED {
        if (channel + i >= channels) return;
        narrow(
            biases == nullptr ? sums[i] : sums[i] + widen(biases[group * channels + channel + i]),
            *result);
        result += job.columns.plane_stride;
      });
    }
  }
}

}  // namespace

void PatchGemm::run(const Problem& problem, const Config& config, char* workspace,
                    const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  const PatchProduct product(problem);
  const PatchJob job{GemmJob(product.apart, config.gemm, product.sizes(), workspace),
                     PatchAxis(product.y, config.cells.rows, product.halo_y),
                     PatchAxis(product.x, config.cells.columns, product.halo_x),
                     image_of(problem.input, geometry.y.input, geometry.x.input),
                     Divider(config.cells.columns + product.halo_x),
                     Divider(config.cells.columns * geometry.x.stride),
                     Divider(geometry.batch)};
  pack_weights(job.gemm, queue);
  with_gemm_kind(problem.dtype, config.gemm, [&](auto kind) {
    launch(patch_gemm<decltype(kind)>,
           gemm_launch(geometry.groups * geometry.batch * product.patches(config.cells),
                       config.gemm, sizeof(float), Start::kEarly),
           queue, job);
  });
}

}  // namespace convkit::gpu
