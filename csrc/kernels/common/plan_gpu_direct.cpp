// Candidates of the GPU's direct engines.
#include "common/direct_layout.h"
#include "common/gpu_costs.h"
#include "common/patch_product.h"

namespace convkit {
namespace {

// Matrix cores add their products plainly. For 16-bit and TF32 operands, a sum of this many terms
// is still within the promised accuracy.
constexpr int64_t kLongestSum = 1 << 14;

// Cycles to gather one row of one step element by element, or by transposing packets.
double gather_cycles(DType dtype) {
  constexpr double kCyclesPerElement = 0.08;
  return kCyclesPerElement * kStepBytes / element_bytes(dtype);
}
constexpr double kTransposeCycles = 1.5;

bool has_whole_packets(const Strided& tensor, int64_t channels, DType dtype) {
  return tensor.channels_last() && channels * element_bytes(dtype) % kVectorBytes == 0;
}

// Of one thread, for one multiply-add of the direct kernels.
double direct_instructions(const Problem& problem) {
  constexpr double kGeneral = 13;
  constexpr double kWithSharedLoads = 7.5;
  return column_shape(problem) == 0 ? kGeneral : kWithSharedLoads;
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

void offer_direct_weight_gradient(Search& search) {
  constexpr int64_t kWorkgroupsPerProcessor = 16;
  constexpr int64_t kFewestBlocks = 8;  // of a thread
  constexpr double kWorkgroupInstructions = 2e5;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const int64_t taps = geometry.y.kernel * geometry.x.kernel;
  const WeightLanes lanes(problem, search.device.wavefront_size);
  const int64_t patches = lanes.workgroups(problem);
  const int64_t blocks = geometry.batch * ceil_div(geometry.y.output, kDirectRows);
  const int64_t thread_blocks =
      ceil_div(blocks * round_up(geometry.x.output, lanes.columns) * lanes.pairs * lanes.taps,
               WeightLanes::kThreads);
  const int64_t wanted = smaller(kWorkgroupsPerProcessor * search.device.processors / patches,
                                 thread_blocks / kFewestBlocks);
  Plan plan;
  plan.splits =
      clamped(smaller(wanted, search.options.workspace_limit / partial_sum_bytes(problem, 1, taps)),
              1, blocks);
  plan.workspace_bytes = partial_sum_bytes(problem, plan.splits, taps);
  plan.launches = 2;
  const double workgroups = product(patches, plan.splits);
  const double instructions =
      product(patches, thread_blocks, WeightLanes::kThreads, kDirectRows,
              kColumnShapes[column_shape(problem)].taps, direct_instructions(problem)) +
      workgroups * kWorkgroupInstructions;
  plan.seconds = kLaunchSeconds + partial_sum_seconds(search.device, plan.workspace_bytes) +
                 overlapped(issue_seconds(search.device, instructions) *
                                larger(1.0, 2 * search.device.processors / workgroups),
                            memory_seconds(search.device, search.tensor_bytes()));
  search.offer(plan, true);
}

void offer_gemm_weight_gradient(Search& search) {
  constexpr double kResultCycles = 0.15;
  constexpr int kMostWaves = 4;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const DType dtype = problem.dtype;
  const WeightProduct sizes(problem);
  if (larger(sizes.rows, sizes.steps * kPacketsPerStep) >= kMaxGridExtent) return;
  // Planar rows are gathered along the depth, which takes several cache lines for each load.
  const auto fetch = [&](const Strided& tensor, int64_t channels) {
    return has_whole_packets(tensor, channels, dtype) ? kTransposeCycles : 2 * gather_cycles(dtype);
  };
  const bool output_has_packets =
      problem.output.column == 1 && geometry.x.output * element_bytes(dtype) % kVectorBytes == 0;
  GemmWork work{dtype,
                0,
                sizes.rows,
                geometry.outputs,
                0,
                fetch(problem.input, geometry.inputs),
                output_has_packets ? 0 : fetch(problem.output, geometry.outputs),
                sizeof(float),
                kResultCycles};
  // Some matrix cores take 16-bit packets of channels as they are.
  if (dtype != DType::kFloat32 &&
      larger(work.left_gather_cycles, work.right_gather_cycles) == kTransposeCycles) {
    work.left_gather_cycles = work.right_gather_cycles = 0;
  }
  const int64_t taps = geometry.y.kernel * geometry.x.kernel;
  const int64_t most_splits =
      smaller(search.options.workspace_limit / partial_sum_bytes(problem, 1, taps), sizes.steps);
  const int64_t fewest_splits =
      ceil_div(sizes.steps * kStepBytes / element_bytes(dtype), kLongestSum);
  if (most_splits < fewest_splits) return;
  for_each_gemm_shape(search, work, [&](const GemmShape& shape) {
    const int64_t tiles =
        geometry.groups * ceil_div(work.rows, kGemmRows) * ceil_div(work.columns, shape.columns);
    const int64_t wave = int64_t{search.device.processors} *
                         resident_workgroups(search.device, shape, sizeof(float));
    for (int waves = 1; waves <= kMostWaves; waves *= 2) {
      const int64_t wanted =
          search.options.splits > 0 ? search.options.splits : waves * wave / tiles;
      const int64_t steps = ceil_div(sizes.steps, clamped(wanted, fewest_splits, most_splits));
      if (!offsets_fit(problem, product(steps, geometry.batch), product(sizes.steps))) continue;
      Plan plan{Algorithm::kImplicitGemm};
      plan.gemm = shape;
      plan.splits = ceil_div(sizes.steps, steps);
      plan.launches = 2;
      plan.workspace_bytes = partial_sum_bytes(problem, plan.splits, taps);
      work.matrices = product(geometry.groups, plan.splits);
      work.steps = static_cast<double>(steps);
      plan.seconds = kLaunchSeconds + partial_sum_seconds(search.device, plan.workspace_bytes) +
                     overlapped(gemm_seconds(search.device, work, shape),
                                memory_seconds(search.device, search.tensor_bytes()));
      search.offer(plan);
    }
  });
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
         packed_bytes <= product(search.options.workspace_limit) &&
         (problem.dtype != DType::kFloat32 ||
          product(sizes.steps, kStepBytes / sizeof(float)) <= 2 * kLongestSum) &&
         offsets_fit(problem, kGemmRows, product(sizes.y.cells, sizes.x.cells));
}

void offer_product(Search& search, Plan plan, const ImplicitProduct& sizes, const GemmWork& work) {
  plan.algorithm = Algorithm::kImplicitGemm;
  plan.launches = 2;
  plan.workspace_bytes = sizes.packed_bytes(search.problem.geometry.groups);
  for_each_gemm_shape(search, work, [&](const GemmShape& shape) {
    if (plan.variant == Variant::kPatches && shape.columns < work.columns) return;
    plan.gemm = shape;
    plan.seconds = 2 * kLaunchSeconds +
                   memory_seconds(search.device, product(3, plan.workspace_bytes)) +
                   overlapped(gemm_seconds(search.device, work, shape),
                              memory_seconds(search.device, search.tensor_bytes()));
    search.offer(plan);
  });
}

double source_gather_cycles(const Problem& problem, const ImplicitProduct& sizes) {
  const bool loads_packets = !sizes.packets_along_x &&
                             has_whole_packets(problem.source(), problem.sources(), problem.dtype);
  return loads_packets ? 0 : gather_cycles(problem.dtype);
}

void offer_patch_product(Search& search) {
  constexpr double kCyclesPerProduct = 0.2;  // to stage it and add it to its target
  const Problem& problem = search.problem;
  if (!PatchProduct::suits(problem, kGemmRows)) return;
  const PatchProduct patches(problem);
  const ImplicitProduct sizes(patches.apart, true, true);
  Plan plan;
  plan.variant = Variant::kPatches;
  plan.band = patches.best_cells();
  if (plan.band.rows == 0 || !is_feasible(search, sizes)) return;
  const double workgroups =
      product(problem.geometry.groups, problem.geometry.batch, patches.patches(plan.band));
  if (workgroups >= kMaxExtent) return;
  offer_product(search, plan, sizes,
                {problem.dtype, workgroups, kGemmRows, sizes.columns, product(sizes.steps),
                 source_gather_cycles(problem, sizes), 0, sizeof(float), kCyclesPerProduct});
}

void offer_gemm(Search& search, bool fold_y, bool fold_x) {
  constexpr double kPacketStoreCycles = 0.04;  // for each result
  constexpr double kElementStoreCycles = 0.12;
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
  const bool stores_packets = !sizes.y.has_zero_taps() && !sizes.x.has_zero_taps() &&
                              has_whole_packets(problem.target(), problem.targets(), dtype);
  const double store_waste = problem.target().channels_last() ? 1 : std::sqrt(sizes.x.classes);
  const GemmWork work{dtype,
                      product(geometry.groups, sizes.classes()),
                      sizes.pixels,
                      sizes.columns,
                      product(sizes.steps, mean_depth(sizes.y), mean_depth(sizes.x)),
                      source_gather_cycles(problem, sizes),
                      0,
                      element_bytes(dtype),
                      stores_packets ? kPacketStoreCycles : kElementStoreCycles * store_waste};
  Plan plan;
  plan.fold_y = fold_y;
  plan.fold_x = fold_x;
  offer_product(search, plan, sizes, work);
}

void offer_direct_points(Search& search) {
  constexpr double kSetupInstructions = 150;
  constexpr double kTapInstructions = 20;
  constexpr double kBlockCycles = 500;  // of one thread, for the loads that it has in flight
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  if (!search.offsets_fit_32_bits() ||
      (problem.transposed() && larger(geometry.y.stride, geometry.x.stride) > 1))
    return;
  const auto blocks = [&](const Axis& axis, int taps) {
    return ceil_div(smaller(axis.kernel, ceil_div(problem.source_size(axis), axis.dilation)), taps);
  };
  const double all_blocks =
      product(problem.sources(), blocks(geometry.y, kPointRows), blocks(geometry.x, kPointColumns));
  const double results = product(geometry.batch, geometry.groups, problem.targets(),
                                 problem.target_size(geometry.y), problem.target_size(geometry.x));
  Plan plan{Algorithm::kDirect, Variant::kPoints};
  plan.launches = 1;
  plan.seconds =
      kShortLaunchSeconds +
      overlapped(all_blocks * kBlockCycles * kCycleSeconds,
                 issue_seconds(search.device, results * (kSetupInstructions +
                                                         all_blocks * kPointRows * kPointColumns *
                                                             kTapInstructions)));
  search.offer(plan);
}

void offer_direct_stencil(Search& search) {
  constexpr double kIssueEfficiency = 0.85;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const Axis& y = geometry.y;
  const Axis& x = geometry.x;
  if (!is_among(StencilSides{}, x.kernel) || y.kernel != x.kernel || problem.sources() > 1 ||
      problem.dtype == DType::kFloat64 || y.stride * x.stride * y.dilation * x.dilation > 1 ||
      !search.offsets_fit_32_bits())
    return;
  const auto side = static_cast<int>(x.kernel);
  // Single columns of a planar image lie several cache lines apart.
  const double column_instructions = has_column_groups(problem)         ? 1.5
                                     : problem.source().channels_last() ? 4
                                                                        : 14;
  const double row_instructions =
      kStencilColumns * side * side + (2 * kStencilColumns + side) * column_instructions + 15;
  const double setup_instructions = 200 + 4 * side * side;
  const int64_t height = problem.target_size(y);
  const double columns = product(geometry.batch, geometry.groups, problem.targets(),
                                 ceil_div(problem.target_size(x), kStencilColumns));
  Plan plan{Algorithm::kDirect, Variant::kStencil};
  plan.launches = 1;
  for (int64_t strips = 1; strips <= height; strips += 1 + strips / 3) {
    plan.band.rows = ceil_div(height, strips);
    const double rows = product(plan.band.rows + side - 1);
    plan.seconds =
        kShortLaunchSeconds +
        overlapped(
            workgroup_seconds(search.device,
                              product(columns, ceil_div(height, plan.band.rows)) / kStencilThreads,
                              stencil_workgroups(side),
                              (rows * row_instructions + setup_instructions) * kStencilThreads /
                                  (kLanesPerCycle * kIssueEfficiency),
                              (rows / 2 + 2) * kMemoryLatencyCycles),
            memory_seconds(search.device, search.tensor_bytes()));
    search.offer(plan);
  }
}

}  // namespace

void offer_gpu_direct(Search& search) {
  if (!search.wants(Algorithm::kDirect)) return;
  const Problem& problem = search.problem;
  if (problem.result == Role::kWeight) return offer_direct_weight_gradient(search);
  offer_direct_points(search);
  offer_direct_stencil(search);
  constexpr double kInstructionsPerResult = 16;
  constexpr double kCyclesPerDependentLoad = 60;
  const Geometry& geometry = problem.geometry;
  const auto taps = [&](const Axis& axis) {
    return smaller(phases_of(axis, problem.transposed()).most_taps(), problem.source_size(axis));
  };
  const double terms = product(problem.sources(), taps(geometry.y), taps(geometry.x));
  // With channels in its lanes, each lane has a filter of its own, in another cache line.
  constexpr double kScatteredWeightsFactor = 2;
  const double wasted =
      problem.target().channels_last() && problem.sources() == 1 ? kScatteredWeightsFactor : 1;
  const double results = product(geometry.batch, geometry.groups, problem.targets(),
                                 round_up(problem.target_size(geometry.y), kDirectRows),
                                 problem.target_size(geometry.x));
  Plan plan;
  plan.launches = 1;
  // Its long set-up counts as a second launch.
  plan.seconds = 2 * kLaunchSeconds + terms * kCyclesPerDependentLoad * kCycleSeconds +
                 overlapped(issue_seconds(search.device,
                                          results * (terms * direct_instructions(problem) * wasted +
                                                     kInstructionsPerResult)),
                            memory_seconds(search.device, search.tensor_bytes()));
  search.offer(plan);
}

void offer_gpu_implicit_gemm(Search& search) {
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  if (!search.wants(Algorithm::kImplicitGemm) || problem.dtype == DType::kFloat64 ||
      !search.fits_32_bits())
    return;

  if (problem.result == Role::kWeight) return offer_gemm_weight_gradient(search);
  const bool can_fold_y = AxisClasses::can_fold(geometry.y, problem.transposed());
  const bool can_fold_x = AxisClasses::can_fold(geometry.x, problem.transposed());
  const auto wants_folds = [&](int folds) {
    return search.options.folds < 0 || search.options.folds == folds;
  };
  if (wants_folds(0)) offer_gemm(search, false, false);
  if (wants_folds(1) && can_fold_x) offer_gemm(search, false, true);
  if (wants_folds(2) && can_fold_y) offer_gemm(search, true, can_fold_x);
  if (search.options.folds < 0) offer_patch_product(search);
}

}  // namespace convkit
