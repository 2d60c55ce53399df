// Kept spectra against plain sums in float64: as a filter, as its adjoint, and as the solver's
// steps.
#include <algorithm>
#include <memory>

#include "checks.h"
#include "gpu/kept_spectra/engine.h"
#include "kept_sums.h"

namespace convkit::emulator {
namespace {

using namespace gpu;
struct Setting {
  KeptPlan plan;
  Tensor taps;
  GuardedBuffer kept;
  GuardedBuffer workspace;
  KeptKernel kernel;

  Setting(const KeptShape& shape, Random& random)
      : plan(plan_of(shape, random)),
        taps(shape, &KeptAxis::taps, 1),
        kept(plan.kept_bytes()),
        workspace(plan.workspace_bytes()),
        kernel{taps.data(), random.once_in(2), random.once_in(2), kept.data(), 0} {
    kept.fill(UINT8_MAX);
  }

  TapReading reading() const { return {kernel.flips, kernel.conjugates}; }

  static KeptPlan plan_of(const KeptShape& shape, Random& random) {
    KeptPlan plan = KeptPlan::of(shape, device_limits(), kDefaultWorkspaceLimit).value();
    plan.chunk = random.in({1, shape.images});
    return plan;
  }
};

void check_filter(const KeptShape& shape, bool is_adjoint, Values values, Random& random) {
  Setting setting(shape, random);
  setting.kernel.identity = random.in({0, 2});
  const Tensor source(shape, is_adjoint ? &KeptAxis::results : &KeptAxis::samples, shape.images);
  draw_operands(source, setting.taps, values, random);
  // The second call finds the spectrum as it is, and the third finds one tap changed.
  for (const int call : {0, 1, 2}) {
    const Schedule& schedule = kSchedules[call % 2];
    if (call == 2) setting.taps.data()[random.in({0, setting.taps.size() - 1})] /= 2;
    const Tensor target(shape, is_adjoint ? &KeptAxis::samples : &KeptAxis::results, shape.images);
    setting.workspace.fill(schedule.poison);
    set_schedule(schedule);
    filter_by_kept(setting.plan, setting.kernel, is_adjoint, source.data(), target.data(),
                   setting.workspace.data(), {nullptr, device_limits()});
    compare(
        target.numbers(),
        plain_sums(shape, setting.taps.numbers(), setting.reading(), is_adjoint, source.numbers()),
        kTolerance);
  }
}

void check_solver(const KeptShape& shape, Random& random) {
  constexpr int kSteps = 2;
  constexpr float kFloor = 1e-7F;
  Setting setting(shape, random);
  setting.taps.draw(random, 0);
  const auto image = [&](int64_t images) {
    return std::make_unique<Tensor>(shape, &KeptAxis::samples, images);
  };
  const auto observed = image(shape.images), start = image(shape.images),
             background = image(shape.images), estimate = image(shape.images);
  for (const Tensor* each : {observed.get(), start.get(), background.get()})
    each->draw(random, 0.1);
  const bool has_background = random.once_in(2);
  KeptPlan first_plan = setting.plan;
  if (random.once_in(2)) first_plan.shape.images = first_plan.chunk = 1;
  const auto known = image(first_plan.shape.images), coverage = image(first_plan.shape.images);
  known->draw(random, 0.1);
  const auto apply = [&](bool is_adjoint, const Numbers& source) {
    return plain_sums(shape, setting.taps.numbers(), setting.reading(), is_adjoint, source);
  };
  const Numbers covered = apply(true, known->numbers());
  // Some pixels keep their values.
  const auto least_coverage = static_cast<float>((covered[0] + covered[1]).real() / 2);
  Numbers expected = start->numbers();
  for (int step = 0; step < kSteps; ++step) {
    Numbers ratios = apply(false, expected);
    for (size_t i = 0; i < ratios.size(); ++i)
      ratios[i] = Number(observed->data()[i]) /
                  (ratios[i] + Number(has_background ? background->data()[i] : 0));
    const Numbers gains = apply(true, ratios);
    for (size_t i = 0; i < gains.size(); ++i) {
      const Number own = covered[i % covered.size()];
      if (own.real() >= least_coverage) expected[i] *= gains[i] / own;
    }
  }
  const std::vector<float> floors(shape.images, kFloor);
  const Queue queue{nullptr, device_limits()};
  for (const Schedule& schedule : kSchedules) {
    setting.workspace.fill(schedule.poison);
    set_schedule(schedule);
    start_solver(first_plan, setting.kernel, known->data(), coverage->data(),
                 setting.workspace.data(), queue);
    compare(coverage->numbers(), covered, kTolerance);
    run_solver(setting.plan, setting.kept.data(),
               {observed->data(), start->data(), estimate->data(), floors.data(), coverage->data(),
                first_plan.shape.images == 1, least_coverage,
                has_background ? background->data() : nullptr, kSteps},
               setting.workspace.data(), queue);
    compare(estimate->numbers(), expected, kSteps * kTolerance);
  }
}

// Margins are narrower than the image.
KeptAxis draw_axis(Random& random, Interval samples, bool keeps_size) {
  const int64_t count = random.in(samples);
  return axis_in_any_mode(random, count, random.in({2, smaller<int64_t>(count, 5)}), keeps_size);
}

struct Sides {
  const char* name;
  Interval z;
  Interval y;
  Interval x;
  bool is_complex;

  KeptShape draw(Boundary boundary, bool keeps_size, Random& random) const {
    return {{z.high == 1 ? KeptAxis() : draw_axis(random, z, keeps_size),
             draw_axis(random, y, keeps_size), draw_axis(random, x, keeps_size)},
            boundary,
            is_complex,
            random.in({1, 2})};
  }
};

}  // namespace

void add_kept_spectra_cases(std::vector<Case>& cases) {
  const auto add = [&](const std::string& name, const std::function<void(Random&)>& check) {
    cases.push_back({std::string(kKeptSpectra) + "/" + name, [check](Random& random) {
                       check(random);
                       return true;
                     }});
  };
  constexpr Sides kSides[] = {{"real", {1, 1}, {5, 40}, {5, 70}, false},
                              {"complex", {1, 1}, {5, 20}, {5, 40}, true},
                              {"volume", {3, 6}, {3, 9}, {5, 12}, false},
                              {"whole_periods", {1, 1}, {32, 32}, {16, 16}, true}};
  for (const Sides& sides : kSides) {
    for (int index = 0; index <= static_cast<int>(Boundary::kReplicate); ++index) {
      const auto boundary = static_cast<Boundary>(index);
      const std::string name = sides.name + ("/boundary_" + std::to_string(index) + "/");
      const auto filter = [=](bool is_adjoint, Values values) {
        return [=](Random& random) {
          check_filter(sides.draw(boundary, boundary == Boundary::kCircular && is_adjoint, random),
                       is_adjoint, values, random);
        };
      };
      add(name + "forward", filter(false, Values::kZeroMean));
      if (!sides.is_complex)
        add(name + "solver",
            [=](Random& random) { check_solver(sides.draw(boundary, true, random), random); });
      const bool has_adjoint = boundary <= Boundary::kCircular;
      if (has_adjoint) add(name + "adjoint", filter(true, Values::kZeroMean));
      for (const auto& [trouble, values] : kTroubles)
        add(name + trouble, filter(has_adjoint && Random(name + trouble).once_in(2), values));
    }
  }
  // Each outer radix, then two and three passes, along each axis.
  for (const int blocks : {2, 3, 4, 5, 6, 8, 10, 12, 16, 18, 20, 24, 25, 32, 125}) {
    add("blocks_" + std::to_string(blocks), [=](Random& random) {
      const KeptAxis whole{blocks * kLastRadix, 2, blocks * kLastRadix, 1};
      const KeptAxis few{2, 1, 2, 0};
      check_filter({{KeptAxis(), few, whole}, Boundary::kCircular, true, 1}, false,
                   Values::kZeroMean, random);
      if (blocks <= 32)
        check_filter({{KeptAxis(), whole, few}, Boundary::kCircular, false, 1}, true,
                     Values::kZeroMean, random);
    });
  }
}

}  // namespace convkit::emulator
