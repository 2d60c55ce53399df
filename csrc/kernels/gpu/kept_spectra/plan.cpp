#include "gpu/kept_spectra/plan.h"

#include <algorithm>

#include "gpu/shared/costs.h"

namespace convkit::gpu {
namespace {

// Measured on Hopper. Of a processor, for one complex value one way: its moves, and each pass.
constexpr double kMoveSeconds = 0.17e-9;
constexpr double kPassSeconds = 0.16e-9;
// The largest workgroup, with a processor to itself, takes so much longer, and waits so long.
constexpr double kLoneFactor = 1.4;
constexpr double kTileSeconds = 3.4e-6;
constexpr double kChainedLaunchSeconds = 1.5e-6;
constexpr int kLongestAxis = 1 << 15;  // with its margins
constexpr int kLongestSweep = kLongestAxis / 2;
constexpr int kFewestColumns = 2;  // of a tile
constexpr int kMostLines = 32;     // which divides the values of any slice

std::vector<SweepTile> find_lengths(bool of_rows) {
  std::vector<SweepTile> found;
  for (int length = kLastRadix; length <= kLongestSweep; length += kLastRadix) {
    const int blocks = length / kLastRadix;
    Radices outer = factorize(OuterRadices{}, blocks, Radices::kMost);
    // The first pass may need no twiddles, so it gets the most.
    std::sort(std::begin(outer.radix), std::end(outer.radix), std::greater());
    if (outer.count == 0 || (!of_rows && is_among(LoneRadices{}, blocks))) outer = {1, {blocks}};
    if (outer.count >= 0) found.push_back({length, outer});
  }
  return found;
}

const std::vector<SweepTile>& all_lengths(bool of_rows) {
  static const std::vector<SweepTile> rows = find_lengths(true);
  static const std::vector<SweepTile> columns = find_lengths(false);
  return of_rows ? rows : columns;
}

double value_seconds(const SweepTile& tile) {
  return kMoveSeconds + (tile.outer.count + 1) * kPassSeconds;
}

std::optional<SweepTile> choose_length(const KeptAxis& axis, Boundary boundary, bool of_rows,
                                       const DeviceLimits& device) {
  const int needed = axis.whole(boundary);
  const bool may_wrap = axis.may_wrap(boundary);
  std::optional<SweepTile> best;
  for (SweepTile tile : all_lengths(of_rows)) {
    if (tile.length < needed && !(may_wrap && tile.length == axis.samples)) continue;
    tile.lines = of_rows ? 1 : kFewestColumns;
    if (tile.bytes() > device.shared_bytes || (best && tile.length > 2 * best->length)) break;
    // The other axes' sweeps grow with it.
    const auto cost = [](const SweepTile& of) {
      return of.length * (value_seconds(of) + kMoveSeconds + 3 * kPassSeconds);
    };
    if (!best || cost(tile) < cost(*best)) best = tile;
  }
  return best;
}

// Returns the time of all lines, both ways.
double choose_lines(SweepTile& tile, double all_lines, int fewest, const DeviceLimits& device) {
  for (SweepTile next = tile; next.lines < kMostLines; tile = next) {
    next.lines *= 2;
    const int values = next.lines * next.length;
    // Each thread wants a last block.
    const bool is_needed = next.lines <= fewest || values <= kFewestSweepThreads * kLastRadix;
    const bool fills_device = all_lines >= product(next.lines, device.processors, kSweepWorkgroups);
    if (next.bytes() > device.shared_bytes ||
        !(is_needed || (values <= kSmallTileValues && fills_device)))
      break;
  }
  const double busy = product(2, tile.lines, tile.length, value_seconds(tile));
  return in_waves(device, std::ceil(all_lines / tile.lines), tile.resident(device), busy,
                  kTileSeconds + kLoneFactor * busy * kSweepThreads / tile.threads());
}

}  // namespace

double seconds_by_layer(const KeptShape& shape, double plan_seconds, int passes) {
  // Of PyTorch's kernels on an H100, for a value that is read and written.
  constexpr double kCopySeconds = 4e-12;
  constexpr double kCopyLaunchSeconds = 2.5e-6;
  return plan_seconds + (passes + shape.tap_passes()) * kCopyLaunchSeconds +
         product(passes, shape.images, shape.floats(&KeptAxis::samples), kCopySeconds);
}

int SweepTile::roots() const {
  int all = 1;
  for (int pass = 0, blocks = 1; pass < outer.count; ++pass) all += blocks *= outer.radix[pass];
  return all;
}

int SweepTile::resident(const DeviceLimits& device) const {
  return resident_workgroups(device, threads(), kSweepThreads * kSweepWorkgroups, bytes());
}

int KeptPlan::held_rows(bool of_kernel) const {
  const KeptAxis& y = shape.axes[1];
  if (shape.is_volume()) return tiles[1].length;
  return round_up(of_kernel ? y.taps : larger(y.samples, y.results), 2);
}

int64_t KeptPlan::held_values(bool of_kernel) const {
  const KeptAxis& z = shape.axes[0];
  return int64_t{larger(larger(z.samples, z.results), z.taps)} * held_rows(of_kernel) * columns();
}

int64_t KeptPlan::images_offset() const {
  const int64_t kernel_bytes = held_values(true) * static_cast<int64_t>(sizeof(Complex<float>));
  return kHeadBytes + (has_kernel_room() ? round_up(kernel_bytes, kWorkspaceAlignment) : 0);
}

int64_t KeptPlan::workspace_bytes() const {
  const int64_t real_taps = shape.is_complex ? 2 * shape.floats(&KeptAxis::taps) : 0;
  return images_offset() +
         larger(2 * chunk * held_values(false), real_taps) * static_cast<int64_t>(sizeof(float));
}

std::optional<KeptPlan> KeptPlan::of(const KeptShape& shape, const DeviceLimits& device,
                                     int64_t workspace_limit) {
  if (!shape.can_be_mended() || shape.has_wide_margins() || shape.real != DType::kFloat32)
    return std::nullopt;
  KeptPlan plan{shape};
  const int first_axis = shape.is_volume() ? 0 : 1;
  for (int index = first_axis; index < 3; ++index) {
    const KeptAxis& axis = shape.axes.at(index);
    if (larger(axis.extent(), axis.samples) > kLongestAxis) return std::nullopt;
    const auto tile = choose_length(axis, shape.boundary, /*of_rows=*/index == 2, device);
    if (!tile) return std::nullopt;
    plan.tiles.at(index) = *tile;
    plan.tiles.at(index).goes_by_pairs = index == 1;
  }
  plan.chunk = 1;
  // Offsets within a chunk count floats, in 32 bits.
  const int64_t room = smaller(workspace_limit, kMaxExtent * int64_t{sizeof(float)});
  const int64_t most =
      (room - plan.images_offset()) / (plan.workspace_bytes() - plan.images_offset());
  if (most <= 0) return std::nullopt;
  plan.chunk = even_piece(shape.images, most);

  const auto& [z, y, x] = shape.axes;
  const double width = plan.columns();
  const double lines[] = {width * plan.tiles[1].length, width * (z.samples + z.results) / 2,
                          (product(z.samples, plan.row_lines(y.samples)) +
                           product(z.results, plan.row_lines(y.results))) /
                              2};
  const int rank = 3 - first_axis;
  double chunk_seconds = 0;
  for (int index = first_axis; index < 3; ++index) {
    // One line alone would use half of each memory sector. A complex row has half a real line's
    // run.
    const int fewest = kFewestColumns * (index == 2 && shape.is_complex ? 2 : 1);
    chunk_seconds +=
        choose_lines(plan.tiles.at(index), lines[index] * product(plan.chunk), fewest, device);
  }
  // Two sweeps along each axis but the outermost, and two launches to mend.
  const int launches = 2 * rank + 1;
  plan.seconds = product(ceil_div(shape.images, plan.chunk),
                         chunk_seconds + launches * kChainedLaunchSeconds) +
                 (rank + 1) * kChainedLaunchSeconds;
  plan.kernel_seconds = chunk_seconds / product(2, plan.chunk) + rank * kTileSeconds;
  return plan;
}

}  // namespace convkit::gpu
