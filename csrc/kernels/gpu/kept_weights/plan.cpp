#include "gpu/kept_weights/layout.h"
#include "gpu/shared/gemm_costs.h"

namespace convkit::gpu {
namespace {

const Cost kStartSeconds{"gpu.kept_weights.start_seconds", 3e-6};        // with the packing
const Cost kPanelStepCycles{"gpu.kept_weights.panel_step_cycles", 500};  // to fetch its weights
// For which a step keeps a processor busy; and further ones for planes of float32.
const Cost kStepCycles{"gpu.kept_weights.step_cycles", 300};
const Cost kFloatPlaneCycles{"gpu.kept_weights.float_plane_cycles", 100};
const Cost kRunCycles{"gpu.kept_weights.run_cycles", 0.1};  // to store one
// Where a plane's rows end within a sector, which several stores must then fill.
const Cost kRaggedRunCycles{"gpu.kept_weights.ragged_run_cycles", 0.6};
// In their place, for each result of a run that is not stored whole.
const Cost kElementCycles{"gpu.kept_weights.element_cycles", 1};
// For which a step waits for its pixels, if they are gathered one by one.
const Cost kGatherCycles{"gpu.kept_weights.gather_cycles", 6000};

double estimate(const Search& search, const PanelSizes& sizes, const KeptWeights::Config& config,
                int resident) {
  const CostTable& costs = search.costs;
  const DeviceLimits& device = search.device;
  const Problem& problem = search.problem;
  const bool is_whole = is_aligned(problem.without_data(), sizes);
  const int size = element_bytes(problem.dtype);
  const bool is_ragged = sizes.is_planar && problem.geometry.x.input * size % kSectorBytes != 0;
  const double store = is_whole ? costs[is_ragged ? kRaggedRunCycles : kRunCycles] /
                                      stored_run(sizes.is_planar, size)
                                : costs[kElementCycles];
  const bool has_float_planes = sizes.is_planar && problem.dtype == DType::kFloat32;
  const double busy =
      sizes.steps * (costs[kStepCycles] + (has_float_planes ? costs[kFloatPlaneCycles] : 0)) +
      product(kGemmRows, kPanelFeatures, store);
  // One stage is in use, and the next is awaited. With no more, nothing hides a load.
  const double ahead = device.async_copies ? larger(config.stages - 2.0, 0.5) : 0.5;
  const double wait = is_whole && (!sizes.is_planar || device.matrix_cores_depth_rows)
                          ? costs[kMemoryLatencyCycles] / ahead
                          : costs[kGatherCycles];
  const double tiles = ceil_div(sizes.tiles, config.splits);
  return costs[kLaunchSeconds] + costs[kStartSeconds] +
         sizes.steps * costs[kPanelStepCycles] * costs[kCycleSeconds] +
         overlapped(workgroup_seconds(search, product(sizes.panels, config.splits), resident,
                                      tiles * busy, tiles * sizes.steps * wait),
                    memory_seconds(search, search.tensor_bytes()));
}

template <class Algorithm>
void offer_ring(Search& search) {
  const DeviceLimits& device = search.device;
  const PanelSizes sizes(search.problem);
  const auto offer = [&](int stages) {
    const int bytes = sizes.shared_bytes(stages);
    if (bytes > device.shared_bytes || !search.allows("stages", stages)) return false;
    const int resident = resident_workgroups(
        device, kGemmThreads, kGemmThreads * gemm_workgroups(kPanelFeatures, true), bytes);
    const int64_t splits =
        search.forced("splits").value_or(device.processors * resident / sizes.panels);
    const KeptWeights::Config config{stages, static_cast<int>(clamped(splits, 1, sizes.tiles))};
    search.offer<Algorithm>(config, estimate(search, sizes, config, resident));
    return true;
  };
  apply_values(StageCounts{}, [&](auto... stages) { (offer(stages) || ...); });
}

// Whether a sample's pixels are evenly spaced; in channels_last, those of all samples.
bool has_even_pixels(const Problem& problem, bool is_planar) {
  const auto& [batch, groups, targets, sources, y, x, z] = problem.geometry;
  const Strided& source = problem.source();
  int64_t stride = source.column * x.output;
  const auto follows = [&](int64_t own, int64_t count) {
    return std::exchange(stride, stride * count) == own || count == 1;
  };
  return follows(source.row, y.output) && follows(source.slice, z.output) &&
         (is_planar ? source.column == 1 : source.channel == 1 && follows(source.outer, batch));
}

}  // namespace

bool KeptWeights::supports(const Search& search) {
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  if (!problem.transposed() || geometry.groups > 1 || problem.dtype == DType::kFloat64 ||
      !uses_matrix_cores(search, problem.dtype) || !search.offsets_fit_32_bits() ||
      problem.sources() * element_bytes(problem.dtype) * kPanelFeatures >
          search.device.shared_bytes)
    return false;
  for (const Axis& axis : {geometry.z, geometry.y, geometry.x}) {
    const bool abuts =
        axis.reach() == axis.kernel && (axis.stride == axis.kernel || axis.output == 1);
    if (!abuts || axis.padding != 0 || axis.input != axis.output * axis.kernel) return false;
  }
  const bool is_planar = !problem.target().channels_last();
  const int run = stored_run(is_planar, element_bytes(problem.dtype));
  const bool has_runs = is_planar ? problem.target().column == 1 && geometry.x.kernel % run == 0
                                  : problem.targets() % run == 0;
  return has_runs && has_even_pixels(problem, is_planar);
}

void KeptWeights::offer(Search& search) { offer_ring<KeptWeights>(search); }

void VolumeKeptWeights::offer(Search& search) { offer_ring<VolumeKeptWeights>(search); }

Needs KeptWeights::needs(const Problem& problem, const DeviceLimits& /*device*/,
                         const Config& /*config*/) {
  return {2, PanelSizes(problem).workspace_bytes()};
}

}  // namespace convkit::gpu
