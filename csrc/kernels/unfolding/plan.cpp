#include "parts/algorithm.h"
#include "plan/copy_costs.h"
#include "unfolding/algorithm.h"

namespace convkit {
namespace {

constexpr const char* kSlabSamples = "slab_samples";
constexpr const char* kSlabCells = "slab_cells";

// On a CPU, for a byte of a slab's copies, times the share of them that the shared cache loses.
const Cost kFarSlabCycles{"cpu.unfolding.far_slab_cycles", 0.2};

// Slabs of one size under consideration.
class Candidate {
 public:
  Candidate(Search& search, const Slab& size)
      : search_(search), size_(size), slabs_(search.problem, size, nullptr), free_(search.options) {
    free_.workspace_limit = larger(free_.workspace_limit - slabs_.bytes(), 0);
    free_.forced = {};
  }

  void offer() {
    const SlabStep first = slabs_.step(0, 0, 0);
    PlanOptions options = free_;
    options.forced = search_.options.forced;
    options.forced.choices.erase(kSlabSamples);
    options.forced.choices.erase(kSlabCells);
    std::vector<Plan> leaders =
        best_plans(slabs_.image_problem(first), search_.device, options, search_.count);
    if (!leaders.empty() && options.forced.algorithm.empty() && options.forced.choices.empty())
      add_leader_for_other_taps(first, leaders);
    for (const Plan& plan : leaders) {
      config_ = {size_, {{first.shape, plan}}};
      total_ = {plan.traits, {}, 0, 0, 0};
      for (int64_t phase = 0; phase < slabs_.phases(); ++phase) add_phase(phase);
      if (!search_.device.is_gpu) total_.seconds += cpu_memory_seconds();
      total_.config = config_;
      search_.offer(total_);
    }
  }

 private:
  // All phases take the first one's algorithm, which may ill suit those with other taps.
  void add_leader_for_other_taps(const SlabStep& first, std::vector<Plan>& leaders) const {
    for (int64_t phase = 1; phase < slabs_.phases(); ++phase) {
      const SlabStep step = slabs_.step(phase, 0, 0);
      if (step.shape.taps == first.shape.taps || step.shape.cells == 0) continue;
      const auto leads = [&](const Plan& plan) {
        return std::any_of(leaders.begin(), leaders.end(),
                           [&](const Plan& leader) { return leader.traits == plan.traits; });
      };
      const Plan best = make_plan(slabs_.image_problem(step), search_.device, free_);
      if (leads(best)) return;
      Plan alike = plan_like(best, slabs_.image_problem(first), search_.device, free_);
      if (!leads(alike)) leaders.push_back(std::move(alike));
      return;
    }
  }

  // Calls visit(first, count) for the whole parts of `total`, and for the rest.
  template <class Visit>
  static void for_parts(int64_t total, int64_t part, const Visit& visit) {
    if (total >= part) visit(0, total / part);
    if (total % part != 0) visit(total - total % part, 1);
  }

  // What the copies and the inner plans lose when a slab is large.
  double cpu_memory_seconds() const {
    const CostTable& costs = search_.costs;
    const double bytes = product(slabs_.bytes());
    const double steps = product(slabs_.phases(), search_.problem.geometry.batch, slabs_.cells(0)) /
                         product(size_.samples, size_.cells);
    return (steps * bytes * cpu::far_share(bytes) * costs[kFarSlabCycles] /
                search_.device.processors +
            cpu::fresh_workspace_cycles(costs, slabs_.bytes())) *
           costs[cpu::kCycleSeconds];
  }

  void add_phase(int64_t phase) {
    add_copies(1, slabs_.copy_of_taps(phase));
    for_parts(search_.problem.geometry.batch, size_.samples, [&](int64_t sample, int64_t samples) {
      for_parts(slabs_.cells(phase), size_.cells, [&](int64_t cell, int64_t cells) {
        add_steps(samples * cells, slabs_.step(phase, sample, cell));
      });
    });
  }

  void add_copies(int64_t count, const std::optional<BoxCopy>& copy) {
    if (!copy) return;
    total_.launches += count;
    total_.seconds += product(count, seconds_to_copy(search_, *copy));
  }

  void add_steps(int64_t count, const SlabStep& step) {
    add_copies(count, slabs_.copy_of_source(step));
    add_copies(count, slabs_.copy_of_target(step));
    add_copies(count, slabs_.sum_of_parts(step));
    if (config_.plan_for(step.shape) == nullptr)
      config_.inner.emplace_back(
          step.shape, plan_like(total_, slabs_.image_problem(step), search_.device, free_));
    const Plan& plan = *config_.plan_for(step.shape);
    total_.launches += count * plan.launches;
    total_.seconds += product(count, plan.seconds);
    total_.workspace_bytes = larger(total_.workspace_bytes, slabs_.bytes() + plan.workspace_bytes);
  }

  Search& search_;
  Slab size_;
  Slabs slabs_;
  PlanOptions free_;
  Unfolding::Config config_{};
  Plan total_{};
};

// The largest even slab up to `most` whose copies fit `budget`; else a single slice.
Slab slab_within(const Problem& problem, const Slab& most, int64_t budget) {
  const Geometry& geometry = problem.geometry;
  // The bytes of a whole volume's copy could overflow.
  constexpr double kMostElements = 0x1p56;
  const double per_cell = product(geometry.z.kernel, geometry.groups, problem.sources(),
                                  problem.source_size(geometry.y), problem.source_size(geometry.x));
  Slab slab = most;
  for (int64_t parts = 2; slab.samples * slab.cells > 1; parts += 1 + parts / 4) {
    if (product(slab.samples, slab.cells, per_cell) < kMostElements &&
        Slabs(problem, slab, nullptr).bytes() <= budget)
      break;
    slab = parts <= most.samples ? Slab{ceil_div(most.samples, parts), most.cells}
                                 : Slab{1, ceil_div(most.cells, ceil_div(parts, most.samples))};
  }
  return slab;
}

// Images are volumes of one slice. So where a large batch's weight gradient cannot be summed from
// parts in its own dtype, slabs of float32 copies take their place.
void offer_parts_of_batch(Search& search, int64_t budget) {
  constexpr double kSlabBytes = 1 << 30;
  const int64_t batch = search.problem.geometry.batch;
  const double bytes = search.tensor_bytes();
  if (!search.device.is_gpu || search.problem.result != Role::kWeight ||
      InParts::can_sum(search.problem.dtype) || bytes <= kSlabBytes ||
      InParts::is_in_reach(search) || batch == 1 || !search.options.forced.algorithm.empty())
    return;
  const auto samples = static_cast<int64_t>(product(batch) * kSlabBytes / bytes);
  Candidate(search, slab_within(search.problem, {even_piece(batch, larger(samples, 1)), 1}, budget))
      .offer();
}

}  // namespace

const Plan* Unfolding::Config::plan_for(const SlabShape& shape) const {
  const auto found = std::find_if(inner.begin(), inner.end(),
                                  [&](const auto& entry) { return entry.first == shape; });
  return found == inner.end() ? nullptr : &found->second;
}

Choices Unfolding::Config::choices() const {
  // These come first, as the images of a huge volume may be cut into slabs of their own.
  return Choices{{kSlabSamples, slab.samples}, {kSlabCells, slab.cells}} |
         choices_of(inner.front().second);
}

void Unfolding::offer(Search& search) {
  const Problem& problem = search.problem;
  if (problem.boundary != Boundary::kZeros) return;
  const bool is_volume = problem.geometry.is_volume();
  const int64_t batch = problem.geometry.batch;
  const int64_t cells = phases_of(problem.geometry.z, problem.transposed()).cells;
  if (const std::optional<int64_t> forced = search.forced(kSlabCells)) {
    if (!is_volume && *forced == 0) return;
    const int64_t samples = *forced < cells ? 1 : search.forced(kSlabSamples).value_or(1);
    Candidate(search, {clamped(samples, 1, batch), clamped(*forced, 1, cells)}).offer();
    return;
  }
  // The copies get up to three quarters of the workspace. A CPU is faster on those that its cache
  // holds and its allocator keeps.
  const int64_t most = search.options.workspace_limit - search.options.workspace_limit / 4;
  if (!is_volume) return offer_parts_of_batch(search, most);
  std::vector<int64_t> budgets{most};
  if (!search.device.is_gpu) {
    budgets.push_back(smaller(most, cpu::kSharedCacheBytes));
    budgets.push_back(smaller(most, static_cast<int64_t>(cpu::kKeptWorkspaceBytes) / 2));
  }
  std::vector<SlabShape> tried;
  for (const int64_t budget : budgets) {
    // A single sample's target needs no copy.
    for (const int64_t samples : {batch, int64_t{1}}) {
      const SlabShape slab{slab_within(problem, {samples, cells}, budget), 0};
      if (std::find(tried.begin(), tried.end(), slab) != tried.end()) continue;
      tried.push_back(slab);
      Candidate(search, slab).offer();
    }
  }
}

}  // namespace convkit
