// The spectral engine with a group in each lane, for depthwise layers. A tile of any size then
// fills the vectors, and nothing is transposed between its columns and its rows. Each row goes
// through transform, product and inverse while it is in the nearest cache.
#include "cpu/channel_tiles/algorithm.h"
#include "cpu/channel_tiles/loud_rows.h"
#include "cpu/shared/group_lanes.h"
#include "cpu/shared/lines.h"
#include "cpu/shared/long_sums.h"
#include "cpu/shared/mending.h"
#include "cpu/shared/screening.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

template <class Real>
class Engine {
 public:
  Engine(const Problem& problem, const ChannelTiles::Config& config, const Pool& pool)
      : correlation_(correlation_of(problem, config.tile)),
        layout_(config.tile, problem.result, correlation_.extents.terms, kSimdBytes),
        half_(config.tile.height / 2),
        width_(config.tile.width),
        columns_(half_, LineFft<Real>::Kind::kPackedReal),
        rows_(width_, LineFft<Real>::Kind::kComplex),
        faint_(correlation_),
        mender_(correlation_, pool) {}

  void run(const ChannelTiles::Config& config, char* workspace, const Pool& pool) {
    for_each_filter<Real>(correlation_, config.threads, pool,
                          [&](int64_t thread, int64_t group, Range rows, int64_t column) {
                            auto* const spectra =
                                reinterpret_cast<Value*>(workspace + thread * layout_.thread_bytes);
                            if (correlation_.is_weight_gradient()) {
                              sum_products(group, rows.first, column, spectra);
                            } else {
                              apply_filter(group, rows, column, spectra);
                            }
                          });
    mender_.mend(mender_.zeros() == ZeroTest::kNone ? kZero : 0);
  }

 private:
  using Vector = Simd<Real>;
  using Value = Complex<Vector>;
  using Mask = LaneMask<Real>;

  // Row r of a tile is the real part of row r of its spectrum, and row r + half its imaginary part.
  struct Places {
    Value* first_column;
    int64_t first_row;
    int64_t row_step;
    int64_t column_step;
    int64_t half;
    int64_t pitch;

    CONVKIT_INLINE VectorRow<Real> row(int64_t index) const {
      const int64_t y = first_row + index * row_step;
      Value& value = first_column[(y < half ? y : y - half) * pitch];
      return {y < half ? &value.re : &value.im, 2 * column_step};
    }
  };

  struct Samples {
    LaneWindow window;
    Places places;
    Span used;  // columns
    Window tile;
  };

  Samples samples_of(const TileSet& set, int64_t group, int64_t major, int64_t minor,
                     Value* spectrum) const {
    const GroupWindow window = group_window<Real>(correlation_, set, group, major, minor);
    const Window& tile = window.tile;
    Samples samples{window.samples,
                    {spectrum + tile.x.position, tile.y.position, set.y.step, set.x.step, half_,
                     layout_.row_pitch},
                    {tile.x.position, window.is_empty() ? 0 : set.x.span_of(tile.x)},
                    tile};
    if (!window.is_backwards) return samples;
    samples.places.first_column += samples.used.count - 1;
    samples.places.first_row += (tile.y.count - 1) * set.y.step;
    samples.places.row_step *= -1;
    samples.places.column_step *= -1;
    return samples;
  }

  void load(const TileSet& set, const Samples& samples, Value* spectrum) const {
    const Places& places = samples.places;
    const int64_t last_row = places.first_row + (samples.window.rows.count - 1) * places.row_step;
    const bool is_dense = set.y.step == 1 && set.x.step == 1;
    for (int64_t y = 0; y < 2 * half_; ++y) {
      if (is_dense && y >= smaller(places.first_row, last_row) &&
          y <= larger(places.first_row, last_row))
        continue;
      Value* const row = row_of(spectrum, y < half_ ? y : y - half_) + samples.used.first;
      const VectorRow<Real> zeros{y < half_ ? &row->re : &row->im, 2};
      for (int x = 0, count = samples.used.count; x < count; ++x) zeros(x) = Vector{};
    }
    if (set.has_echoes()) return load_with_echoes(set, samples);
    move_lanes<Real, true>(samples.window, places);
  }

  static void load_with_echoes(const TileSet& set, const Samples& samples) {
    const Window& tile = samples.tile;
    set.y.echoes.for_runs({tile.y.first, tile.y.count}, [&](const PlaceRun& y) {
      set.x.echoes.for_runs({tile.x.first, tile.x.count}, [&](const PlaceRun& x) {
        LaneWindow window = samples.window;
        window.offset += set.offset_of<false>(y.sample - tile.y.first, x.sample - tile.x.first);
        window.rows = {y.count, y.sample_step * set.y.stride};
        window.columns = {x.count, x.sample_step * set.x.stride};
        Places places = samples.places;
        places.first_row += y.place * places.row_step;
        places.first_column += x.place * places.column_step;
        places.row_step *= y.place_step;
        places.column_step *= x.place_step;
        move_lanes<Real, true>(window, places);
      });
    });
  }

  // Calls visit(vector) for the samples in every `row_step`-th row.
  template <class Visit>
  CONVKIT_INLINE static void for_samples(const Samples& samples, int row_step, const Visit& visit) {
    const int64_t count = samples.window.columns.count;
    for (int64_t y = 0; count > 0 && y < samples.window.rows.count; y += row_step) {
      const VectorRow<Real> row = samples.places.row(y);
      for (int64_t x = 0; x < count; ++x) visit(row(x));
    }
  }

  void note(const Samples& samples, int64_t group, const Mask& troubles) {
    if (sum_of_lanes<Lane<Mask>>(troubles) == 0) return;
    for (int lane = 0; lane < samples.window.lanes.count; ++lane)
      mender_.note(samples.tile.sample, group + lane, static_cast<int>(troubles[lane]));
  }

  // In the lanes where `nothing` is not zero.
  void note_overflows(const Samples& samples, int64_t group, const Vector& nothing) {
    note(samples, group, (nothing != 0) & Lane<Mask>{kOverflow});
  }

  Mask faint_lanes(int64_t group, int64_t column) const {
    Mask is_faint{};
    for (int lane = 0; lane < groups_in_lanes<Real>(correlation_, group); ++lane)
      is_faint[lane] = faint_.at(group + lane, column) ? -1 : 0;
    return is_faint;
  }

  // Returns the columns that are not zero. prepare() comes between load and transform.
  template <class Prepare>
  Span transform_columns(const TileSet& set, const Samples& samples, Value* spectrum,
                         const Prepare& prepare) const {
    load(set, samples, spectrum);
    prepare();
    columns_.forward({spectrum + samples.used.first, layout_.row_pitch, samples.used.count});
    return samples.used;
  }

  // Calls visit(row of the tile, its columns that hold samples, their step, those samples) for
  // every `row_step`-th row.
  template <class Visit>
  CONVKIT_INLINE static void for_rows(const Samples& samples, int row_step, const Visit& visit) {
    const Places& places = samples.places;
    const Span columns{samples.used.first, static_cast<int>(samples.window.columns.count)};
    for (int64_t y = 0; columns.count > 0 && y < samples.window.rows.count; y += row_step) {
      visit(static_cast<int>(places.first_row + y * places.row_step), columns,
            static_cast<int>(places.column_step), places.row(y));
    }
  }

  // Returns whether the tile may have silent results. Only then is `loud` filled.
  bool listen(const Samples& samples, int64_t tile, const LoudRows<Real>& loud) const {
    if (mender_.zeros() == ZeroTest::kNone) return false;
    const auto any_lane = [&](const Mask& mask) {
      bool any = false;
      for (int lane = 0; lane < samples.window.lanes.count; ++lane) any |= mask[lane] != 0;
      return any;
    };
    const auto leaves_silence = [&](int row_step) {
      loud.clear();
      for_rows(samples, row_step, [&](const auto&... row) CONVKIT_FLATTENED { loud.hear(row...); });
      loud.spread_along_rows();
      const TileSet& result = correlation_.result;
      const Window own = result.window(0, tile, 0);
      return any_lane(loud.quiet_lanes({own.y.position, result.y.span_of(own.y)},
                                       {own.x.position, result.x.span_of(own.x)}));
    };
    const int row_step = mender_.zeros() == ZeroTest::kAllRows ? 1 : kRowsPerZeroTest;
    Mask has_zero{};
    for_samples(samples, row_step,
                [&](const Vector& values) CONVKIT_FLATTENED { has_zero |= values == 0; });
    // After a ReLU, those rows nearly always reach every result.
    return any_lane(has_zero) && leaves_silence(row_step) && (row_step == 1 || leaves_silence(1));
  }

  // Returns what listen() does.
  bool transform_signal(const Samples& samples, int64_t group, int64_t tile, Value* spectrum,
                        const LoudRows<Real>& loud) {
    const TileSet& set = correlation_.left;
    Value* const first = spectrum + samples.used.first;
    Mask troubles{};
    bool may_be_silent = false;
    transform_columns(set, samples, spectrum, [&] { may_be_silent = listen(samples, tile, loud); });
    // A sample is in every bin of its column, so one row shows them all.
    Vector sizes{};
    for (int x = 0; x < samples.used.count; ++x)
      sizes += magnitudes_of(first[x].re) + magnitudes_of(first[x].im);
    if (!(sum_of_lanes<Real>(sizes) < kLeastSuspect<Real>)) {
      transform_columns(set, samples, spectrum, [&] {
        for (int k = 0; k < half_; ++k) screen_line(row_of(first, k), samples.used.count, troubles);
      });
    }
    note(samples, group, troubles);
    return may_be_silent;
  }

  Value* row_of(Value* spectrum, int64_t k) const { return spectrum + k * layout_.row_pitch; }

  Value* transform_row(Value* spectrum, int k, const Span& used) const {
    Value* const row = row_of(spectrum, k);
    for (int x = 0; x < used.first; ++x) row[x] = Value{};
    for (int x = used.first + used.count; x < width_; ++x) row[x] = Value{};
    rows_.forward(row);
    return row;
  }

  Real scale() const { return 1 / (static_cast<Real>(half_) * static_cast<Real>(width_)); }

  void finish_fold(const Samples& samples, int64_t group) {
    const Window& tile = samples.tile;
    correlation_.result.y.echoes.fold_into({tile.y.first, tile.y.count}, [&](int to, int from) {
      const VectorRow<Real> sums = samples.places.row(to);
      const VectorRow<Real> echoes = samples.places.row(from);
      for (int x = 0; x < tile.x.count; ++x) sums(x) += echoes(x);
    });
    // A sum with its echoes may overflow by itself.
    Vector nothing{};
    for_samples(samples, 1, [&](const Vector& values) CONVKIT_FLATTENED { nothing += values * 0; });
    note_overflows(samples, group, nothing);
  }

  // Calls change(samples) between the inverse transform and the store.
  template <class Change>
  void finish(int64_t group, int64_t row, int64_t column, Value* spectrum, const Change& change) {
    const Samples samples = samples_of(correlation_.result, group, row, column, spectrum);
    const Window& tile = samples.tile;
    Value* const first = spectrum + samples.used.first;
    // Columns are added while they are spectra, so that those of the margins need no inverse.
    correlation_.result.x.echoes.fold_into({tile.x.first, tile.x.count}, [&](int to, int from) {
      for (int k = 0; k < half_; ++k)
        row_of(first, k)[to] = row_of(first, k)[to] + row_of(first, k)[from];
    });
    columns_.inverse({first, layout_.row_pitch, samples.used.count});
    if (correlation_.result.has_echoes()) finish_fold(samples, group);
    change(samples);
    move_lanes<Real, false>(samples.window, samples.places);
  }

  // Returns the sum of the products' magnitudes.
  static Vector multiply_row(Value* row, const Value* factors, int width) {
    Vector of_real{};
    Vector of_imaginary{};
    for (int x = 0; x < width; ++x) {
      const auto [re, im] = times_conjugate(row[x], factors[x]);
      of_real += magnitudes_of(re);
      of_imaginary += magnitudes_of(im);
      row[x].re = re;
      row[x].im = im;
    }
    return of_real + of_imaginary;
  }

  // The filter takes the scale: unless it is faint, it has the range to spare.
  void apply_filter(int64_t group, Range tiles, int64_t column, Value* spectra) {
    using Faint = FaintFilters<Real>;
    Value* const filter = spectra + layout_.values;
    const Mask is_faint = faint_lanes(group, column);
    const bool has_faint = sum_of_lanes<Lane<Mask>>(is_faint) != 0;
    const Samples weights = samples_of(correlation_.right, group, column, 0, filter);
    const Span taps = transform_columns(correlation_.right, weights, filter, [&] {
      if (has_faint)
        for_samples(weights, 1,
                    [&](Vector& taps) { taps = is_faint ? Faint::raised(taps) : taps; });
      for_samples(weights, 1, [factor = scale()](Vector& values) CONVKIT_FLATTENED {
        values = Faint::flushed(values) * factor;
      });
    });
    const LoudRows<Real> loud(filter + layout_.values, {2 * half_, width_}, correlation_.right);
    const Vector biases = group_biases<Real>(correlation_, group, column);
    for (int64_t tile = tiles.first; tile < tiles.stop; ++tile) {
      const Samples signal = samples_of(correlation_.left, group, tile, 0, spectra);
      const bool may_be_silent = transform_signal(signal, group, tile, spectra, loud);
      // No result, and no step towards one, is much larger than this sum.
      Vector sizes{};
      for (int k = 0; k < half_; ++k) {
        const Value* const factors = row_of(filter, k);
        if (tile == tiles.first) transform_row(filter, k, taps);
        Value* const row = transform_row(spectra, k, signal.used);
        sizes += multiply_row(row, factors, width_);
        rows_.inverse(row);
      }
      finish(group, tile, column, spectra, [&](const Samples& samples) {
        constexpr Real kMargin = 4;
        note_overflows(samples, group, sizes * kMargin * 0);
        if (may_be_silent)
          for_rows(samples, 1, [&](const auto&... row) CONVKIT_FLATTENED { loud.silence(row...); });
        if (!has_faint && correlation_.bias.data == nullptr) return;
        for_samples(samples, 1, [&](Vector& values) CONVKIT_FLATTENED {
          if (has_faint) values = is_faint ? Faint::restored(values) : values;
          values += biases;
        });
      });
    }
  }

  void sum_products(int64_t group, int64_t row, int64_t column, Value* spectra) {
    Value* const right = spectra + layout_.values;
    Value* const sum = right + layout_.values;
    LongSums<Real> sums(sum, sum + layout_.values, 2 * layout_.values);
    std::fill_n(sum, layout_.values, Value{});
    for (int64_t term = 0; term < correlation_.extents.terms; ++term) {
      const auto transformed = [&](const TileSet& set, int64_t major, Value* spectrum) {
        return transform_columns(set, samples_of(set, group, major, term, spectrum), spectrum,
                                 [] {});
      };
      const Span lefts = transformed(correlation_.left, row, spectra);
      const Span rights = transformed(correlation_.right, column, right);
      sums.start_part();
      for (int k = 0; k < half_; ++k) {
        const Value* const a = transform_row(spectra, k, lefts);
        const Value* const b = transform_row(right, k, rights);
        Value* const total = row_of(sum, k);
        for (int x = 0; x < width_; ++x) add_times_conjugate(total[x], a[x], b[x]);
      }
    }
    sums.finish();
    for (int k = 0; k < half_; ++k) rows_.inverse(row_of(sum, k));
    finish(group, row, column, sum, [&](const Samples& samples) {
      Vector nothing{};
      for_samples(samples, 1, [&, factor = scale()](Vector& values) CONVKIT_FLATTENED {
        nothing += values * 0;
        values *= factor;
      });
      note_overflows(samples, group, nothing);
    });
  }

  Correlation correlation_;
  ChannelTileLayout layout_;
  int half_;
  int width_;
  LineFft<Real> columns_;
  LineFft<Real> rows_;
  FaintFilters<Real> faint_;
  Mender mender_;
};

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void ChannelTiles::run<Isa::CONVKIT_ISA>(const Problem& problem, const Config& config,
                                         char* workspace, const Pool& pool) {
  using namespace CONVKIT_ISA;
  with_arithmetic(problem.dtype, [&](auto real) {
    Engine<decltype(real)>(problem, config, pool).run(config, workspace, pool);
  });
}

}  // namespace convkit::cpu
