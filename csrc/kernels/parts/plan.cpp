#include "parts/algorithm.h"
#include "plan/copy_costs.h"

namespace convkit {
namespace {

constexpr const char* kSamples = "part_samples";
constexpr const char* kGroups = "part_groups";
constexpr const char* kCells = "part_cells";

// Halves what costs least to cut, until a part is in reach. Nothing if none is.
std::optional<PartIndex> size_in_reach(const Search& search) {
  const Problem& problem = search.problem;
  const bool is_planar = !problem.input.channels_last() && !problem.output.channels_last();
  PartIndex size = Parts::whole(problem);
  const int64_t all_cells = size.cells;
  while (true) {
    int64_t& cut = size.samples > 1               ? size.samples
                   : is_planar && size.groups > 1 ? size.groups
                                                  : size.cells;
    if (cut == 1 || (&cut == &size.cells && !Parts::can_cut_cells(problem))) return std::nullopt;
    cut = ceil_div(cut, 2);
    const Parts parts(problem, size);
    if (parts.count() > InParts::kMostParts) return std::nullopt;
    // The first range lacks a margin.
    const Problem part = parts.at({0, 0, 2 * size.cells < all_cells ? size.cells : 0});
    if (InParts::is_in_reach(Search(part, search.device, search.options, 1))) return size;
  }
}

std::optional<PartIndex> forced_size(const Search& search) {
  const PartIndex whole = Parts::whole(search.problem);
  const auto part = [&](const char* name, int64_t all) {
    return clamped(search.forced(name).value_or(all), 1, all);
  };
  const PartIndex size{part(kSamples, whole.samples), part(kGroups, whole.groups),
                       part(kCells, whole.cells)};
  if (size.cells < whole.cells && !Parts::can_cut_cells(search.problem)) return std::nullopt;
  return size;
}

// `leader` is the plan of the first part.
Plan plan_of_all(const Search& search, const PartIndex& size, const Plan& leader,
                 const PlanOptions& options) {
  const Parts parts(search.problem, size);
  const PartSums sums(search.problem, parts.are_summed(), nullptr);
  InParts::Config config{size, {{parts.at({0, 0, 0}).geometry, leader}}};
  Plan total{leader.traits, {}, 0, 0, 0};
  const auto add_part = [&](const Problem& part) {
    if (config.plan_for(part.geometry) == nullptr)
      config.inner.emplace_back(part.geometry, plan_like(leader, part, search.device, options));
    const Plan& plan = *config.plan_for(part.geometry);
    total.seconds += plan.seconds;
    total.launches += plan.launches;
    total.workspace_bytes = larger(total.workspace_bytes, sums.bytes() + plan.workspace_bytes);
  };
  const auto add_sum = [&] {
    if (!parts.are_summed()) return;
    total.seconds += seconds_to_copy(search, sums.addition(/*is_first=*/false));
    ++total.launches;
  };
  parts.for_each(add_part, add_sum);
  add_sum();
  total.config = std::move(config);
  return total;
}

}  // namespace

void InParts::offer_size(Search& search, const PartIndex& size) {
  const Parts parts(search.problem, size);
  if (parts.are_summed() && !can_sum(search.problem.dtype)) return;
  const int64_t sum_bytes = PartSums(search.problem, parts.are_summed(), nullptr).bytes();
  const int64_t room = larger(search.options.workspace_limit - sum_bytes, 0);
  PlanOptions options = search.options;
  options.workspace_limit = room;
  options.settles = true;
  for (const char* name : {kSamples, kGroups, kCells}) options.forced.choices.erase(name);
  const Problem first = parts.at({0, 0, 0});
  for (const Plan& leader : best_plans(first, search.device, options, search.count))
    search.offer(plan_of_all(search, size, leader, options));
  if (search.options.settles) return;
  // This tells the search what more room would gain.
  options.workspace_limit = kAmpleWorkspaceLimit;
  for (const Plan& leader : best_plans(first, search.device, options, 1)) {
    if (leader.workspace_bytes > room) search.offer(plan_of_all(search, size, leader, options));
  }
}

const Plan* InParts::Config::plan_for(const Geometry& geometry) const {
  const auto found = std::find_if(inner.begin(), inner.end(),
                                  [&](const auto& entry) { return entry.first == geometry; });
  return found == inner.end() ? nullptr : &found->second;
}

Choices InParts::Config::choices() const {
  return Choices{{kSamples, size.samples}, {kGroups, size.groups}, {kCells, size.cells}} |
         choices_of(inner.front().second);
}

bool InParts::is_in_reach(const Search& search) {
  return search.tensor_bytes() < kMaxExtent && search.offsets_fit_32_bits();
}

void InParts::offer(Search& search) {
  std::optional<PartIndex> size;
  if (search.forced(kSamples) || search.forced(kGroups) || search.forced(kCells)) {
    size = forced_size(search);
  } else if (search.device.is_gpu && search.options.forced.algorithm.empty() &&
             search.options.forced.choices.empty() && search.problem.boundary == Boundary::kZeros &&
             !is_in_reach(search)) {
    size = size_in_reach(search);
  }
  if (size) offer_size(search, *size);
}

}  // namespace convkit
