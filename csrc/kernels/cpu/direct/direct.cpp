// The direct engine with pixels in the lanes. In a staged band every term of a sum lies at a fixed
// offset, so each stride phase is a matrix product with vectors along the pixels.
#include <vector>

#include "cpu/direct/staging.h"
#include "cpu/shared/long_sums.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

// A block of sums fills three quarters of the registers.
constexpr int kBlockTargets = 6;
constexpr int kBlockVectors = kRegisters / 8;

// A useful tap of one source channel.
struct Term {
  int64_t source;  // offset in the band
  int64_t weight;  // offset from the weights of one target
};

// The terms of all phases, phase after phase.
struct Terms {
  std::vector<int64_t> sources;
  std::vector<int64_t> weights;
  std::vector<int64_t> phase_starts{0};

  Terms(const Problem& problem, const BandLayout& layout) {
    const auto columns = layout.x.taps_by_phase();
    for (const auto& down : layout.y.taps_by_phase()) {
      for (const auto& across : columns) add_phase(problem, layout, down, across);
    }
  }

  int64_t count() const { return phase_starts.back(); }

 private:
  void add_phase(const Problem& problem, const BandLayout& layout, const std::vector<int64_t>& down,
                 const std::vector<int64_t>& across) {
    std::vector<Term> taps;
    for (const int64_t row : down) {
      for (const int64_t column : across) {
        const BandAxis::Tap y = layout.y.tap(row);
        const BandAxis::Tap x = layout.x.tap(column);
        taps.push_back({(y.copy * layout.x.copies + x.copy) * layout.copy_pitch +
                            y.shift * layout.row_pitch + x.shift,
                        (layout.y.taps.first + row) * problem.weight.row +
                            (layout.x.taps.first + column) * problem.weight.column});
      }
    }
    for (int64_t channel = 0; channel < layout.sources; ++channel) {
      for (const Term& tap : taps) {
        sources.push_back(channel * layout.channel_pitch + tap.source);
        weights.push_back(channel * problem.weight_source_stride() + tap.weight);
      }
    }
    phase_starts.push_back(static_cast<int64_t>(sources.size()));
  }
};

template <class Real>
class Engine {
 public:
  Engine(const Problem& problem, const Direct::Config& config, char* workspace, const Pool& pool)
      : problem_(problem),
        config_(config),
        layout_(problem, config.band, kSimdBytes),
        terms_(problem, layout_),
        workspace_(workspace),
        pool_(pool) {}

  void run() const {
    if (problem_.result == Role::kWeight) {
      std::fill_n(workspace_, config_.threads.columns * layout_.weight_bytes, 0);
      for_each_band([&](const BandTask& task, int64_t split, const Real* source, Real* target) {
        add_band(task, split, source, target);
      });
      for_each_weight([&](auto& weight, int64_t index) {
        Total sum{};
        for (int64_t split = 0; split < config_.threads.columns; ++split)
          sum.add(totals(split)[index].sum);
        narrow(sum.sum, weight);
      });
    } else {
      for_each_weight([&](const auto& weight, int64_t index) { weights()[index] = widen(weight); });
      for_each_band([&](const BandTask& task, int64_t /*split*/, const Real* source, Real* target) {
        convolve_band(task, source, target);
      });
    }
  }

 private:
  using Vector = Simd<Real>;
  static constexpr int64_t kWidth = kLanes<Real>;

  struct Total {
    Real sum;
    Real carry;

    CONVKIT_INLINE void add(Real part) { add_part(sum, &carry, part, false); }
  };

  // As [group][term][target].
  Real* weights() const { return reinterpret_cast<Real*>(workspace_); }
  Total* totals(int64_t split) const {
    return reinterpret_cast<Total*>(workspace_ + split * layout_.weight_bytes);
  }

  // Calls visit(element of the weight tensor, its index in weights()).
  template <class Visit>
  void for_each_weight(const Visit& visit) const {
    const int64_t rows = problem_.geometry.groups * terms_.count();
    const int64_t stride = problem_.weight_target_stride();
    pool_.run(config_.threads.count(), [&](int64_t thread) {
      const Range own = Range::part(rows, thread, config_.threads.count());
      with_element<Real>(problem_.dtype, [&](auto element) {
        for (int64_t row = own.first; row < own.stop; ++row) {
          int64_t group = row;
          const int64_t term = take_digit(group, terms_.count());
          auto* const first = static_cast<decltype(element)*>(problem_.weight.data) +
                              group * problem_.weight_group_stride() + terms_.weights[term];
          const int64_t index = group * layout_.weights_per_group + term * layout_.weight_pitch;
          for (int64_t target = 0; target < layout_.targets; ++target)
            visit(first[target * stride], index + target);
        }
      });
    });
  }

  template <class Body>
  void for_each_band(const Body& body) const {
    const Geometry& geometry = problem_.geometry;
    const auto run_share = [&](int64_t thread, Range groups, Range bands) {
      const int64_t split = thread % config_.threads.columns;
      char* const buffers = workspace_ + layout_.buffers_offset(problem_, config_.threads, thread);
      Real* const source = reinterpret_cast<Real*>(buffers + layout_.source_offset);
      Real* const target = reinterpret_cast<Real*>(buffers + layout_.target_offset);
      for (int64_t group = groups.first; group < groups.stop; ++group) {
        for (int64_t band = bands.first; band < bands.stop; ++band) {
          const BandTask task(layout_, geometry.batch, group, band);
          stage_source(problem_, layout_, task, source);
          body(task, split, source, target);
        }
      }
    };
    run_split(pool_, config_.threads, geometry.groups, layout_.bands(geometry.batch), run_share);
  }

  Sampling target_sampling(const BandAxis& axis, int64_t phase, int64_t first,
                           int64_t cells) const {
    const int64_t step = problem_.transposed() ? axis.phases.axis.stride : 1;
    return {phase + first * step, step, cells, problem_.target_size(axis.phases.axis)};
  }

  Planes<Real> target_planes(Real* buffer) const {
    return {problem_.target(), problem_.dtype, layout_.targets, buffer, layout_.target_pitch};
  }

  template <int kTargets, int kVectors>
  __attribute__((noinline)) void multiply_block(const Real* source, const Real* weight, Range terms,
                                                bool adds, Real* target) const {
    Vector sums[kTargets * kVectors];
    static_for<kTargets * kVectors>([&](int i) CONVKIT_FLATTENED { sums[i] = Vector{}; });
    const int64_t* const offsets = terms_.sources.data();
    const int64_t weight_pitch = layout_.weight_pitch;
    const int64_t target_pitch = layout_.target_pitch;
    for (int64_t term = terms.first; term < terms.stop; ++term) {
      Vector values[kVectors];
      static_for<kVectors>([&](int i) CONVKIT_FLATTENED {
        values[i] = load<Real>(source + offsets[term] + i * kWidth);
      });
      static_for<kTargets * kVectors>([&](int i) CONVKIT_FLATTENED {
        sums[i] += values[i % kVectors] * weight[term * weight_pitch + i / kVectors];
      });
    }
    static_for<kTargets * kVectors>([&](int i) CONVKIT_FLATTENED {
      Real* const total = target + i / kVectors * target_pitch + i % kVectors * kWidth;
      store(total, adds ? load<Real>(total) + sums[i] : sums[i]);
    });
  }

  void convolve_band(const BandTask& task, const Real* source, Real* target) const {
    const int64_t vectors = ceil_div(layout_.positions(task.size), kWidth);
    const Real* const weight = weights() + task.group * layout_.weights_per_group;
    const bool has_bias = problem_.bias != nullptr;
    for (size_t phase = 0; phase + 1 < terms_.phase_starts.size(); ++phase) {
      const Range all{terms_.phase_starts[phase], terms_.phase_starts[phase + 1]};
      for (int64_t channel = 0; has_bias && channel < layout_.targets; ++channel) {
        std::fill_n(
            target + channel * layout_.target_pitch, vectors * kWidth,
            bias_at<Real>(problem_.bias, problem_.dtype, task.group * layout_.targets + channel));
      }
      const int64_t size = layout_.targets * layout_.target_pitch;
      LongSums<Real> sums(target, target + size, size / kWidth);
      // A phase without terms still takes one turn, which writes its zeros.
      for (int64_t first = all.first; first == all.first || first < all.stop; first += kBandTerms) {
        sums.start_part();
        for (int64_t vector = 0; vector < vectors; vector += kBlockVectors) {
          for (int64_t channel = 0; channel < layout_.targets; channel += kBlockTargets) {
            with_count<kBlockTargets>(layout_.targets - channel, [&](auto targets) {
              with_count<kBlockVectors>(vectors - vector, [&](auto width) {
                multiply_block<decltype(targets)::value, decltype(width)::value>(
                    source + vector * kWidth, weight + channel,
                    {first, smaller(first + kBandTerms, all.stop)}, has_bias || first > all.first,
                    target + channel * layout_.target_pitch + vector * kWidth);
              });
            });
          }
        }
      }
      sums.finish();
      const int64_t across = layout_.x.phases.period;
      write_band(layout_, task, target_planes(target),
                 target_sampling(layout_.y, static_cast<int64_t>(phase) / across, task.first.rows,
                                 task.size.rows),
                 target_sampling(layout_.x, static_cast<int64_t>(phase) % across,
                                 task.first.columns, task.size.columns));
    }
  }

  template <int kTargets, int kTerms>
  __attribute__((noinline)) void correlate_block(const Real* source, int64_t term,
                                                 const Real* gradient, int64_t positions,
                                                 Total* total) const {
    Vector sums[kTargets * kTerms];
    static_for<kTargets * kTerms>([&](int i) CONVKIT_FLATTENED { sums[i] = Vector{}; });
    const Real* rows[kTerms];
    static_for<kTerms>([&](int i)
                           CONVKIT_FLATTENED { rows[i] = source + terms_.sources[term + i]; });
    const int64_t target_pitch = layout_.target_pitch;
    for (int64_t position = 0; position < positions; position += kWidth) {
      Vector values[kTerms];
      static_for<kTerms>([&](int i)
                             CONVKIT_FLATTENED { values[i] = load<Real>(rows[i] + position); });
      static_for<kTargets>([&](int target) CONVKIT_FLATTENED {
        const Vector factors = in_register(load<Real>(gradient + target * target_pitch + position));
        static_for<kTerms>(
            [&](int i) CONVKIT_FLATTENED { sums[target * kTerms + i] += values[i] * factors; });
      });
    }
    static_for<kTargets * kTerms>([&](int i) CONVKIT_FLATTENED {
      total[(term + i % kTerms) * layout_.weight_pitch + i / kTerms].add(
          sum_of_lanes<Real>(sums[i]));
    });
  }

  void add_band(const BandTask& task, int64_t split, const Real* source, Real* gradient) const {
    std::fill_n(gradient, layout_.targets * layout_.target_pitch, Real{0});
    read_band(layout_, task, target_planes(gradient),
              target_sampling(layout_.y, 0, task.first.rows, task.size.rows),
              target_sampling(layout_.x, 0, task.first.columns, task.size.columns));
    Total* const total = totals(split) + task.group * layout_.weights_per_group;
    const int64_t positions = layout_.positions(task.size);
    constexpr int64_t kPositionsAtOnce = kLongestPlainSum * kWidth;
    for (int64_t first = 0; first < positions; first += kPositionsAtOnce) {
      for (int64_t channel = 0; channel < layout_.targets; channel += kBlockTargets) {
        for (int64_t term = 0; term < terms_.count(); term += kBlockVectors) {
          with_count<kBlockTargets>(layout_.targets - channel, [&](auto targets) {
            with_count<kBlockVectors>(terms_.count() - term, [&](auto count) {
              correlate_block<decltype(targets)::value, decltype(count)::value>(
                  source + first, term, gradient + channel * layout_.target_pitch + first,
                  smaller(kPositionsAtOnce, positions - first), total + channel);
            });
          });
        }
      }
    }
  }

  const Problem& problem_;
  const Direct::Config& config_;
  BandLayout layout_;
  Terms terms_;
  char* workspace_;
  const Pool& pool_;
};

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void Direct::run<Isa::CONVKIT_ISA>(const Problem& problem, const Config& config, char* workspace,
                                   const Pool& pool) {
  using namespace CONVKIT_ISA;
  with_arithmetic(problem.dtype, [&](auto real) {
    Engine<decltype(real)>(problem, config, workspace, pool).run();
  });
}

}  // namespace convkit::cpu
