#include "mending/mending.h"

#include <cmath>
#include <limits>

#include "mending/footprints.h"
#include "mending/silence.h"

namespace convkit {
namespace {

// One axis of an output or an input gradient.
struct Sides {
  const Comb& signal;
  const Comb& filter;
  const Comb& result;

  Sides(const Correlation& correlation, Comb TileSet::* axis)
      : signal(correlation.left.*axis),
        filter(correlation.right.*axis),
        result(correlation.result.*axis) {}

  // The taps from one that meets a sample to the next.
  int spacing() const { return signal.step / common_divisor(signal.step, filter.step); }
  int samples_in_window() const { return larger(filter.count / spacing(), 1); }

  // Of the window of one result.
  int samples_in(int index) const {
    return samples_under(signal, filter, result.position(index), filter.count).count;
  }

  // The fewest neighbouring samples that any window holds; zero where that is hard to tell.
  int fewest_samples() const {
    if (signal.step > 1 || filter.step > 1) return 0;
    return smaller(samples_in(0), samples_in(result.count - 1));
  }

  bool reads_whole_signal() const { return fewest_samples() == signal.count; }

  // True where that is hard to tell.
  bool has_empty_windows() const {
    if (signal.step > filter.count ||
        filter.step / common_divisor(signal.step, filter.step) > signal.count)
      return true;
    // Of the windows that meet the signal with the same taps, only the outermost can miss it.
    for (int i = 0; i < smaller(signal.step, result.count); ++i) {
      if (samples_in(i) == 0 || samples_in(result.count - 1 - i) == 0) return true;
    }
    return false;
  }

  // With cores of at least `core` samples.
  MendingAxis axis(int region, int core, int probes) const {
    const int shared = common_divisor(result.step, filter.step);
    const int period = filter.step / shared;
    const int advance = result.step / shared;
    const int results = ceil_div(region, period);
    const int cell = larger(filter.count - core * spacing(), 0) / advance + 1;
    return {period, advance, static_cast<int>(even_piece(results, cell)), results, probes};
  }

  int reach_in_results() const { return ceil_div(filter.extent(), result.step); }
};

bool keeps_silence(const Correlation& correlation) {
  const DType dtype = correlation.left.dtype;
  // The transform of nothing but zeros is exact.
  return !correlation.is_weight_gradient() && dtype == arithmetic_type(dtype) &&
         !(Sides(correlation, &TileSet::y).reads_whole_signal() &&
           Sides(correlation, &TileSet::x).reads_whole_signal());
}

bool needs_few_tests(const Sides& sides) { return sides.fewest_samples() >= 2 * kRowsPerZeroTest; }

}  // namespace

Mending::Mending(const Correlation& correlation, Tile region, const MapRoom& room)
    : map_words(room.words) {
  const DType dtype = correlation.left.dtype;
  if (dtype != DType::kFloat16 || correlation.right.dtype != dtype) possible |= kOverflow;
  if (correlation.is_weight_gradient()) return;
  const Sides down(correlation, &TileSet::y);
  const Sides across(correlation, &TileSet::x);
  possible |= dtype == DType::kFloat16 ? kNonFinite : kNonFinite | kHuge;
  if (keeps_silence(correlation)) possible |= kZero;

  const int terms = probed_terms(correlation);
  const int probes = terms > 1 ? ceil_div(kProbesPerDeepCore, terms) : kProbesPerCore;
  const int high = down.samples_in_window();
  const int wide = across.samples_in_window();
  const int square = smaller(static_cast<int>(std::ceil(std::sqrt(probes))), high);
  const int columns = smaller(ceil_div(probes, square), wide);
  const int rows = smaller(ceil_div(probes, columns), high);
  // A core that grows with its window passes over small gaps in the data.
  constexpr int kWindowsPerCore = 4;
  y = down.axis(region.height, larger(rows, high / kWindowsPerCore), rows);
  x = across.axis(region.width, larger(columns, wide / kWindowsPerCore), columns);

  while (true) {
    const int64_t lines = MapAxis::most_lines(y, down.filter.count, 1);
    const int64_t words = MapAxis::most_lines(x, across.filter.count, room.word_bits);
    if (lines * words <= room.words || (y.piece == 1 && x.piece == 1)) return;
    int& piece =
        x.piece == 1 || (y.piece > 1 && lines >= words * room.word_bits / 2) ? y.piece : x.piece;
    piece = ceil_div(piece, 2);
  }
}

int64_t Mending::words_used(const Correlation& correlation, int word_bits) const {
  if (correlation.is_weight_gradient()) return 0;
  return MapAxis::most_lines(y, correlation.right.y.count, 1) *
         MapAxis::most_lines(x, correlation.right.x.count, word_bits);
}

ZeroTest zero_test(const Correlation& correlation) {
  if (!keeps_silence(correlation)) return ZeroTest::kNone;
  const Sides down(correlation, &TileSet::y);
  if (down.has_empty_windows() || Sides(correlation, &TileSet::x).has_empty_windows())
    return ZeroTest::kNone;
  if (needs_few_tests(down)) return ZeroTest::kFewRows;
  return down.fewest_samples() >= kRowsPerZeroTest ? ZeroTest::kSomeRows : ZeroTest::kAllRows;
}

int rows_per_zero_test(const Correlation& correlation, Comb TileSet::* down) {
  const Sides sides(correlation, down);
  return zero_test(correlation) != ZeroTest::kNone && needs_few_tests(sides)
             ? sides.fewest_samples()
             : 0;
}

double probed_cells(const Correlation& correlation) {
  if (!keeps_silence(correlation)) return 0;
  const Tile plane{correlation.result.y.count, correlation.result.x.count};
  constexpr MapRoom kAmpleRoom{64, std::numeric_limits<int>::max()};
  const Mending mending(correlation, plane, kAmpleRoom);
  return product(correlation.batch, correlation.extents.groups,
                 mending.y.parts(plane.height, mending.y.cell),
                 mending.x.parts(plane.width, mending.x.cell));
}

RegionGrid::RegionGrid(const Correlation& correlation, int64_t wanted)
    : size{correlation.result.y.count, correlation.result.x.count} {
  // Values that a region reads or writes: enough to outweigh its set-up, and few enough that a
  // little silence does not have much else searched.
  constexpr double kLeastWork = 1 << 11;
  constexpr double kMostWork = 1 << 14;
  constexpr int kNarrowest = 64;  // a word of the widest bit map
  const Extents& whole = correlation.extents;
  const bool is_weight = correlation.is_weight_gradient();
  majors = is_weight ? whole.rows : correlation.batch;
  filters = is_weight ? whole.columns : 1;
  // Each tap of a weight gradient is a long sum, which reads no more for being split from others.
  const double channels =
      is_weight ? kLeastWork / kNarrowest : product(larger(whole.terms, whole.columns));
  const int reach_y = is_weight ? 1 : Sides(correlation, &TileSet::y).reach_in_results();
  const int reach_x = is_weight ? 1 : Sides(correlation, &TileSet::x).reach_in_results();
  while (true) {
    down = ceil_div(correlation.result.y.count, size.height);
    across = ceil_div(correlation.result.x.count, size.width);
    count = whole.groups * majors * filters * down * across;
    const double work = product(size.area(), channels);
    const bool is_crowded = count >= wanted;
    if (work < 2 * kLeastWork || (is_crowded && (is_weight || product(size.area()) <= kMostWork)))
      return;
    // A region also reads a filter's reach beyond itself. It gets shorter than that only for the
    // sake of idle teams, and much shorter only while it would be searched in pieces anyway.
    const double tallness = size.height == 1 ? 0 : product(size.height) / reach_y;
    const double wideness = size.width < 2 * kNarrowest ? 0 : product(size.width) / reach_x;
    constexpr double kReachesPerRegion = 4;
    const double reaches = larger(tallness, wideness);
    if (is_crowded ? reaches < kReachesPerRegion : reaches < 1 && product(size.area()) <= kMostWork)
      return;
    if (tallness >= wideness) {
      size.height = ceil_div(size.height, 2);
    } else {
      size.width = round_up(ceil_div(size.width, 2), kNarrowest);
    }
  }
}

Correlation along_long_rows(Correlation correlation) {
  constexpr int kShortRow = 8;
  const TileSet& result = correlation.result;
  if (correlation.is_weight_gradient() || result.x.count >= kShortRow ||
      result.y.count <= kShortRow * result.x.count)
    return correlation;
  for (TileSet* set : {&correlation.left, &correlation.right, &correlation.result})
    std::swap(set->y, set->x);
  return correlation;
}

}  // namespace convkit
