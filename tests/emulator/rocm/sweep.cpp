// Plans and launches many problems for an AMD target, on a runtime that runs nothing. Prints a
// line for each kernel: its name, its launches, the most threads and the most LDS.
//
// Usage: PROGRAM TARGET
#include <cstdio>
#include <stdexcept>

#include "gpu/engine.h"
#include "launch_recorder.h"
#include "recipe.h"

namespace convkit::emulator {
namespace {

constexpr int kProblems = 40000;
// From an integrated GPU to the largest accelerator.
constexpr int kComputeUnits[] = {2, 48, 304};
// A plan with more would only repeat its shapes.
constexpr int64_t kMostLaunches = 2000;
// What a card's memory can hold.
constexpr int64_t kMostElements = int64_t{1} << 35;

// From 1 to some power of two up to 2^bits, so that each order of magnitude is as likely.
Interval up_to_bits(int bits, Random& random) { return {1, int64_t{1} << random.in({0, bits})}; }

AxisRanges axis_ranges(int input_bits, Random& random) {
  const Interval input = up_to_bits(input_bits, random);
  const Interval kernel = random.once_in(4) ? input : up_to_bits(5, random);
  const auto mostly_one = [&] {
    return random.once_in(3) ? up_to_bits(3, random) : Interval{1, 1};
  };
  return {input, kernel, mostly_one(), mostly_one()};
}

PlanOptions draw_options(Random& random) {
  static const std::vector<Traits> algorithms = algorithms_of(true);
  PlanOptions options;
  options.allow_matrix_cores = !random.once_in(4);
  if (random.once_in(4)) options.workspace_limit = int64_t{1} << random.in({10, 34});
  if (random.once_in(4)) return options;
  const Traits& traits = algorithms[random.in({0, static_cast<int64_t>(algorithms.size()) - 1})];
  options.forced = {traits.name, traits.variant};
  return options;
}

// Any of the plans that another cost table could pick.
std::optional<Plan> draw_plan(const ConvolutionCase& test, const DeviceLimits& device,
                              Random& random) {
  constexpr int kRankBits = 11;
  const auto rank = static_cast<int>(random.in(up_to_bits(kRankBits, random)));
  const std::vector<Plan> plans =
      best_plans(test.problem_without_data(), device, test.options, rank);
  return plans.empty() ? std::nullopt : std::optional(plans.back());
}

ConvolutionCase draw_problem(Random& random) {
  while (true) {
    Recipe recipe;
    recipe.result = kRoles[random.in({0, std::size(kRoles) - 1})];
    recipe.dtype = kDTypes[random.in({0, std::size(kDTypes) - 1})];
    recipe.batch = up_to_bits(8, random);
    recipe.groups = up_to_bits(8, random);
    if (random.once_in(3)) {
      recipe.sources = recipe.targets = {1, 1};
    } else {
      recipe.sources = up_to_bits(9, random);
      recipe.targets = up_to_bits(9, random);
    }
    const bool is_line = random.once_in(8);
    recipe.y = is_line ? AxisRanges{{1, 1}, {1, 1}} : axis_ranges(12, random);
    recipe.x = axis_ranges(is_line ? 22 : 12, random);
    if (!is_line && random.once_in(4)) recipe.z = axis_ranges(8, random);
    recipe.layouts = random.among({Layouts::kContiguous, Layouts::kChannelsLast, Layouts::kAny});
    recipe.options = draw_options(random);
    if (random.once_in(16))
      recipe.boundary = random.among({Boundary::kReflect, Boundary::kReplicate});
    const ConvolutionCase test = draw_case(recipe, random);
    int64_t elements = 0;
    for (const Role role : kRoles) elements += test.placement(role).elements;
    if (elements <= kMostElements) return test;
  }
}

void launch_plan(const ConvolutionCase& test, const Plan& plan, const DeviceLimits& device) {
  // Launchers compare addresses, so this one lies beyond the reach of every tensor.
  char* const workspace = reinterpret_cast<char*>(uintptr_t{1} << 60);
  const Problem problem = test.problem_without_data();
  if (plan.launches > kMostLaunches) return;
  try {
    const long before = total_launches();
    gpu::convolve(problem, plan, workspace, {nullptr, device});
    if (total_launches() - before != plan.launches)
      throw std::runtime_error("not as many launches as the plan says");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", error.what(), test.describe(plan).c_str());
    std::exit(EXIT_FAILURE);
  }
}

void sweep(const std::string& target) {
  Random random(target);
  for (int problem = 0; problem < kProblems;) {
    set_device({target, kComputeUnits[problem % std::size(kComputeUnits)]});
    DeviceLimits device = gpu::query_device(0);
    // AMD has none, but this is where their launches can be counted.
    device.early_launches = random.once_in(2);
    const ConvolutionCase test = draw_problem(random);
    if (const std::optional<Plan> plan = draw_plan(test, device, random)) {
      launch_plan(test, *plan, device);
      ++problem;
    }
  }
  gpu::repack({Repack::Kind::kRepack, kMostElements, {}, {}}, {nullptr, gpu::query_device(0)});
  for (const auto& [name, most] : requests()) {
    std::printf("%s %ld %u %zu\n", name.c_str(), most.launches, most.most_threads,
                most.most_shared_bytes);
  }
}

}  // namespace
}  // namespace convkit::emulator

int main(int count, char** arguments) {
  if (count != 2) {
    std::fprintf(stderr, "usage: %s TARGET\n", arguments[0]);
    return EXIT_FAILURE;
  }
  try {
    convkit::emulator::sweep(arguments[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return EXIT_FAILURE;
  }
}
