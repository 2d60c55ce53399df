// The direct engine with channels in the lanes, for layers that have many. All three roles are the
// same product: a few rows of the staged source, read at listed offsets, times a panel. For an
// output the rows are pixels and the panel is weights; for a weight gradient the rows are terms and
// the panel is the output's gradient.
#include <vector>

#include <algorithm>

#include "cpu/channel_direct/algorithm.h"
#include "cpu/shared/channel_lanes.h"
#include "cpu/shared/long_sums.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

constexpr int kBlockRows = 6;

// Offsets into the staged source, in values, and where the results go, in vectors.
struct Rows {
  std::vector<int> sources;
  std::vector<int> results;
};

template <class Real>
struct Product {
  using Vector = Simd<Real>;

  const Real* source;
  const int* offsets;
  int64_t depth;
  const Vector* panel;
  Vector* results;
  const Vector* start;  // of every row's sums; if null, they add to the results

  // In a depthwise layer each lane has a source of its own.
  template <int kVectors, bool kIsDepthwise>
  __attribute__((noinline)) void run(const Rows& rows) const {
    const auto count = static_cast<int>(rows.sources.size());
    for (int first = 0; first < count; first += kBlockRows) {
      // A last, short block repeats its last row.
      const int valid = smaller(kBlockRows, count - first);
      const Real* lines[kBlockRows];
      static_for<kBlockRows>([&](int i) CONVKIT_FLATTENED {
        lines[i] = source + rows.sources[first + smaller(i, valid - 1)];
      });
      int64_t term = 0;
      do {
        const bool is_first = term == 0 && start != nullptr;
        Vector sums[kBlockRows * kVectors];
        static_for<kBlockRows * kVectors>([&](int i) CONVKIT_FLATTENED { sums[i] = Vector{}; });
        for (const int64_t stop = smaller(depth, term + kLongestPlainSum); term < stop; ++term) {
          const int64_t offset = offsets[term];
          static_for<kBlockRows * kVectors>([&](int i) CONVKIT_FLATTENED {
            const Real* const value = lines[i / kVectors] + offset;
            if constexpr (kIsDepthwise) {
              sums[i] += load<Real>(value) * panel[term];
            } else {
              sums[i] += *value * panel[term * kVectors + i % kVectors];
            }
          });
        }
        static_for<kBlockRows>([&](int row) CONVKIT_FLATTENED {
          if (row >= valid) return;
          Vector* const result = results + rows.results[first + row];
          const Vector* const earlier = is_first ? start : result;
          static_for<kVectors>(
              [&](int i) CONVKIT_FLATTENED { result[i] = earlier[i] + sums[row * kVectors + i]; });
        });
      } while (term < depth);
    }
  }
};

template <class Real>
class Engine {
 public:
  Engine(const Problem& problem, const ChannelDirect::Config& config, char* workspace,
         const Pool& pool)
      : problem_(problem),
        config_(config),
        layout_(problem, config.band, kSimdBytes),
        shared_(reinterpret_cast<Vector*>(workspace)),
        pool_(pool) {
    list_terms();
  }

  void run() const {
    if (problem_.result != Role::kWeight) {
      move_weights<true>();
      return in_threads([&](const Share& share) { convolve(share); });
    }
    in_threads([&](const Share& share) { correlate(share); });
    move_weights<false>();
  }

 private:
  using Vector = Simd<Real>;
  static constexpr int kWidth = kLanes<Real>;
  static constexpr int kPanelVectors = panel_vectors(kSimdBytes);

  // One thread's work: panels, counted over all units, and bands.
  struct Share {
    Range panels;
    Range bands;
    int64_t split;
    Vector* source;
    Vector* panel;
  };

  struct Panel {
    int64_t unit;
    int64_t first;  // vector of the unit's targets
    int64_t width;
    int64_t weights;  // offset of its packed weights, which lie term after term
  };

  Panel panel_at(int64_t index) const {
    const int64_t first = take_digit(index, layout_.panels) * layout_.panel_width;
    return {index, first, smaller(layout_.panel_width, layout_.target_vectors - first),
            index * layout_.unit_weights + first * layout_.terms};
  }

  // Terms go phase by phase, then tap by tap, then over the source channels. Taps that reach no
  // target come last.
  void list_terms() {
    const int64_t row_taps = layout_.x.taps.count;
    first_terms_.assign(layout_.y.taps.count * row_taps, -1);
    const auto add_tap = [&](int64_t row, int64_t column) {
      first_terms_[row * row_taps + column] = static_cast<int>(offsets_.size());
      const int64_t pixel = (layout_.y.source_of(row) - layout_.down.lowest) * layout_.across.size +
                            layout_.x.source_of(column) - layout_.across.lowest;
      for (int64_t channel = 0; channel < problem_.sources(); ++channel)
        offsets_.push_back(static_cast<int>(pixel * layout_.pixel_pitch * kWidth + channel));
    };
    const auto columns = layout_.x.taps_by_phase();
    for (const auto& down : layout_.y.taps_by_phase()) {
      for (const auto& across : columns) {
        for (const int64_t row : down) {
          for (const int64_t column : across) add_tap(row, column);
        }
        phase_starts_.push_back(static_cast<int64_t>(offsets_.size()));
      }
    }
    for (int64_t tap = 0; tap < static_cast<int64_t>(first_terms_.size()); ++tap) {
      if (first_terms_[tap] < 0) add_tap(tap / row_taps, tap % row_taps);
    }
  }

  // The channels in `count` vectors of a unit, of which each group has `channels`.
  Range channels_of(int64_t unit, int64_t vector, int64_t channels, int64_t count = 1) const {
    if (layout_.is_depthwise)
      return {unit * kWidth, smaller((unit + 1) * kWidth, problem_.geometry.groups)};
    return {unit * channels + vector * kWidth,
            unit * channels + smaller((vector + count) * kWidth, channels)};
  }

  // Packs the weights, or adds up the splits of their gradient and writes it.
  template <bool kReads>
  void move_weights() const {
    const int64_t sources = problem_.sources();
    const WeightShares shares(problem_, layout_, config_.threads.count());
    const auto move_share = [&](int64_t /*thread*/, Range panels, Range runs) {
      const Range own{runs.first * shares.run, smaller(runs.stop * shares.run, sources)};
      for (int64_t index = panels.first; index < panels.stop; ++index) {
        const Panel panel = panel_at(index);
        if (!kReads) add_splits(panel, own);
        // A few sources at a time, so that the panel's vectors share their cache lines.
        constexpr int64_t kSourcesAtOnce = 4 * kWidth;
        for (int64_t first = own.first; first < own.stop; first += kSourcesAtOnce) {
          for (int64_t vector = 0; vector < panel.width; ++vector)
            move_weights<kReads>(panel, vector, {first, smaller(first + kSourcesAtOnce, own.stop)});
        }
      }
    };
    run_split(pool_, shares.threads, shares.panels, shares.runs, move_share);
  }

  void add_splits(const Panel& panel, Range sources) const {
    const int64_t pitch = layout_.split_size(problem_, config_.threads.columns);
    for (int64_t split = 1; split < config_.threads.columns; ++split) {
      for (const int64_t first : first_terms_) {
        Vector* const sums = shared_ + panel.weights + first * panel.width;
        for (int64_t i = sources.first * panel.width; i < sources.stop * panel.width; ++i)
          sums[i] += sums[split * pitch + i];
      }
    }
  }

  template <bool kReads>
  void move_weights(const Panel& panel, int64_t vector, Range sources) const {
    const Strided& weight = problem_.weight;
    const Range targets = channels_of(0, panel.first + vector, problem_.targets());
    const Range groups =
        layout_.is_depthwise ? channels_of(panel.unit, 0, 1) : Range{panel.unit, panel.unit + 1};
    LaneWindow window{weight.data,
                      problem_.dtype,
                      groups.first * problem_.weight_group_stride() +
                          targets.first * problem_.weight_target_stride() +
                          sources.first * problem_.weight_source_stride() +
                          layout_.y.taps.first * weight.row + layout_.x.taps.first * weight.column,
                      {targets.stop - targets.first, problem_.weight_target_stride()},
                      {layout_.y.taps.count, weight.row},
                      {layout_.x.taps.count, weight.column}};
    if (layout_.is_depthwise) window.lanes = {groups.stop - groups.first, weight.outer};
    WeightPlaces places{shared_ + panel.weights + sources.first * panel.width + vector,
                        first_terms_.data(),
                        panel.width,
                        layout_.x.taps.count,
                        1,
                        0};
    if (problem_.weight_source_stride() != 1) {
      for (int64_t source = sources.first; source < sources.stop; ++source) {
        move_lanes<Real, kReads>(window, places);
        window.offset += problem_.weight_source_stride();
        places.corner += panel.width;
      }
      return;
    }
    // Channels-last weights are contiguous along their sources.
    window.rows = window.columns;
    window.columns = {sources.stop - sources.first, 1};
    places = {places.corner, places.terms, panel.width, 1, 0, 1};
    for (int64_t row = 0; row < layout_.y.taps.count; ++row) {
      move_lanes<Real, kReads>(window, places);
      window.offset += weight.row;
      places.terms += layout_.x.taps.count;
    }
  }

  // A window's columns run over taps or over sources.
  struct WeightPlaces {
    Vector* corner;
    const int* terms;
    int64_t width;
    int64_t taps_per_row;
    int64_t taps_per_column;
    int64_t sources_per_column;

    CONVKIT_INLINE WeightPlaces row(int64_t index) const {
      WeightPlaces moved = *this;
      moved.terms += index * taps_per_row;
      return moved;
    }

    CONVKIT_INLINE Vector& operator()(int64_t column) const {
      return corner[(terms[column * taps_per_column] + column * sources_per_column) * width];
    }
  };

  template <class Body>
  void in_threads(const Body& body) const {
    const auto run_share = [&](int64_t thread, Range panels, Range bands) {
      Vector* const source = shared_ + layout_.buffers_offset(problem_, config_.threads, thread);
      body(Share{panels, bands, thread % config_.threads.columns, source,
                 source + layout_.source_size});
    };
    run_split(pool_, config_.threads, layout_.units * layout_.panels,
              layout_.bands(problem_.geometry.batch), run_share);
  }

  // Calls body(panels) for the share's panels of each unit.
  template <class Body>
  void for_each_unit(const Share& share, const Body& body) const {
    for (int64_t first = share.panels.first; first < share.panels.stop;) {
      const int64_t stop = smaller(round_up(first + 1, layout_.panels), share.panels.stop);
      body(Range{first, stop});
      first = stop;
    }
  }

  BandTask stage_band(const Share& share, Range panels, int64_t band, Rows& cells) const {
    const BandTask task(layout_, problem_.geometry.batch, panels.first / layout_.panels, band);
    const int64_t height = layout_.down.size;
    const int64_t width = layout_.across.size;
    const int64_t pitch = layout_.pixel_pitch;
    const Sampling y(task.first.rows * layout_.y.phases.cell_step + layout_.down.lowest, 1, height,
                     problem_.source_size(problem_.geometry.y));
    const Sampling x(task.first.columns * layout_.x.phases.cell_step + layout_.across.lowest, 1,
                     width, problem_.source_size(problem_.geometry.x));
    const Strided& source = problem_.source();
    const Range channels = channels_of(task.group, 0, problem_.sources(), layout_.source_vectors);
    for (int64_t sample = 0; sample < task.size.samples; ++sample) {
      Vector* const pixels = share.source + sample * height * width * pitch;
      for (int64_t row = 0; row < height; ++row) {
        Vector* const line = pixels + row * width * pitch;
        const bool is_padding = row < y.first || row >= y.stop || x.stop <= x.first;
        std::fill_n(line, (is_padding ? width : x.first) * pitch, Vector{});
        if (!is_padding) std::fill(line + x.stop * pitch, line + width * pitch, Vector{});
      }
      move_channels<Real, true>(
          {source.data,
           problem_.dtype,
           (task.first.samples + sample) * source.outer + channels.first * source.channel +
               (y.origin + y.first) * source.row + (x.origin + x.first) * source.column,
           {channels.stop - channels.first, source.channel},
           {y.stop - y.first, source.row},
           {x.stop - x.first, source.column}},
          PixelGrid<Real>{pixels + (y.first * width + x.first) * pitch, width * pitch, pitch});
    }
    list_cells(task.size, layout_.panel_width, cells);
    return task;
  }

  // A panel holds the band's targets pixel by pixel, `width` vectors each.
  void list_cells(const Band& size, int64_t width, Rows& cells) const {
    const Phases& y = layout_.y.phases;
    const Phases& x = layout_.x.phases;
    cells.sources.resize(size.samples * size.rows * size.columns);
    cells.results.resize(cells.sources.size());
    int64_t cell = 0;
    for (int64_t line = 0; line < size.samples * size.rows; ++line) {
      const int64_t top = line / size.rows * layout_.down.size + line % size.rows * y.cell_step;
      for (int64_t column = 0; column < size.columns; ++column, ++cell) {
        cells.sources[cell] = static_cast<int>((top * layout_.across.size + column * x.cell_step) *
                                               layout_.pixel_pitch * kWidth);
        cells.results[cell] =
            static_cast<int>((line * y.period * size.columns + column) * x.period * width);
      }
    }
  }

  template <bool kReads>
  void move_targets(const BandTask& task, const Panel& panel, int64_t pitch, Vector* pixels) const {
    const Strided& target = problem_.target();
    const Phases& y = layout_.y.phases;
    const Phases& x = layout_.x.phases;
    const int64_t top = task.first.rows * y.period;
    const int64_t left = task.first.columns * x.period;
    const int64_t height = task.size.rows * y.period;
    const int64_t width = task.size.columns * x.period;
    const Range channels = channels_of(panel.unit, panel.first, problem_.targets(), panel.width);
    for (int64_t sample = 0; sample < task.size.samples; ++sample) {
      move_channels<Real, kReads>(
          {target.data,
           problem_.dtype,
           (task.first.samples + sample) * target.outer + channels.first * target.channel +
               top * target.row + left * target.column,
           {channels.stop - channels.first, target.channel},
           {smaller(height, problem_.target_size(y.axis) - top), target.row},
           {smaller(width, problem_.target_size(x.axis) - left), target.column}},
          PixelGrid<Real>{pixels + sample * height * width * pitch, width * pitch, pitch});
    }
  }

  void multiply(const Product<Real>& product, int64_t width, const Rows& rows) const {
    if (layout_.is_depthwise) return product.template run<1, true>(rows);
    with_count<kPanelVectors>(
        width, [&](auto vectors) { product.template run<decltype(vectors)::value, false>(rows); });
  }

  void convolve(const Share& share) const {
    Rows cells;
    for_each_unit(share, [&](Range panels) {
      for (int64_t band = share.bands.first; band < share.bands.stop; ++band) {
        const BandTask task = stage_band(share, panels, band, cells);
        for (int64_t index = panels.first; index < panels.stop; ++index)
          convolve_panel(share, task, panel_at(index), cells);
      }
    });
  }

  void convolve_panel(const Share& share, const BandTask& task, const Panel& panel,
                      const Rows& cells) const {
    Vector bias[kPanelVectors];
    for (int64_t vector = 0; vector < panel.width; ++vector) {
      const Range channels = channels_of(panel.unit, panel.first + vector, problem_.targets());
      bias[vector] = bias_lanes<Real>(problem_.bias, problem_.dtype, channels.first,
                                      {channels.stop - channels.first, 1});
    }
    const int64_t period = layout_.x.phases.period;
    LongSums<Real> sums(share.panel, share.panel + layout_.panel_size, layout_.panel_size);
    // A phase without terms still takes one turn, which writes its bias.
    for (int64_t done = 0, most = 1; done < most; done += kPanelTerms) {
      sums.start_part();
      for (int64_t phase = 0; phase + 1 < static_cast<int64_t>(phase_starts_.size()); ++phase) {
        const int64_t terms = phase_starts_[phase + 1] - phase_starts_[phase];
        most = larger(most, terms);
        if (done > 0 && done >= terms) continue;
        const int64_t first = phase_starts_[phase] + done;
        const int64_t pixel = phase / period * task.size.columns * period + phase % period;
        multiply({reinterpret_cast<const Real*>(share.source), offsets_.data() + first,
                  smaller(kPanelTerms, terms - done), shared_ + panel.weights + first * panel.width,
                  share.panel + pixel * layout_.panel_width, done == 0 ? bias : nullptr},
                 panel.width, cells);
      }
    }
    sums.finish();
    move_targets<false>(task, panel, layout_.panel_width, share.panel);
  }

  void correlate(const Share& share) const {
    Vector* const split =
        shared_ + share.split * layout_.split_size(problem_, config_.threads.columns);
    const Vector zeros[kPanelVectors] = {};
    Rows cells;
    Rows terms{offsets_, std::vector<int>(offsets_.size())};
    for_each_unit(share, [&](Range panels) {
      Vector* const first = split + panel_at(panels.first).weights;
      LongSums<Real> sums(first, first + layout_.units * layout_.unit_weights,
                          split + panel_at(panels.stop).weights - first);
      int64_t listed_width = 0;
      for (int64_t band = share.bands.first; band < share.bands.stop; ++band) {
        const BandTask task = stage_band(share, panels, band, cells);
        sums.start_part();
        for (int64_t index = panels.first; index < panels.stop; ++index) {
          const Panel panel = panel_at(index);
          for (int64_t term = 0; panel.width != listed_width && term < layout_.terms; ++term)
            terms.results[term] = static_cast<int>(term * panel.width);
          listed_width = panel.width;
          move_targets<true>(task, panel, panel.width, share.panel);
          multiply({reinterpret_cast<const Real*>(share.source), cells.sources.data(),
                    static_cast<int64_t>(cells.sources.size()), share.panel, split + panel.weights,
                    band == share.bands.first ? zeros : nullptr},
                   panel.width, terms);
        }
      }
      sums.finish();
    });
  }

  const Problem& problem_;
  const ChannelDirect::Config& config_;
  ChannelBandLayout layout_;
  Vector* shared_;
  const Pool& pool_;
  std::vector<int> offsets_;      // of each term, in the staged source
  std::vector<int> first_terms_;  // of each useful tap
  std::vector<int64_t> phase_starts_{0};
};

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void ChannelDirect::run<Isa::CONVKIT_ISA>(const Problem& problem, const Config& config,
                                          char* workspace, const Pool& pool) {
  using namespace CONVKIT_ISA;
  with_arithmetic(problem.dtype, [&](auto real) {
    Engine<decltype(real)>(problem, config, workspace, pool).run();
  });
}

}  // namespace convkit::cpu
