// Runs cases and reports each on standard output, in lines that tools/emulator.py reads.
//
// Usage: PROGRAM PATTERN FIRST STEP
// Of the cases whose names match PATTERN, it takes every STEP-th from number FIRST on.
#include <fnmatch.h>

#include <cstdio>
#include <stdexcept>

#include "backend.h"
#include "cases.h"
#include "checks.h"
#include "gpu/fused_tiles/algorithm.h"

namespace convkit::emulator {
namespace {

bool run_recipe(const NamedRecipe& named, Random& random) {
  const std::optional<PlannedCase> found = find_case(named.recipe, device_limits(), random);
  if (!found && named.need == Need::kRequired)
    throw std::runtime_error("the planner made no such plan");
  if (!found) return false;
  std::printf("about %s\n", found->test.describe(found->plan).c_str());
  check_convolution(found->test, found->plan, random);
  return true;
}

void add_repack_cases(std::vector<Case>& cases) {
  constexpr std::pair<const char*, Repack::Kind> kKinds[] = {{"repack", Repack::Kind::kRepack},
                                                             {"pack", Repack::Kind::kPack},
                                                             {"unpack", Repack::Kind::kUnpack}};
  constexpr std::array<int, 4> kOffsets[] = {{0, 0, 0, 0}, {1, 0, 0, 0}, {0, 3, 0, 0},
                                             {0, 0, 5, 0}, {0, 0, 0, 4}, {7, 2, 1, 6}};
  // Every bit pattern, and a tail.
  constexpr int64_t kLongest = (UINT16_MAX + 1) / 4 + 3;
  for (const auto& [name, kind] : kKinds) {
    for (const std::array<int, 4>& offsets : kOffsets) {
      std::string full_name = std::string(name) + "/offsets";
      for (const int offset : offsets) full_name += "_" + std::to_string(offset);
      cases.push_back({full_name, [kind = kind, offsets](Random& random) {
                         for (const int64_t quads : {int64_t{1}, random.in({2, 100}), kLongest}) {
                           check_repack(kind, quads, offsets, random);
                         }
                         return true;
                       }});
    }
  }
}

// A size between two that were compiled, on a plan that is otherwise sound.
void add_uncompiled_case(std::vector<Case>& cases) {
  cases.push_back({"uncompiled_constant", [](Random& random) {
                     constexpr int kNoKernelsSide = 22;
                     if (!device_limits().is_gpu) return false;
                     Recipe recipe;
                     recipe.sources = {1, 1};
                     recipe.options.forced = {kFusedTiles, kPlain};
                     PlannedCase found = find_case(recipe, device_limits(), random).value();
                     std::any_cast<gpu::FusedTiles::Config&>(found.plan.config).side =
                         kNoKernelsSide;
                     try {
                       convolve(found.test.problem_without_data(), found.plan, nullptr, {});
                     } catch (const std::logic_error&) {
                       return true;
                     }
                     throw std::runtime_error("a launcher took a side that has no kernel");
                   }});
}

void report(const Case& test, size_t number) {
  std::printf("case %zu %s\n", number, test.name.c_str());
  Random random(test.name);
  try {
    std::puts(test.run(random) ? "passed" : "skipped");
  } catch (const std::exception& error) {
    std::printf("failed %s\n", error.what());
  }
}

void run_cases(const char* pattern, size_t first, size_t step) {
  std::vector<Case> cases;
  for (const NamedRecipe& named : CaseList(device_limits()).cases) {
    cases.push_back({named.name, [named](Random& random) { return run_recipe(named, random); }});
  }
  add_repack_cases(cases);
  add_kept_spectra_cases(cases);
  add_channel_sum_cases(cases);
  add_one_pass_cases(cases);
  add_uncompiled_case(cases);
  std::vector<const Case*> chosen;
  for (const Case& test : cases) {
    if (fnmatch(pattern, test.name.c_str(), FNM_EXTMATCH) == 0) chosen.push_back(&test);
  }
  for (size_t number = first; number < chosen.size(); number += step) {
    report(*chosen[number], number);
  }
}

}  // namespace
}  // namespace convkit::emulator

int main(int count, char** arguments) {
  if (count != 4) {
    std::fprintf(stderr, "usage: %s PATTERN FIRST STEP\n", arguments[0]);
    return EXIT_FAILURE;
  }
  // A sanitizer ends the program without flushing.
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
  convkit::emulator::run_cases(arguments[1], std::stoul(arguments[2]), std::stoul(arguments[3]));
}
