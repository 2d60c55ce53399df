#include "gpu/kept_spectra/plan.h"

#include "gpu/shared/costs.h"

namespace convkit::gpu {
namespace {

// Of one H100 multiprocessor, for one complex value. A pass is counted one way.
constexpr double kPassSeconds = 0.15e-9;
constexpr double kMoveSeconds = 0.25e-9;
constexpr double kSweepSeconds = 5e-6;  // of any launch
constexpr double kIdleLaunchSeconds = 1.5e-6;
constexpr int kLongestSweep = kLongestKeptAxis / 2;
constexpr int kFewestColumns = 2;  // of a tile: half a memory sector
constexpr int kMostColumns = 16;

const std::vector<SweepTile>& all_lengths() {
  static const std::vector<SweepTile> tiles = [] {
    std::vector<SweepTile> found;
    for (int length = kLastRadix; length <= kLongestSweep; length += kLastRadix) {
      const Radices outer = factorize(OuterRadices{}, length / kLastRadix, Radices::kMost);
      if (outer.count >= 0) found.push_back({length, outer});
    }
    return found;
  }();
  return tiles;
}

double value_seconds(const SweepTile& tile) {
  return kMoveSeconds + (tile.outer.count + 1) * kPassSeconds;
}

std::optional<SweepTile> choose_length(const KeptAxis& axis, Boundary boundary, bool is_real,
                                       int fewest_lines, const DeviceLimits& device) {
  // Zeros after the samples also serve as those before them.
  const int needed = boundary == Boundary::kZeros
                         ? larger(axis.samples + larger(axis.before, axis.after()),
                                  larger(axis.taps, axis.results))
                         : axis.extent();
  // A real line wraps around with a change of sign.
  const bool may_wrap = boundary == Boundary::kCircular && !is_real &&
                        larger(axis.taps, axis.results) <= axis.samples;
  std::optional<SweepTile> best;
  for (SweepTile tile : all_lengths()) {
    if (tile.length * (is_real ? 2 : 1) < needed && !(may_wrap && tile.length == axis.samples))
      continue;
    tile.lines = fewest_lines;
    if (tile.bytes() > device.shared_bytes || (best && tile.length > 2 * best->length)) break;
    // The other axes' sweeps grow with it.
    const auto cost = [](const SweepTile& of) {
      return of.length * (value_seconds(of) + kMoveSeconds + 3 * kPassSeconds);
    };
    if (!best || cost(tile) < cost(*best)) best = tile;
  }
  return best;
}

// As many as give each thread a butterfly or two, and leave room for all workgroups. Columns should
// fill a memory sector.
void choose_lines(SweepTile& tile, double all_lines, bool are_columns, const DeviceLimits& device) {
  constexpr int kAmpleValues = 2 * kSweepThreads * kLastRadix;
  const int most = are_columns ? kMostColumns : kSweepThreads;
  for (SweepTile more = tile; (more.lines *= 2) <= most && more.bytes() <= device.shared_bytes;
       tile = more) {
    const bool fills_sector = are_columns && more.lines * sizeof(Complex<float>) <= kSectorBytes;
    const bool is_crowded = more.lines * more.length > kAmpleValues ||
                            more.resident(device) < kSweepWorkgroups ||
                            all_lines < product(more.lines, device.processors, kSweepWorkgroups);
    if (is_crowded && !(fills_sector && more.resident(device) > 1)) return;
  }
}

}  // namespace

Problem KeptShape::as_layer() const {
  const auto axis = [&](const KeptAxis& of) {
    const bool is_padded = boundary == Boundary::kZeros;
    return Axis{
        is_padded ? of.samples : of.extent(), of.taps, of.results, 1, is_padded ? of.before : 0, 1};
  };
  const Geometry geometry{images, 1, 1, 1, axis(axes[1]), axis(axes[2]), axis(axes[0])};
  const auto dense = [&](int64_t Axis::* size) {
    const int64_t slice = geometry.y.*size * geometry.x.*size;
    return Strided{nullptr, geometry.z.*size * slice, 0, geometry.x.*size,
                   1,       is_volume() ? slice : 0};
  };
  return {Role::kOutput,        DType::kFloat32,      geometry, dense(&Axis::input),
          dense(&Axis::kernel), dense(&Axis::output), nullptr};
}

double KeptShape::seconds_by_layer(double plan_seconds, int passes) const {
  // Of PyTorch's kernels on an H100, for a value that is read and written.
  constexpr double kCopySeconds = 4e-12;
  constexpr double kCopyLaunchSeconds = 2.5e-6;
  constexpr int kComplexPasses = 4;
  constexpr int kLaunchesToExtend = 7;
  const bool extends = boundary != Boundary::kZeros;
  passes += is_complex ? kComplexPasses : 0;
  return product(parts(), parts(), plan_seconds) +
         product(passes + (extends ? 1 : 0), images, floats(&KeptAxis::samples), kCopySeconds) +
         product(passes + (extends ? kLaunchesToExtend : 0), kCopyLaunchSeconds);
}

int SweepTile::roots() const {
  int all = 1;
  for (int pass = 0, blocks = 1; pass < outer.count; ++pass) all += blocks *= outer.radix[pass];
  return all;
}

int SweepTile::resident(const DeviceLimits& device) const {
  return resident_workgroups(device, kSweepThreads, kSweepThreads * kSweepWorkgroups, bytes());
}

int KeptPlan::held_rows() const {
  const KeptAxis& y = shape.axes[1];
  return shape.is_volume() ? tiles[1].length : larger(larger(y.samples, y.results), y.taps);
}

int64_t KeptPlan::held_values() const {
  const KeptAxis& z = shape.axes[0];
  return int64_t{larger(larger(z.samples, z.results), z.taps)} * held_rows() * tiles[2].length;
}

int64_t KeptPlan::workspace_bytes() const {
  int64_t extended = shape.boundary == Boundary::kZeros ? 0 : shape.parts();
  for (const KeptAxis& axis : shape.axes) extended *= axis.extent();
  const int64_t real_taps = shape.is_complex ? 2 * shape.floats(&KeptAxis::taps) : 0;
  return kHeadBytes + larger(2 * chunk * held_values(), chunk * extended + real_taps) *
                          static_cast<int64_t>(sizeof(float));
}

std::optional<KeptPlan> KeptPlan::of(const KeptShape& shape, const DeviceLimits& device,
                                     int64_t workspace_limit) {
  // Mending takes a volume's slices for its terms, and cannot take complex parts as well.
  if (shape.is_complex && shape.is_volume()) return std::nullopt;
  KeptPlan plan{shape};
  const int first_axis = shape.is_volume() ? 0 : 1;
  for (int index = first_axis; index < 3; ++index) {
    const KeptAxis& axis = shape.axes.at(index);
    if (shape.boundary != Boundary::kZeros && larger(axis.before, axis.after()) >= axis.samples)
      return std::nullopt;
    const bool are_rows = index == 2;
    const auto tile = choose_length(axis, shape.boundary, are_rows && !shape.is_complex,
                                    are_rows ? 1 : kFewestColumns, device);
    if (!tile) return std::nullopt;
    plan.tiles.at(index) = *tile;
  }
  plan.chunk = 1;
  // Offsets within a chunk count floats, in 32 bits.
  const int64_t room = smaller(workspace_limit, kMaxExtent * int64_t{sizeof(float)});
  const int64_t most = room / plan.workspace_bytes();
  if (most == 0) return std::nullopt;
  plan.chunk = even_piece(shape.images, most);

  const auto& [z, y, x] = shape.axes;
  const double width = plan.tiles[2].length;
  const double lines[] = {width * plan.tiles[1].length, width * (z.samples + z.results) / 2,
                          (product(z.samples, y.samples) + product(z.results, y.results)) / 2};
  double image_seconds = 0;
  for (int index = first_axis; index < 3; ++index) {
    SweepTile& tile = plan.tiles.at(index);
    choose_lines(tile, lines[index] * product(plan.chunk), index < 2, device);
    image_seconds += 2 * lines[index] * tile.length * value_seconds(tile) / device.processors;
  }
  const int rank = 3 - first_axis;
  // The kernel's fingerprints and its sweeps, and two for mending.
  const int idle_launches = rank + 3;
  plan.seconds = product(shape.images, image_seconds) + idle_launches * kIdleLaunchSeconds +
                 product(ceil_div(shape.images, plan.chunk), 2 * rank - 1, kSweepSeconds);
  plan.kernel_seconds = image_seconds / 2 + rank * kSweepSeconds;
  return plan;
}

}  // namespace convkit::gpu
