// An output or an input gradient as matrix products: pixels by (channels, taps), gathered from the
// image as they are needed, times weights that a first kernel packs.
#include "gpu/algorithms.h"
#include "gpu/patch_matrix.h"

namespace convkit::gpu {
namespace {

struct GemmJob {
  Problem problem;
  ImplicitProduct product;
  GemmShape shape;
  Image source;
  Image target;
  Side source_pixels;
  Side target_pixels;
  Side features;  // the depth; its taps depend on the class
  Side columns;   // target channels and folded phases
  Access access;
  bool stores_packets;
  bool has_zero_taps;
  int run;  // neighbouring columns that are neighbours in the target too; a power of two
  char* packed;

  // The sides of one class of stride phases.
  struct Sides {
    AxisClasses::Class y;
    AxisClasses::Class x;
    Side features;
    Side columns;
  };

  CONVKIT_DEVICE Sides sides(int index) const {
    const int across = take_digit(index, product.x.classes);
    Sides sides{product.y.at(index), product.x.at(across), features, columns};
    sides.features.y.count = sides.y.taps;
    sides.features.x.count = sides.x.taps;
    sides.features.y.origin = sides.y.first_source;
    sides.features.x.origin = sides.x.first_source;
    sides.features.prepare();
    sides.columns.y.origin = sides.y.first_target;
    sides.columns.x.origin = sides.x.first_target;
    return sides;
  }

  CONVKIT_DEVICE int classes() const { return product.y.classes * product.x.classes; }

  CONVKIT_DEVICE char* packed_row(int64_t group, int phase_class, int column) const {
    return packed + ((group * classes() + phase_class) * product.columns + column) * product.steps *
                        kStepBytes;
  }
};

constexpr int kPackThreads = 256;

// A thread writes one packet. Neighbouring threads take the classes of one column, which share
// their cache lines.
template <class Bits>
CONVKIT_KERNEL(kPackThreads, 1)
pack_weights(CONVKIT_PARAMETERS(GemmJob) job, int64_t first_workgroup) {
  const Problem& problem = job.problem;
  int64_t group = workgroup_index(first_workgroup) * kPackThreads + thread_index();
  const auto phase_class = static_cast<int>(take_digit(group, job.classes()));
  const auto packet = static_cast<int>(take_digit(group, job.product.steps * kPacketsPerStep));
  const auto column = static_cast<int>(take_digit(group, job.product.columns));
  if (group >= problem.geometry.groups) return;
  const GemmJob::Sides sides = job.sides(phase_class);
  Elements<Bits> values{};
  if (packet < sides.features.size()) {
    const Side::Digits target = sides.columns.digits(column);
    const Side::Digits feature = sides.features.digits(packet);
    const bool along_x = job.product.packets_along_x;
    const int64_t y = sides.y.first_tap + target.y + feature.y * job.product.y.phases.tap_step;
    const Bits* row = static_cast<const Bits*>(problem.weight.data) +
                      group * problem.weight_group_stride() +
                      target.plane * problem.weight_target_stride() + y * problem.weight.row;
    static_for<kPacketSize<Bits>>([&](int i) CONVKIT_FLATTENED {
      const int64_t x = sides.x.first_tap + target.x +
                        (feature.x + (along_x ? i : 0)) * job.product.x.phases.tap_step;
      const int source = feature.plane + (along_x ? 0 : i);
      if (i < sides.features.packet_size(feature) && y < problem.geometry.y.kernel &&
          x < problem.geometry.x.kernel) {
        values.at[i] =
            load_global(row + source * problem.weight_source_stride() + x * problem.weight.column);
      }
    });
  }
  reinterpret_cast<Packet*>(job.packed_row(group, phase_class, column))[packet] =
      same_bits<Packet>(values);
}

// One result from its true taps alone. The zeros that fill up folded phases turn a non-finite
// neighbour into a NaN where there should be none.
template <class Element>
CONVKIT_COLD_DEVICE Element without_zero_taps(const GemmJob& job, int64_t group, int phase_class,
                                              int pixel, int column) {
  const Problem& problem = job.problem;
  const GemmJob::Sides sides = job.sides(phase_class);
  const Side::Digits target = sides.columns.digits(column);
  const Place place = job.source_pixels.place(job.source, job.source_pixels.digits(pixel));
  const Element* image = reinterpret_cast<const Element*>(job.source.data) + place.offset +
                         group * problem.sources() * problem.source().channel;
  const Element* weights = static_cast<const Element*>(problem.weight.data) +
                           group * problem.weight_group_stride() +
                           target.plane * problem.weight_target_stride();
  float sum = problem.bias == nullptr
                  ? 0
                  : widen(static_cast<const Element*>(
                        problem.bias)[group * problem.targets() + target.plane]);
#pragma unroll 1
  for (int tap = 0; tap < sides.y.taps * sides.x.taps; ++tap) {
    const Side::Digits feature{0, tap / sides.x.taps, tap % sides.x.taps};
    const Place at = sides.features.place(job.source, feature);
    const int64_t y = sides.y.first_tap + target.y + feature.y * job.product.y.phases.tap_step;
    const int64_t x = sides.x.first_tap + target.x + feature.x * job.product.x.phases.tap_step;
    if (y >= problem.geometry.y.kernel || x >= problem.geometry.x.kernel ||
        !job.source.has(place, at))
      continue;
#pragma unroll 1
    for (int source = 0; source < problem.sources() && is_finite(sum); ++source) {
      sum += widen(image[at.offset + source * problem.source().channel]) *
             widen(weights[source * problem.weight_source_stride() + y * problem.weight.row +
                           x * problem.weight.column]);
    }
  }
  return narrowed<Element>(sum);
}

template <class Kind>
CONVKIT_KERNEL(kMostGemmThreads, 1)
implicit_gemm(CONVKIT_PARAMETERS(GemmJob) job, int64_t first_workgroup) {
  using Element = typename Kind::Element;
  constexpr int kColumns = Kind::kColumns;
  constexpr int kSize = kPacketSize<Element>;
  const Problem& problem = job.problem;
  const int rows = job.shape.rows;
  int64_t group = workgroup_index(first_workgroup);
  const auto first_column =
      static_cast<int>(take_digit(group, ceil_div(job.product.columns, kColumns))) * kColumns;
  const auto phase_class = static_cast<int>(take_digit(group, job.classes()));
  const auto first_pixel =
      static_cast<int>(take_digit(group, ceil_div(job.source_pixels.size(), rows))) * rows;
  const GemmJob::Sides sides = job.sides(phase_class);

  Place* const sources =
      reinterpret_cast<Place*>(shared_memory() + gemm_tile_bytes(job.shape, sizeof(Element)));
  Place* const targets = sources + rows;
  Place* const columns = targets + rows;
  job.source_pixels.tabulate(job.source, first_pixel, rows, sources);
  job.target_pixels.tabulate(job.target, first_pixel, rows, targets);
  sides.columns.tabulate(job.target, first_column, kColumns, columns);
  __syncthreads();

  typename Kind::Product product;
  const int packets = sides.features.size();
  multiply_steps(
      product, job.shape, ceil_div(packets, kPacketsPerStep),
      PatchLoader<Element>{job.source, sides.features, sources, rows, job.access, 0,
                           group * problem.sources() * problem.source().channel, thread_index()},
      MatrixLoader(job.packed_row(group, phase_class, first_column), job.product.steps * kStepBytes,
                   job.product.columns - first_column, packets, kColumns));

  if (problem.bias != nullptr) {
    float* const biases = reinterpret_cast<float*>(sources);
    for (int column = thread_index(); column < kColumns; column += workgroup_size()) {
      const int channel =
          smaller(job.columns.digits(first_column + column).plane, job.columns.planes - 1);
      biases[column] =
          widen(static_cast<const Element*>(problem.bias)[group * problem.targets() + channel]);
    }
    __syncthreads();
    product.for_each([&](int /*row*/, int column, float& sum)
                         CONVKIT_FLATTENED { sum += biases[column]; });
  }

  // Through shared memory, so that stores follow the target's layout and not the matrix cores'.
  Element* const tile = reinterpret_cast<Element*>(shared_memory());
  const int pitch = kColumns + (job.stores_packets ? kSize : kSize / kPacketSize<uint32_t>);
  product.for_each([&](int row, int column, float sum)
                       CONVKIT_FLATTENED { narrow(sum, tile[row * pitch + column]); });
  __syncthreads();

  Element* const target = reinterpret_cast<Element*>(job.target.data) +
                          group * problem.targets() * problem.target().channel;
  if (job.stores_packets) {
    constexpr int kPackets = kColumns / kSize;
    const int column = thread_index() % kPackets * kSize;
    const Place at = columns[column];
#pragma unroll 4
    for (int row = thread_index() / kPackets; row < rows; row += workgroup_size() / kPackets) {
      const Place place = targets[row];
      if (!job.target.has(place, at)) continue;
      *reinterpret_cast<Packet*>(target + place.offset + at.offset) =
          *reinterpret_cast<const Packet*>(tile + row * pitch + column);
    }
    return;
  }
  // Lanes go along a run of columns, then along rows.
  const int column_step = larger(job.run, kGemmThreadsPerRow);
  for (int task = thread_index(); task < rows * column_step; task += workgroup_size()) {
    int row = task;
    int first = take_digit(row, job.run);
    if (row >= rows) {
      row -= rows;
      ++first;
    }
    const Place place = targets[row];
#pragma unroll 4
    for (int column = first; column < kColumns; column += column_step) {
      const Place at = columns[column];
      if (!job.target.has(place, at)) continue;
      Element value = tile[row * pitch + column];
      if (job.has_zero_taps && !is_finite(widen(value))) {
        value = without_zero_taps<Element>(job, group, phase_class, first_pixel + row,
                                           first_column + column);
      }
      target[place.offset + at.offset] = value;
    }
  }
}

Side pixel_side(const Strided& tensor, int64_t batch, const ImplicitProduct& product,
                int64_t y_step, int64_t x_step) {
  Side side{static_cast<int>(batch),
            tensor.outer,
            {product.y.cells, static_cast<int>(y_step), 0},
            {product.x.cells, static_cast<int>(x_step), 0},
            false};
  side.prepare();
  return side;
}

GemmJob make_job(const Problem& problem, const Plan& plan, char* workspace) {
  const Geometry& geometry = problem.geometry;
  const Strided& source = problem.source();
  const Strided& target = problem.target();
  const ImplicitProduct product(problem, plan.fold_y, plan.fold_x);
  const AxisClasses& y = product.y;
  const AxisClasses& x = product.x;
  const bool loads_packets =
      !product.packets_along_x && has_channel_packets(source, problem.sources(), problem.dtype);
  const int packet = kVectorBytes / element_bytes(problem.dtype);
  // With taps as the fast digits, gathers of one step hit the cache lines of one another.
  const Side features{static_cast<int>(problem.sources()),
                      source.channel,
                      {0, static_cast<int>(y.phases.source_step), 0},
                      {0, static_cast<int>(x.phases.source_step), 0},
                      source.channels_last(),
                      product.packets_along_x ? 1 : packet,
                      product.packets_along_x ? packet : 1};
  Side columns{static_cast<int>(problem.targets()),
               target.channel,
               {y.fold, 1, 0},
               {x.fold, 1, 0},
               target.channels_last()};
  columns.prepare();
  const int64_t neighbours = x.fold * (target.channels_last() ? problem.targets() : 1);
  int run = 1;
  while (2 * run <= smaller(neighbours, plan.gemm.columns)) run *= 2;
  const bool has_zero_taps = y.has_zero_taps() || x.has_zero_taps();
  return {problem,
          product,
          plan.gemm,
          image_of(source, problem.source_size(geometry.y), problem.source_size(geometry.x)),
          image_of(target, problem.target_size(geometry.y), problem.target_size(geometry.x)),
          pixel_side(source, geometry.batch, product, y.phases.cell_step, x.phases.cell_step),
          pixel_side(target, geometry.batch, product, y.target_step, x.target_step),
          features,
          columns,
          loads_packets            ? Access::kPackets
          : source.channels_last() ? Access::kAlongDepth
                                   : Access::kAlongRows,
          !has_zero_taps && target.channels_last() &&
              has_channel_packets(target, problem.targets(), problem.dtype),
          has_zero_taps,
          run,
          workspace};
}

}  // namespace

void run_implicit_gemm(const Problem& problem, const Plan& plan, char* workspace,
                       const Queue& queue) {
  const GemmJob job = make_job(problem, plan, workspace);
  const ImplicitProduct& product = job.product;
  const int64_t groups = problem.geometry.groups;
  const int size = element_bytes(problem.dtype);
  launch(size == sizeof(uint32_t) ? pack_weights<uint32_t> : pack_weights<uint16_t>,
         {ceil_div(product.packed_bytes(groups) / kVectorBytes, kPackThreads), kPackThreads}, queue,
         job);
  const int64_t workgroups = groups * product.classes() * ceil_div(product.pixels, plan.gemm.rows) *
                             ceil_div(product.columns, plan.gemm.columns);
  with_gemm_kind(problem.dtype, plan.gemm, [&](auto kind) {
    launch(implicit_gemm<decltype(kind)>, gemm_launch(workgroups, plan.gemm, size), queue, job);
  });
}

}  // namespace convkit::gpu
