#include "boundaries/algorithm.h"
#include "core/dense_strides.h"
#include "core/flatten.h"
#include "parts/algorithm.h"
#include "plan/copy_costs.h"

namespace convkit {
namespace {

constexpr const char* kFramed = "framed";
constexpr const char* kExtended = "extended";  // 1; or 2, with aligned rows

// `bytes` of the workspace are the wrapper's own. If they alone are too many, the plans only tell
// what more room would gain, and a search for the least room would be wasted on them.
std::vector<Plan> inner_plans(const Search& search, const Problem& inner, int64_t bytes) {
  PlanOptions options = search.options;
  const int64_t limit = options.workspace_limit;
  options.workspace_limit = bytes <= limit ? limit - bytes : larger(limit, kDefaultWorkspaceLimit);
  for (const char* name : {kFramed, kExtended}) options.forced.choices.erase(name);
  return best_plans(inner, search.device, options, search.count);
}

void offer_copy(Search& search, bool aligns_rows) {
  if (!search.allows(kExtended, aligns_rows ? 2 : 1)) return;
  const ExtendedInput extended(search.problem, aligns_rows, nullptr);
  const std::vector<MarginCopy> steps = extended.copy.steps(search.problem.boundary);
  double seconds = search.device.is_gpu
                       ? 0
                       : cpu::fresh_workspace_cycles(search.costs, extended.bytes) *
                             search.costs[cpu::kCycleSeconds];
  for (const MarginCopy& step : steps) seconds += seconds_to_copy(search, step);
  if (seconds >= search.bar()) return;
  for (const Plan& inner : inner_plans(search, extended.problem, extended.bytes)) {
    search.offer({inner.traits, Extension::Config{aligns_rows, inner}, seconds + inner.seconds,
                  inner.launches + static_cast<int64_t>(steps.size()),
                  extended.bytes + inner.workspace_bytes});
  }
}

// Halves what costs least to cut, until a part's copy is small enough or nothing is left to cut.
void offer_parts(Search& search) {
  // Each range of cells gets a plan of its own, and reads a kernel's reach beyond itself.
  constexpr int64_t kMostRanges = 64;
  constexpr int64_t kFewestReaches = 2;
  const Problem& problem = search.problem;
  const PartIndex whole = Parts::whole(problem);
  const bool may_sum = problem.result != Role::kWeight || InParts::can_sum(problem.dtype);
  const bool is_planar = !problem.input.channels_last() && !problem.output.channels_last();
  const int64_t fewest_cells =
      larger(ceil_div(whole.cells, kMostRanges), kFewestReaches * Parts::reach(problem));
  PartIndex size = whole;
  const auto copy_bytes = [&] {
    return ExtendedInput(Parts(problem, size).at({0, 0, 0}), false, nullptr).bytes;
  };
  // The copy gets up to three quarters of what the parts' sums leave of the workspace.
  const auto fits = [&] {
    const int64_t room = search.options.workspace_limit -
                         PartSums(problem, Parts(problem, size).are_summed(), nullptr).bytes();
    return copy_bytes() <= room - room / 4;
  };
  // A CPU is faster on one that its cache holds.
  while ((!fits() || (!search.device.is_gpu && copy_bytes() > cpu::kSharedCacheBytes)) &&
         Parts(problem, size).count() < InParts::kMostParts) {
    const bool cuts_cells =
        may_sum && Parts::can_cut_cells(problem) && size.cells >= 2 * fewest_cells;
    int64_t* const cut = may_sum && size.samples > 1                     ? &size.samples
                         : (is_planar || !cuts_cells) && size.groups > 1 ? &size.groups
                         : cuts_cells                                    ? &size.cells
                                                                         : nullptr;
    if (cut == nullptr) break;
    *cut = ceil_div(*cut, 2);
  }
  // A part that did not fit would be cut again.
  if (Parts(problem, size).count() > 1 && fits()) InParts::offer_size(search, size);
}

}  // namespace

Choices Framing::Config::choices() const { return Choices{{kFramed, 1}} | choices_of(inner); }

void Framing::offer(Search& search) {
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  if (problem.boundary == Boundary::kZeros || problem.result == Role::kWeight ||
      smaller(smaller(geometry.z.padding, geometry.y.padding), geometry.x.padding) < 0 ||
      !search.allows(kFramed, 1) || !search.allows(kExtended, 0))
    return;
  const Frame frame(problem);
  const double seconds = seconds_to_copy(search, frame);
  if (frame.results() == 0 || !frame.has_short_rows() || seconds >= search.bar()) return;
  for (const Plan& inner : inner_plans(search, under_zeros(problem), 0)) {
    search.offer({inner.traits, Config{inner}, seconds + inner.seconds, inner.launches + 1,
                  inner.workspace_bytes});
  }
}

ExtendedInput::ExtendedInput(const Problem& of, bool aligns_rows, char* workspace)
    : copy{of.input,
           {},
           of.dtype,
           of.transposed(),
           of.geometry.batch,
           of.geometry.groups * of.geometry.inputs,
           bounded(of, of.geometry.z),
           bounded(of, of.geometry.y),
           bounded(of, of.geometry.x)},
      problem(Framing::under_zeros(of)) {
  if (aligns_rows) copy.x.places = round_up(copy.x.places, packet_size(of.dtype));
  DenseStrides strides;
  const bool by_channels = copy.channels > 1 && of.input.channels_last();
  Strided& extended = copy.extended;
  extended.data = workspace;
  if (by_channels) extended.channel = strides.of(copy.channels);
  extended.column = strides.of_columns(copy.x.places);
  extended.row = strides.of(copy.y.places);
  extended.slice = strides.of(copy.z.places);
  if (!by_channels) extended.channel = strides.of(copy.channels);
  extended.outer = strides.of(copy.batch);
  bytes = round_up(strides.elements * element_bytes(of.dtype), kWorkspaceAlignment);

  problem.input = extended;
  const auto widen = [](Axis& axis, const BoundedAxis& margins) {
    axis.input = margins.places;
    axis.padding = 0;
  };
  widen(problem.geometry.z, copy.z);
  widen(problem.geometry.y, copy.y);
  widen(problem.geometry.x, copy.x);
  problem = flattened(problem);
}

Choices Extension::Config::choices() const {
  return Choices{{kExtended, aligns_rows ? 2 : 1}} | choices_of(inner);
}

void Extension::offer(Search& search) {
  const Problem& problem = search.problem;
  if (problem.boundary == Boundary::kZeros || !search.allows(kFramed, 0)) return;
  offer_copy(search, /*aligns_rows=*/false);
  const int width = bounded(problem, problem.geometry.x).places;
  if (search.device.is_gpu && !problem.input.channels_last() && width < kMaxGridExtent &&
      width % packet_size(problem.dtype) != 0)
    offer_copy(search, /*aligns_rows=*/true);
  if (search.options.forced.choices.empty()) offer_parts(search);
}

}  // namespace convkit
