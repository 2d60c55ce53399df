#include "gpu/implicit_gemm/algorithm.h"
#include "gpu/shared/gemm_costs.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {
namespace {

// To gather one row of one step: for each element, or by transposing packets.
const Cost kGatherCycles{"gpu.implicit_gemm.gather_cycles", 0.08};
const Cost kScatteredGatherCycles{"gpu.implicit_gemm.scattered_gather_cycles", 0.15};
const Cost kDepthGatherFactor{"gpu.implicit_gemm.depth_gather_factor", 2};
// Of a planar source whose rows' taps are strided, for a sector of each lane.
const Cost kStridedGatherCycles{"gpu.implicit_gemm.strided_gather_cycles", 0.05};
// Where the channels of a pixel are no whole packets.
const Cost kRaggedGatherFactor{"gpu.implicit_gemm.ragged_gather_factor", 1.3};
const Cost kRaggedPlanesFactor{"gpu.implicit_gemm.ragged_planes_factor", 1.2};
// For each further plane that a wavefront's load reaches.
const Cost kSmallPlaneCycles{"gpu.implicit_gemm.small_plane_cycles", 0.02};
// Further ones for a 16-bit element, which must be packed.
const Cost kPairingCycles{"gpu.implicit_gemm.pairing_cycles", 0.01};
const Cost kTransposeCycles{"gpu.implicit_gemm.transpose_cycles", 1.5};
// For each result.
const Cost kPacketStoreCycles{"gpu.implicit_gemm.packet_store_cycles", 0.04};
const Cost kElementStoreCycles{"gpu.implicit_gemm.element_store_cycles", 0.12};
const Cost kScatteredStoreCycles{"gpu.implicit_gemm.scattered_store_cycles", 0.3};
// In channels_last: where a row of results has gaps; else where zero taps fill up folded phases.
const Cost kGappedStoreFactor{"gpu.implicit_gemm.gapped_store_factor", 1};
const Cost kZeroTapStoreFactor{"gpu.implicit_gemm.zero_tap_store_factor", 1.3};
const Cost kFoldedScrapShare{"gpu.implicit_gemm.folded_scrap_share", 0.3};  // for a further phase
const Cost kWeightStoreCycles{"gpu.implicit_gemm.weight_store_cycles", 0.15};
// Of the source's bytes, for each further phase of a planar row.
const Cost kStridedRereadShare{"gpu.implicit_gemm.strided_reread_share", 0.05};
const Cost kPhaseShare{"gpu.implicit_gemm.phase_share", 0.1};       // of an element's store
const Cost kOddFoldShare{"gpu.implicit_gemm.odd_fold_share", 0.5};  // likewise
const Cost kStartSeconds{"gpu.implicit_gemm.start_seconds", 5e-6};  // with the packing
// They are read, packed, and read again.
const Cost kPassesOverWeights{"gpu.implicit_gemm.passes_over_weights", 3};
// Of a weight gradient whose 16-bit pixels are one packet each, with gaps between those it reads.
const Cost kLonePacketFactor{"gpu.implicit_gemm.lone_packet_factor", 1.3};
// To stage one product of a patch and add it to its target.
const Cost kPatchProductCycles{"gpu.implicit_gemm.patch_product_cycles", 0.2};

constexpr int kFewestWideColumns = 64;  // of a product that takes DepthRows

bool has_kernels(const Search& search) {
  return search.problem.dtype != DType::kFloat64 && search.fits_32_bits();
}

// With runs of `together` lanes `step` elements apart.
double gather_cycles(const Search& search, int64_t step, int64_t together = 1) {
  const DType dtype = search.problem.dtype;
  const double pairing = dtype == DType::kFloat32 ? 0 : search.costs[kPairingCycles];
  return (search.costs[kGatherCycles] + pairing +
          scatter(step, dtype) / product(together) * search.costs[kScatteredGatherCycles]) *
         kStepBytes / element_bytes(dtype);
}

bool has_whole_packets(const Strided& tensor, int64_t channels, DType dtype) {
  return tensor.channels_last() && channels * element_bytes(dtype) % kVectorBytes == 0;
}

// Whether the offsets of a patch matrix fit 31 bits, where a workgroup reaches this many pixels
// of which one sample has `per_sample`.
bool offsets_fit(const Problem& problem, double pixels, double per_sample) {
  const Geometry& geometry = problem.geometry;
  const double samples = smaller(std::ceil(pixels / per_sample), product(geometry.batch - 1));
  const auto span = [&](const Strided& tensor, int64_t channels) {
    const auto along = [](const Axis& axis, int64_t stride) {
      return product(larger(axis.input, axis.output) + axis.padding +
                         kPacketsPerStep * larger(axis.stride, axis.dilation),
                     stride);
    };
    return product(samples, tensor.outer) + product(channels + kPacketsPerStep, tensor.channel) +
           along(geometry.y, tensor.row) + along(geometry.x, tensor.column);
  };
  return larger(span(problem.input, geometry.inputs), span(problem.output, geometry.outputs)) <
         kMaxExtent;
}

// Whether a forward product's sizes are within its kernels' reach, and its sums short enough.
bool is_feasible(const Search& search, const ImplicitProduct& sizes) {
  const Problem& problem = search.problem;
  const int64_t groups = problem.geometry.groups;
  const double packed_bytes =
      product(groups, sizes.classes(), sizes.columns, sizes.steps, kStepBytes);
  const double most_workgroups =
      product(groups, sizes.classes(), ceil_div(sizes.pixels, kGemmRows), sizes.columns);
  return larger(sizes.y.classes, sizes.x.classes) <= kMostClasses &&
         sizes.pixels < kMaxGridExtent && larger(most_workgroups, packed_bytes) < kMaxExtent &&
         product(sizes.steps, kStepBytes / element_bytes(problem.dtype)) <= kLongestCoreSum &&
         offsets_fit(problem, kGemmRows, product(sizes.y.cells, sizes.x.cells));
}

double product_seconds(const Search& search, const ImplicitProduct& sizes, const GemmWork& work,
                       const GemmShape& shape) {
  const int64_t packed_bytes = sizes.packed_bytes(search.problem.geometry.groups);
  const bool reads_runs = search.problem.source().channels_last() || sizes.packets_along_x;
  const int64_t phases = reads_runs ? 1 : sizes.x.phases.cell_step;
  const double passes = 1 + product(phases - 1, search.costs[kStridedRereadShare]);
  // Few workgroups all wait for those of the deepest class.
  GemmWork deepest = work;
  deepest.matrices = work.matrices / product(sizes.classes());
  deepest.steps = product(sizes.steps);
  return search.costs[kStartSeconds] +
         memory_seconds(search, product(packed_bytes, search.costs[kPassesOverWeights])) +
         overlapped(larger(gemm_seconds(search, work, shape), gemm_seconds(search, deepest, shape)),
                    memory_seconds(search, search.tensor_bytes() * passes) + scrap_seconds(search));
}

double source_gather_cycles(const Search& search, const ImplicitProduct& sizes) {
  const Problem& problem = search.problem;
  const bool loads_packets = !sizes.packets_along_x &&
                             has_whole_packets(problem.source(), problem.sources(), problem.dtype);
  if (loads_packets) return 0;
  const int64_t step = problem.source().column * sizes.x.phases.cell_step;
  if (!problem.source().channels_last() && !sizes.packets_along_x) {
    const double sectors =
        smaller(product(larger(step - 1, 0), element_bytes(problem.dtype)) / kSectorBytes, 1.0);
    const double planes = search.device.wavefront_size / product(sizes.y.cells, sizes.x.cells);
    const double further =
        sectors * search.costs[kStridedGatherCycles] +
        smaller(planes, product(problem.geometry.batch)) * search.costs[kSmallPlaneCycles];
    const bool is_whole = problem.sources() % packet_size(problem.dtype) == 0;
    return (gather_cycles(search, step) + further * kStepBytes / element_bytes(problem.dtype)) *
           (is_whole ? 1 : search.costs[kRaggedPlanesFactor]);
  }
  const int64_t together = smaller(sizes.packets_together(problem), kPacketsPerStep);
  return together == 1 ? gather_cycles(search, step)
                       : search.costs[kRaggedGatherFactor] * gather_cycles(search, step, together);
}

void offer_folded(Search& search, bool fold_y, bool fold_x) {
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const DType dtype = problem.dtype;
  const ImplicitProduct sizes(problem, fold_y, fold_x);
  if (!is_feasible(search, sizes)) return;
  // Unfolded phases have fewer taps than the deepest.
  const auto mean_depth = [](const AxisClasses& axis) {
    return axis.fold > 1 ? 1
                         : static_cast<double>(axis.phases.axis.kernel) /
                               product(axis.classes, axis.phases.most_taps());
  };
  const bool stores_packets =
      !sizes.has_zero_taps() && has_whole_packets(problem.target(), problem.targets(), dtype);
  // As measured, each folded phase beyond a pair makes the stores slower, up to this many.
  constexpr int kMostCrowdedPhases = 16;
  const double crowding = (clamped(sizes.x.fold, 2, kMostCrowdedPhases) - 2) * costs[kPhaseShare] +
                          (sizes.x.fold > 1 && sizes.x.fold % 2 != 0 ? costs[kOddFoldShare] : 0);
  const bool fills_rows = geometry.groups * sizes.x.classes == 1;
  const double store_waste = !problem.target().channels_last()
                                 ? std::sqrt(sizes.x.classes) + crowding
                             : !fills_rows           ? costs[kGappedStoreFactor]
                             : sizes.has_zero_taps() ? costs[kZeroTapStoreFactor]
                                                     : 1;
  // A group with few channels writes scraps of each pixel.
  const double scraps =
      problem.target().channels_last() && geometry.groups > 1
          ? (1 + (sizes.x.fold - 1) * costs[kFoldedScrapShare]) / product(problem.targets())
          : 0;
  const bool needs_no_gather = sizes.has_pixel_packets && dtype != DType::kFloat32 &&
                               sizes.columns > kFewestWideColumns / 2 &&
                               search.device.matrix_cores_depth_rows;
  const GemmWork work{dtype,
                      product(geometry.groups, sizes.classes()),
                      sizes.pixels,
                      sizes.columns,
                      product(sizes.steps, mean_depth(sizes.y), mean_depth(sizes.x)),
                      needs_no_gather ? 0 : source_gather_cycles(search, sizes),
                      0,
                      element_bytes(dtype),
                      stores_packets ? costs[kPacketStoreCycles]
                                     : costs[kElementStoreCycles] * store_waste +
                                           scraps * costs[kScatteredStoreCycles]};
  for_each_gemm_shape(search, work, [&](const GemmShape& shape) {
    // A narrow product would gather after all.
    if (needs_no_gather && shape.columns < kFewestWideColumns && !search.forced("gemm_columns"))
      return;
    search.offer<ImplicitGemm>({shape, fold_y, fold_x},
                               product_seconds(search, sizes, work, shape));
  });
}

// But for its count of matrices and their depth.
GemmWork weight_work(const Search& search, const WeightProduct& sizes, bool is_wide) {
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const DType dtype = problem.dtype;
  const bool input_has_channels = has_whole_packets(problem.input, geometry.inputs, dtype);
  const bool output_has_channels = has_whole_packets(problem.output, geometry.outputs, dtype);
  const bool output_has_rows =
      problem.output.column == 1 && geometry.x.output * element_bytes(dtype) % kVectorBytes == 0;
  // Some matrix cores take 16-bit packets of channels as they are, in wide products.
  const bool needs_no_gather = dtype != DType::kFloat32 && input_has_channels &&
                               ((is_wide && output_has_channels) || output_has_rows);
  // Planar rows are gathered along the depth, which takes several cache lines for each load.
  const auto fetch = [&](bool has_channels, const Strided& tensor, int64_t channels) {
    const bool has_gaps = tensor.channels_last() && geometry.groups > 1;
    return needs_no_gather ? 0
           : has_channels  ? search.costs[kTransposeCycles]
                           : search.costs[kDepthGatherFactor] *
                                gather_cycles(search, has_gaps ? tensor.column : 1, channels);
  };
  return {dtype,
          0,
          sizes.rows,
          geometry.outputs,
          0,
          fetch(input_has_channels, problem.input, geometry.inputs),
          output_has_rows ? 0 : fetch(output_has_channels, problem.output, geometry.outputs),
          sizeof(float),
          search.costs[kWeightStoreCycles]};
}

}  // namespace

bool ImplicitGemm::supports(const Search& search) {
  return search.problem.result != Role::kWeight && has_kernels(search);
}

void ImplicitGemm::offer(Search& search) {
  const Problem& problem = search.problem;
  const bool can_fold_y = AxisClasses::can_fold(problem.geometry.y, problem.transposed());
  const bool can_fold_x = AxisClasses::can_fold(problem.geometry.x, problem.transposed());
  offer_folded(search, false, false);
  if (can_fold_x) offer_folded(search, false, true);
  if (can_fold_y) offer_folded(search, true, can_fold_x);
}

Needs ImplicitGemm::needs(const Problem& problem, const DeviceLimits& /*device*/,
                          const Config& config) {
  return {
      2,
      ImplicitProduct(problem, config.fold_y, config.fold_x).packed_bytes(problem.geometry.groups)};
}

bool ImplicitGemmWeight::supports(const Search& search) {
  if (search.problem.result != Role::kWeight || !has_kernels(search)) return false;
  const WeightProduct sizes(search.problem);
  return larger(sizes.rows, sizes.steps * kPacketsPerStep) < kMaxGridExtent;
}

void ImplicitGemmWeight::offer(Search& search) {
  constexpr int kMostWaves = 4;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const WeightProduct sizes(problem);
  const auto bytes = [&](int64_t splits) {
    return needs(problem, search.device, {{}, splits}).workspace_bytes;
  };
  const int64_t most_splits = smaller(search.options.workspace_limit / bytes(1), sizes.steps);
  const int64_t fewest_splits =
      ceil_div(sizes.steps * kStepBytes / element_bytes(problem.dtype), kLongestGradientSum);
  const bool has_lone_packets = problem.dtype != DType::kFloat32 && problem.input.channels_last() &&
                                geometry.inputs == packet_size(problem.dtype) &&
                                geometry.x.stride * geometry.x.dilation > 1;
  const double factor = has_lone_packets ? search.costs[kLonePacketFactor] : 1;
  for_each_gemm_shape(search, weight_work(search, sizes, true), [&](const GemmShape& shape) {
    GemmWork work = weight_work(search, sizes, shape.columns >= kFewestWideColumns);
    const int64_t tiles =
        geometry.groups * ceil_div(work.rows, kGemmRows) * ceil_div(work.columns, shape.columns);
    const int64_t wave = int64_t{search.device.processors} *
                         resident_workgroups(search.device, shape, sizeof(float));
    for (int waves = 1; waves <= kMostWaves; waves *= 2) {
      const int64_t wanted = search.forced("splits").value_or(waves * wave / tiles);
      const int64_t steps = ceil_div(sizes.steps, clamped(wanted, fewest_splits, most_splits));
      if (!offsets_fit(problem, product(steps, geometry.batch), product(sizes.steps))) continue;
      const int64_t splits = ceil_div(sizes.steps, steps);
      work.matrices = product(geometry.groups, splits);
      work.steps = static_cast<double>(steps);
      const double seconds =
          search.costs[kLaunchSeconds] + partial_sum_seconds(search, bytes(splits)) +
          (problem.input.channels_last() ? 0 : interleaved_tap_seconds(search)) +
          overlapped(factor * gemm_seconds(search, work, shape),
                     memory_seconds(search, search.tensor_bytes()) + scrap_seconds(search));
      search.offer<ImplicitGemmWeight>({shape, splits}, seconds);
    }
  });
}

Needs ImplicitGemmWeight::needs(const Problem& problem, const DeviceLimits& /*device*/,
                                const Config& config) {
  return {2,
          PartialSums::of_all_taps(nullptr, problem.geometry, config.splits).bytes(problem.dtype)};
}

bool PatchGemm::supports(const Search& search) {
  return has_kernels(search) && PatchProduct::suits(search.problem, kGemmRows);
}

void PatchGemm::offer(Search& search) {
  const Problem& problem = search.problem;
  const PatchProduct patches(problem);
  const ImplicitProduct sizes = patches.sizes();
  const PatchCells cells = patches.best_cells();
  if (cells.rows == 0 || !is_feasible(search, sizes)) return;
  const double workgroups =
      product(problem.geometry.groups, problem.geometry.batch, patches.patches(cells));
  if (workgroups >= kMaxExtent) return;
  const GemmWork work{problem.dtype,
                      workgroups,
                      kGemmRows,
                      sizes.columns,
                      product(sizes.steps),
                      source_gather_cycles(search, sizes),
                      0,
                      sizeof(float),
                      search.costs[kPatchProductCycles]};
  for_each_gemm_shape(search, work, [&](const GemmShape& shape) {
    if (shape.columns >= work.columns)
      search.offer<PatchGemm>({shape, cells}, product_seconds(search, sizes, work, shape));
  });
}

Needs PatchGemm::needs(const Problem& problem, const DeviceLimits& /*device*/,
                       const Config& /*config*/) {
  return {2, PatchProduct(problem).sizes().packed_bytes(problem.geometry.groups)};
}

}  // namespace convkit::gpu
