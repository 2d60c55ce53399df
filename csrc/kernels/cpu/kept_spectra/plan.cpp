#include "cpu/kept_spectra/plan.h"

#include "cpu/shared/line_costs.h"

namespace convkit::cpu {
namespace {

// For each complex vector, to gather it for its transform along the depth, or put it back.
constexpr double kGatherCycles = 6;
// A shorter column of a wound tile has too few loads in flight.
constexpr int kShortestWoundColumn = 32;

class KeptSearch {
 public:
  KeptSearch(const KeptShape& shape, const DeviceLimits& device, int64_t workspace_limit,
             bool serves_one_call)
      : shape_(shape),
        device_(device),
        costs_(CostTable::of_device(device.name)),
        lanes_(vector_bytes(device) / element_bytes(shape.real)),
        packing_(shape.is_complex ? 1 : 2),
        limit_(workspace_limit),
        serves_one_call_(serves_one_call) {}

  std::optional<KeptPlan> run() {
    if (KeptPlan::winds(shape_)) {
      for (const LineLength& column : line_lengths()) {
        const int length = column.length;
        if (length < kShortestWoundColumn || (length & (length - 1)) != 0) continue;
        for (const LineLength& row : lengths(line_lengths(), 2, packing_ * length))
          consider(line_lengths().front(), column, row);
      }
      return best_;
    }
    const int whole = shape_.axes[1].whole(shape_.boundary);
    const std::vector<LineLength> columns =
        lengths(column_lengths(lanes_, whole, packing_), 1, packing_);
    const std::vector<LineLength> rows = lengths(line_lengths(), 2, 1);
    for (const LineLength& depth : lengths(line_lengths(), 0, 1)) {
      for (const LineLength& column : columns) {
        for (const LineLength& row : rows) consider(depth, column, row);
      }
    }
    return best_;
  }

 private:
  std::vector<LineLength> lengths(const std::vector<LineLength>& among, int index,
                                  int samples_per_value) const {
    const KeptAxis& axis = shape_.axes.at(index);
    std::vector<LineLength> found =
        promising_lengths(among, {axis.taps, axis.results, axis.whole(shape_.boundary)},
                          samples_per_value, kFixedPasses);
    for (const LineLength& line : line_lengths()) {
      if (axis.may_wrap(shape_.boundary) && line.length * samples_per_value == axis.samples)
        found.push_back(line);
    }
    return found;
  }

  // Of a tile's positions along an axis, the mean count that hold samples, results or taps.
  struct Filled {
    double samples;
    double results;
    double taps;
  };

  Filled filled(const KeptPlan& plan, int index) const {
    const KeptAxis& axis = shape_.axes.at(index);
    const double positions = plan.cut(index).positions;
    const int loaded = shape_.boundary == Boundary::kZeros ? axis.samples : axis.extent();
    return {smaller(positions, loaded), product(axis.results) / product(plan.tiles(index)),
            product(axis.taps)};
  }

  void consider(const LineLength& depth, const LineLength& column, const LineLength& row) {
    KeptPlan plan{shape_, depth.length, column.length, row.length, device_.processors};
    const KeptLayout sizes(plan, vector_bytes(device_));
    const bool is_wound = KeptPlan::winds(shape_);
    const double blocks = ceil_div(column.length, lanes_);
    const double bins = product(sizes.bins);
    const double strip_cycles =
        line_cycles(costs_, column) + product(blocks, lanes_, costs_[kTransposeCycles]) +
        column.length * (2 * costs_[kPixelVectorCycles] + costs_[kStripRowCycles]);
    const double slice_bytes = product(sizes.spectrum_bytes) / depth.length;
    // One way through a tile.
    const auto way = [&](double Filled::* count) {
      const double columns = is_wound ? row.length : filled(plan, 2).*count;
      const double slice_cycles =
          std::ceil(columns / lanes_) * strip_cycles + blocks * line_cycles(costs_, row) +
          (is_wound ? bins * costs_[kSpectrumProductCycles] : 0) + costs_[kTileCycles] +
          kSweeps * slice_bytes * spilled_share(2 * slice_bytes) * costs_[kSpilledByteCycles];
      const double slices = filled(plan, 0).*count;
      if (!shape_.is_volume()) return slice_cycles;
      return slices * slice_cycles + bins * (line_cycles(costs_, depth) + slices * kGatherCycles);
    };
    const double tile_cycles = way(&Filled::samples) + way(&Filled::results) +
                               product(bins, depth.length, costs_[kSpectrumProductCycles]);
    const double kernel_cycles = way(&Filled::taps);
    for (const bool is_staged : {false, true}) {
      plan.is_staged = is_staged;
      offer(plan, tile_cycles, kernel_cycles);
    }
  }

  void offer(KeptPlan plan, double tile_cycles, double kernel_cycles) {
    const int64_t tiles = shape_.images * plan.image_tiles();
    if (!plan.is_staged) plan.threads = static_cast<int>(smaller(tiles, plan.threads));
    const KeptLayout layout(plan, vector_bytes(device_));
    if (layout.workspace_bytes + (serves_one_call_ ? layout.kept_bytes : 0) > limit_) return;
    const int64_t held = layout.kept_bytes + layout.workspace_bytes;
    const bool is_near = !plan.is_staged && 2 * layout.spectrum_bytes <= kCoreCacheBytes;
    const double traffic = is_near
                               ? 0
                               : product(kSweeps, layout.spectrum_bytes) /
                                     costs_[held <= kSharedCacheBytes ? kSharedCacheBytesPerCycle
                                                                      : kMemoryBytesPerCycle];
    const double shared = (tile_cycles + traffic) / plan.threads + kSweeps * costs_[kForkCycles];
    const double all = plan.is_staged
                           ? product(tiles, shared)
                           : product(ceil_div(tiles, plan.threads), tile_cycles + traffic);
    plan.seconds =
        (all + costs_[kForkCycles] + fresh_cycles(layout.workspace_bytes)) * costs_[kCycleSeconds];
    plan.kernel_seconds = ((kernel_cycles + traffic) / plan.threads +
                           kSweeps * costs_[kForkCycles] + fresh_cycles(layout.kept_bytes)) *
                          costs_[kCycleSeconds];
    const auto total = [&](const KeptPlan& of) {
      return of.seconds + (serves_one_call_ ? of.kernel_seconds : 0);
    };
    if (!best_ || total(plan) < total(*best_)) best_ = plan;
  }

  double fresh_cycles(int64_t bytes) const {
    return fresh_workspace_cycles(costs_, bytes) / device_.processors;
  }

  const KeptShape& shape_;
  const DeviceLimits& device_;
  const CostTable& costs_;
  int lanes_;
  int packing_;  // the samples of a column in one complex value
  int64_t limit_;
  bool serves_one_call_;
  std::optional<KeptPlan> best_;
};

}  // namespace

std::optional<KeptPlan> KeptPlan::of(const KeptShape& shape, const DeviceLimits& device,
                                     int64_t workspace_limit, bool serves_one_call) {
  if (!shape.can_be_mended() || shape.images > kMaxGridExtent) return std::nullopt;
  return KeptSearch(shape, device, workspace_limit, serves_one_call).run();
}

double seconds_by_layer(const KeptShape& shape, double plan_seconds, int passes,
                        const DeviceLimits& device) {
  constexpr double kPassSeconds = 5e-6;  // for PyTorch's operators, whatever their size
  const CostTable& costs = CostTable::of_device(device.name);
  const int64_t bytes = shape.images * shape.floats(&KeptAxis::samples) * element_bytes(shape.real);
  const double pass_cycles =
      product(2, bytes) / costs[kMemoryBytesPerCycle] + fresh_workspace_cycles(costs, bytes);
  return plan_seconds + (passes + shape.tap_passes()) * kPassSeconds +
         passes * pass_cycles / device.processors * costs[kCycleSeconds];
}

}  // namespace convkit::cpu
