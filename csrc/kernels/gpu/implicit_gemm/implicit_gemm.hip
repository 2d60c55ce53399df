// An output or an input gradient as matrix products: pixels by (channels, taps), gathered from the
// image as they are needed, times packed weights.
#include "gpu/implicit_gemm/algorithm.h"
#include "gpu/implicit_gemm/job.h"

namespace convkit::gpu {
namespace {

// Which tile of which product a workgroup has.
struct Share {
  int group;
  int phase_class;
  int first_pixel;
  int first_column;
};

// Recomputes the non-finite results of a finished tile from their true taps alone. The zeros that
// fill up folded phases turn a non-finite neighbour into a NaN where there should be none.
template <class Element>
CONVKIT_COLD_DEVICE void drop_zero_taps(const GemmJob& job, Share share, int pitch) {
  const Problem& problem = job.problem;
  const GemmJob::Class phases = job.take_class(share.phase_class);
  const Image& image = job.source.image;
  const int row = thread_index() % kGemmRows;
  const Side::Digits pixel = job.source_pixels.digits(share.first_pixel + row);
  const Place place = job.source_pixels.place(image, pixel, pixel.plane);
  const Element* const planes = static_cast<const Element*>(image.data) +
                                pixel.plane * problem.source().outer +
                                share.group * problem.sources() * problem.source().channel;
  const int columns = smaller(job.shape.columns, job.columns.size() - share.first_column);
#pragma unroll 1
  for (int column = thread_index() / kGemmRows; column < columns; column += kGemmThreadsPerRow) {
    Element& result = reinterpret_cast<Element*>(shared_memory())[row * pitch + column];
    if (is_finite(widen(result))) continue;
    const Side::Digits target = phases.columns.digits(share.first_column + column);
    const Element* const weights = static_cast<const Element*>(problem.weight.data) +
                                   share.group * problem.weight_group_stride() +
                                   target.plane * problem.weight_target_stride();
    float sum = problem.bias == nullptr
                    ? 0
                    : widen(static_cast<const Element*>(
                          problem.bias)[share.group * problem.targets() + target.plane]);
#pragma unroll 1
    for (int tap = 0; tap < phases.features.y.count * phases.features.x.count && is_finite(sum);
         ++tap) {
      const Side::Digits feature{0, tap / phases.features.x.count, tap % phases.features.x.count};
      const Place at = phases.features.place(image, feature);
      const int y = phases.first_tap_y + target.y + feature.y * job.y.tap_step;
      const int x = phases.first_tap_x + target.x + feature.x * job.x.tap_step;
      if (y >= problem.geometry.y.kernel || x >= problem.geometry.x.kernel || !image.has(place, at))
        continue;
      const Element* value = entry(planes, place, at);
      const Element* weight = weights + y * problem.weight.row + x * problem.weight.column;
#pragma unroll 1
      for (int source = 0; source < problem.sources() && is_finite(sum); ++source) {
        sum += widen(value[source * problem.source().channel]) *
               widen(weight[source * problem.weight_source_stride()]);
      }
    }
    narrow(sum, result);
  }
}

// A finished tile in shared memory, on its way to the target.
template <class Element, int kColumns>
struct ResultTile {
  const GemmJob& job;
  const Element* values;
  int pitch;
  const Place* rows;
  const Place* columns;
  Element* origin;

  // Lanes go along the columns, a Unit each.
  template <class Unit>
  CONVKIT_DEVICE void store_interleaved() const {
    constexpr int kUnitSize = std::is_same_v<Unit, Packet> ? kPacketSize<Element> : 1;
    constexpr int kUnits = kColumns / kUnitSize;
    const int column = threadIdx.x % kUnits * kUnitSize;
    const Place at = columns[column];
#pragma unroll 8
    for (int pass = 0; pass < kGemmRows * kUnits / kGemmThreads; ++pass) {
      const int row = threadIdx.x / kUnits + pass * (kGemmThreads / kUnits);
      const Place place = rows[row];
      const Unit unit = *reinterpret_cast<const Unit*>(values + row * pitch + column);
      if (job.target.has(place, at)) *reinterpret_cast<Unit*>(entry(origin, place, at)) = unit;
    }
  }

  // Lanes go along the folded phases of x, then along the rows. A thread keeps to one pixel and
  // walks through its channels.
  CONVKIT_DEVICE void store_planar(int used_columns) const {
    const int phases = job.columns.y.count * job.columns.x.count;
    const int channel_step = phases == 1 ? kGemmThreadsPerRow : 1;
    const int column_step = phases * channel_step;
    const int stride = channel_step * static_cast<int>(job.columns.plane_stride);
    const int run = smaller(job.columns.x.count & -job.columns.x.count, kColumns);
    const int run_bits = exponent_of(run);
#pragma unroll 1
    for (unsigned task = threadIdx.x;
         task < kGemmRows * static_cast<unsigned>(smaller(column_step, kColumns));
         task += kGemmThreads) {
      const int row = (task >> run_bits) % kGemmRows;
      const int first = ((task >> run_bits) / kGemmRows << run_bits) + (task & (run - 1));
      const Place place = rows[row];
      const Place at = columns[first];
      if (!job.target.has(place, at)) continue;
      Element* to = entry(origin, place, at);
      const Element* from = values + row * pitch + first;
      const Element* const stop = values + row * pitch + used_columns;
      constexpr int kInFlight = 8;
#pragma unroll 1
      for (; from + (kInFlight - 1) * column_step < stop;
           from += kInFlight * column_step, to += kInFlight * stride) {
        Element batch[kInFlight];
        static_for<kInFlight>([&](int i) CONVKIT_FLATTENED { batch[i] = from[i * column_step]; });
        static_for<kInFlight>([&](int i) CONVKIT_FLATTENED { to[i * stride] = batch[i]; });
      }
#pragma unroll 1
      for (; from < stop; from += column_step, to += stride) *to = *from;
    }
  }
};

template <class Kind>
CONVKIT_KERNEL(kGemmThreads, Kind::kResident)
implicit_gemm(CONVKIT_PARAMETERS(GemmJob) job, int64_t first_workgroup) {
  using Element = typename Kind::Element;
  constexpr int kColumns = Kind::kColumns;
  using Loader = PatchLoader<
      Element, kGemmRows,
      Accesses<Access::kPackets, Access::kWholeAlongRows, Access::kAlongRows, Access::kAlongDepth>>;
  const Problem& problem = job.problem;
  Share share{static_cast<int>(workgroup_index(first_workgroup))};
  share.first_column = job.by_column_tile.take_digit(share.group) * kColumns;
  share.phase_class = share.group;
  const GemmJob::Class phases = job.take_class(share.group);
  share.phase_class -= share.group * job.classes();
  share.first_pixel = job.by_pixel_tile.take_digit(share.group) * kGemmRows;
  const int first_sample = job.source_pixels.digits(share.first_pixel).plane;

  Place* const sources =
      reinterpret_cast<Place*>(shared_memory() + gemm_tile_bytes(job.shape, sizeof(Element)));
  Place* const targets = sources + kGemmRows;
  Place* const columns = targets + kGemmRows;
  const Loader loader{job.source,
                      phases.features,
                      static_cast<const typename Loader::Bits*>(job.source.image.data) +
                          first_sample * job.source_pixels.plane_stride +
                          int64_t{share.group} * job.features.planes * job.features.plane_stride,
                      sources,
                      columns + kColumns,
                      0,
                      0,
                      0};
  loader.fill_window(0);
  if (const int i = thread_index(); i >= kGemmRows) {
    const Side::Digits pixel = job.source_pixels.digits(share.first_pixel + i - kGemmRows);
    sources[i - kGemmRows] = job.source_pixels.place(job.source.image, pixel, first_sample);
    targets[i - kGemmRows] = job.target_pixels.place(job.target, pixel, first_sample);
  } else if (i < kColumns) {
    columns[i] = phases.columns.place(job.target, phases.columns.digits(share.first_column + i));
  }
  await_previous_launch();
  __syncthreads();

  typename Kind::Product product;
  const int packets = phases.features.size();
  const int used_columns = smaller(job.columns.size() - share.first_column, kColumns);
  MatrixLoader<kColumns> weights(
      job.packed_column(share.group, share.phase_class, share.first_column),
      int64_t{job.packed_packets} * kVectorBytes, used_columns, packets);
  constexpr DepthRows kDepthRows =
      Kind::Product::kTakesDepthRows ? DepthRows::kLeft : DepthRows::kNeither;
  const bool by_depth = Kind::Product::kTakesDepthRows && job.has_pixel_packets;
  multiply_steps<kColumns, kDepthRows>(
      product, job.shape.stages, ceil_div(packets, kPacketsPerStep),
      [&](int step, const OperandTile& left, const OperandTile& right) CONVKIT_FLATTENED {
        weights.load(step, right);
        by_depth ? loader.load_by_depth(step, left) : loader.load(step, left);
      },
      by_depth);

  if (problem.bias != nullptr) {
    float* const biases = reinterpret_cast<float*>(sources);
    if (thread_index() < kColumns) {
      const int channel = smaller(job.columns.digits(share.first_column + thread_index()).plane,
                                  job.columns.planes - 1);
      biases[thread_index()] = widen(
          static_cast<const Element*>(problem.bias)[share.group * problem.targets() + channel]);
    }
    __syncthreads();
    product.for_each([&](int /*row*/, int column, float& sum)
                         CONVKIT_FLATTENED { sum += biases[column]; });
  }

  // Through shared memory, so that stores follow the target's layout and not the matrix cores'.
  // Rows are a packet or a word longer than they need be, which spreads them over the banks.
  Element* const values = reinterpret_cast<Element*>(shared_memory());
  const int pitch = kColumns + (job.stores_packets ? kPacketSize<Element>
                                                   : kPacketSize<Element> / kPacketSize<uint32_t>);
  product.for_each([&](int row, int column, float sum)
                       CONVKIT_FLATTENED { narrow(sum, values[row * pitch + column]); });
  if (job.has_zero_taps) {
    // Only packets use a place's count, so a column's can hold the flag.
    constexpr int kSpoiled = 2;
    float total = 0;
    product.for_each([&](int /*row*/, int /*column*/, float sum)
                         CONVKIT_FLATTENED { total += sum; });
    if (!is_finite(total)) atomicOr(&columns[0].count, kSpoiled);
    __syncthreads();
    if ((columns[0].count & kSpoiled) != 0) drop_zero_taps<Element>(job, share, pitch);
  }
  __syncthreads();

  const ResultTile<Element, kColumns> tile{
      job,
      values,
      pitch,
      targets,
      columns,
      static_cast<Element*>(job.target.data) + first_sample * job.target_pixels.plane_stride +
          int64_t{share.group} * job.columns.planes * job.columns.plane_stride};
  if (job.stores_packets) {
    tile.template store_interleaved<Packet>();
  } else if (job.columns.planes_first) {
    tile.template store_interleaved<Element>();
  } else {
    tile.store_planar(used_columns);
  }
}

}  // namespace

void ImplicitGemm::run(const Problem& problem, const Config& config, char* workspace,
                       const Queue& queue) {
  const GemmJob job(problem, config.gemm, ImplicitProduct(problem, config.fold_y, config.fold_x),
                    workspace);
  pack_weights(job, queue);
  const int64_t workgroups = problem.geometry.groups * job.classes() * job.by_pixel_tile.divisor *
                             job.by_column_tile.divisor;
  with_gemm_kind(problem.dtype, config.gemm, [&](auto kind) {
    launch(implicit_gemm<decltype(kind)>,
           gemm_launch(workgroups, config.gemm, element_bytes(problem.dtype), Start::kEarly), queue,
           job);
  });
}

}  // namespace convkit::gpu
