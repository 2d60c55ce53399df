// A CPU's kept spectra against plain sums, on tiles of any size that holds the kernel.
#include "checks.h"
#include "cpu/engine.h"
#include "cpu_pool.h"
#include "kept_sums.h"

namespace convkit::emulator {
namespace {

struct Sides {
  const char* name;
  std::array<Interval, 3> samples;
  std::array<Interval, 3> taps;
  bool may_be_complex = true;
};

constexpr Interval kOne{1, 1};
constexpr Sides kSides[] = {
    {"line", {kOne, kOne, {50, 3000}}, {kOne, kOne, {2, 90}}},
    {"picture", {kOne, {5, 60}, {5, 70}}, {kOne, {1, 7}, {2, 7}}},
    {"wide_margins", {kOne, {1, 5}, {2, 20}}, {kOne, {4, 14}, {5, 50}}},
    {"volume", {{{2, 12}, {3, 12}, {5, 24}}}, {{{2, 4}, {1, 4}, {1, 4}}}, false}};

// One that the line transforms take.
int draw_length(Random& random, int64_t least) {
  constexpr int kLengths[] = {1, 2, 3, 5, 7, 8, 12, 16, 18, 20, 32, 35, 48, 64, 90};
  const int* const first = std::lower_bound(std::begin(kLengths), std::end(kLengths), least);
  return first[random.in({0, smaller<int64_t>(std::end(kLengths) - first - 1, 8)})];
}

cpu::KeptPlan draw_plan(const KeptShape& shape, Random& random) {
  const auto& [z, y, x] = shape.axes;
  const bool winds = cpu::KeptPlan::winds(shape);
  cpu::KeptPlan plan{shape, shape.is_volume() ? draw_length(random, z.taps) : 1,
                     draw_length(random, winds ? 2 : ceil_div(y.taps, shape.is_complex ? 1 : 2))};
  plan.width = draw_length(random, winds ? ceil_div(x.taps, plan.rows()) : x.taps);
  return plan;
}

void check_plan(cpu::KeptPlan plan, Values values, Random& random) {
  const KeptShape& shape = plan.shape;
  plan.threads = static_cast<int>(random.in({1, device_limits().processors}));
  plan.is_staged = random.once_in(2);
  const cpu::KeptLayout layout(plan, cpu::vector_bytes(device_limits()));
  const Tensor source(shape, &KeptAxis::samples, shape.images);
  const Tensor taps(shape, &KeptAxis::taps, 1);
  draw_operands(source, taps, values, random);
  const TapReading reading{random.once_in(2), random.once_in(2)};
  const Numbers expected = plain_sums(shape, taps.numbers(), reading, false, source.numbers());
  GuardedBuffer kept(layout.kept_bytes);
  GuardedBuffer workspace(layout.workspace_bytes);
  kept.fill(UINT8_MAX);
  // The second call finds the spectrum kept.
  for (const Schedule& schedule : kSchedules) {
    const Tensor target(shape, &KeptAxis::results, shape.images);
    workspace.fill(schedule.poison);
    cpu::filter_by_kept(plan,
                        {taps.data(), reading.flips, reading.conjugates, kept.data(),
                         &schedule == kSchedules, source.data(), target.data(), workspace.data()},
                        pool_in(schedule.order));
    compare(target.numbers(), expected, kTolerance);
  }
}

KeptShape draw_shape(const Sides& sides, Boundary boundary, bool is_complex, Random& random) {
  KeptShape shape{{}, boundary, is_complex, random.in({1, 2})};
  for (size_t i = 0; i < shape.axes.size(); ++i) {
    const int64_t samples = random.in(sides.samples.at(i));
    shape.axes.at(i) = axis_in_any_mode(random, samples, random.in(sides.taps.at(i)), false);
  }
  return shape;
}

}  // namespace

void add_kept_spectra_cases(std::vector<Case>& cases) {
  const auto add = [&](const std::string& name, Values values, const auto& plan_of) {
    cases.push_back({std::string(kKeptSpectra) + "/" + name, [=](Random& random) {
                       check_plan(plan_of(random), values, random);
                       return true;
                     }});
  };
  for (const Sides& sides : kSides) {
    for (int index = 0; index <= static_cast<int>(Boundary::kReplicate); ++index) {
      for (int parts = 1; parts <= (sides.may_be_complex ? 2 : 1); ++parts) {
        const auto boundary = static_cast<Boundary>(index);
        const std::string name = sides.name + ("/boundary_" + std::to_string(index)) +
                                 (parts == 1 ? "/real/" : "/complex/");
        const auto any_tile = [=](Random& random) {
          return draw_plan(draw_shape(sides, boundary, parts == 2, random), random);
        };
        add(name + "any_tile", Values::kZeroMean, any_tile);
        add(name + "chosen_tile", Values::kZeroMean, [=](Random& random) {
          return cpu::KeptPlan::of(draw_shape(sides, boundary, parts == 2, random), device_limits(),
                                   kDefaultWorkspaceLimit, false)
              .value();
        });
        for (const auto& [trouble, values] : kTroubles) {
          // Wide margins repeat a no-data value until its sums overflow.
          if (values != Values::kNoData || boundary <= Boundary::kCircular)
            add(name + trouble, values, any_tile);
        }
      }
    }
  }
  const auto add_periods = [&](const char* name, bool is_complex, std::array<int, 3> samples,
                               int height, int width) {
    add(std::string("whole_periods/") + name, Values::kZeroMean, [=](Random& random) {
      KeptShape shape{{}, Boundary::kCircular, is_complex, 2};
      for (size_t i = 0; i < samples.size(); ++i)
        shape.axes.at(i) = axis_in_any_mode(random, samples.at(i), smaller(samples.at(i), 5), true);
      return cpu::KeptPlan{shape, samples[0], height, width};
    });
  };
  add_periods("line", true, {1, 1, 32 * 20}, 32, 20);
  add_periods("real_line", false, {1, 1, 32 * 20}, 16, 20);
  add_periods("picture", true, {1, 18, 35}, 18, 35);
  add_periods("volume", false, {6, 16, 20}, 8, 20);
}

}  // namespace convkit::emulator
