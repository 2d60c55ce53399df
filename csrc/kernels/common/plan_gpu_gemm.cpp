// Candidates of the GPU's implicit matrix products.
#include "common/gpu_costs.h"
#include "common/patch_product.h"

namespace convkit {
namespace {

// Matrix cores add their products plainly. For 16-bit and TF32 operands, a sum of this many terms
// is still within the promised accuracy. A weight gradient's sums are cheap to split, so they keep
// further below it.
constexpr int64_t kLongestSum = 1 << 16;
constexpr int64_t kLongestGradientSum = 1 << 14;

// Cycles to gather one row of one step element by element, or by transposing packets.
double gather_cycles(DType dtype) {
  constexpr double kCyclesPerElement = 0.08;
  return kCyclesPerElement * kStepBytes / element_bytes(dtype);
}
constexpr double kTransposeCycles = 1.5;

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
      ceil_div(sizes.steps * kStepBytes / element_bytes(dtype), kLongestGradientSum);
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
         product(sizes.steps, kStepBytes / element_bytes(problem.dtype)) <= kLongestSum &&
         offsets_fit(problem, kGemmRows, product(sizes.y.cells, sizes.x.cells));
}

void offer_product(Search& search, Plan plan, const ImplicitProduct& sizes, const GemmWork& work) {
  constexpr int kPassesOverWeights = 3;  // read, packed, and read again
  plan.algorithm = Algorithm::kImplicitGemm;
  plan.launches = 2;
  plan.workspace_bytes = sizes.packed_bytes(search.problem.geometry.groups);
  for_each_gemm_shape(search, work, [&](const GemmShape& shape) {
    if (plan.variant == Variant::kPatches && shape.columns < work.columns) return;
    plan.gemm = shape;
    plan.seconds =
        2 * kLaunchSeconds +
        memory_seconds(search.device, product(kPassesOverWeights, plan.workspace_bytes)) +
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

}  // namespace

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
