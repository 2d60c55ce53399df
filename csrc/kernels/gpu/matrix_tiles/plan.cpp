#include "gpu/matrix_tiles/layout.h"
#include "gpu/shared/gemm_costs.h"

namespace convkit::gpu {
namespace {

// Cycles of one of a processor's schedulers, for one block.
const Cost kProductCycles{"gpu.matrix_tiles.product_cycles", 11};
const Cost kFoldCycles{"gpu.matrix_tiles.fold_cycles", 57};
const Cost kBinCycles{"gpu.matrix_tiles.bin_cycles", 18};
const Cost kMoveCycles{"gpu.matrix_tiles.move_cycles", 42};  // of samples that move singly
const Cost kTileCycles{"gpu.matrix_tiles.tile_cycles", 210};
// Of a workgroup.
const Cost kSetupCycles{"gpu.matrix_tiles.setup_cycles", 4700};
const Cost kFilterBlockCycles{"gpu.matrix_tiles.filter_block_cycles", 470};
const Cost kWaitCycles{"gpu.matrix_tiles.wait_cycles", 150};  // for a block that is loaded singly
const Cost kLoneFactor{"gpu.matrix_tiles.lone_factor", 2};
const Cost kPairCycles{"gpu.matrix_tiles.pair_cycles", 590};  // beyond those of its tiles
const Cost kWeightSetupFactor{"gpu.matrix_tiles.weight_setup_factor", 1};
const Cost kWeightFactor{"gpu.matrix_tiles.weight_factor", 1.2};
const Cost kWeightLoneFactor{"gpu.matrix_tiles.weight_lone_factor", 1.8};

// Cuts one axis. False if the filter leaves no room for results.
bool cut_axis(Comb& signal, Comb& image, const Coverage& cover, const MatrixShape& shape,
              int alignment, WindowAxis& from, WindowAxis& to, int& lag) {
  const int signal_side = shape.signal * kFoldedSide;
  const int image_side = shape.image * kFoldedSide;
  int origin = larger(signal.offset, 0);
  if (cover.whole > shape.period() || cover.result > image_side ||
      signal.offset + signal.extent() - origin > signal_side) {
    origin = -(-signal.offset & (alignment - 1));
    const int advance =
        smaller(image_side, signal_side + origin - cover.filter + 1) / alignment * alignment;
    if (advance <= 0) return false;
    signal.tiles = image.tiles = ceil_div(cover.result, advance);
    signal.advance = image.advance = image.span = advance;
    signal.span = advance + cover.filter - 1;
  }
  const auto window = [](const Comb& comb, int start, int limit) {
    return WindowAxis{static_cast<int>(comb.stride),     comb.count, comb.step, start,
                      comb.tiles > 1 ? comb.advance : 0, limit};
  };
  from = window(signal, origin - signal.offset, signal_side);
  to = window(image, 0, image.tiles > 1 ? image.advance : image_side);
  lag = (image_side - signal_side) / 2 - origin;
  return true;
}

// Of one tile.
struct TileCosts {
  double forward = 0;
  double inverse = 0;
  double moves = 0;
  double waits = 0;

  TileCosts(const Search& search, const MatrixShape& shape, const MatrixTiling& tiling) {
    const CostTable& costs = search.costs;
    const auto transform = [&](int side) {
      return kQuarters *
             (product(shape.frequencies, side, shape.frequencies + side, costs[kProductCycles]) +
              product(side, side, costs[kFoldCycles]));
    };
    forward = transform(shape.signal) + costs[kTileCycles] +
              product(kQuarters, shape.frequencies, shape.frequencies, costs[kBinCycles]);
    inverse = transform(shape.image);
    const auto add_moves = [&](const Windows& windows, const TileSet& set, int side, bool loads) {
      const int width = windows.width(set);
      const double blocks = product(kQuarters, side, side, row_access_waste(search.problem));
      moves += blocks * costs[kMoveCycles] / width;
      if (loads && (width == 1 || !search.device.async_copies))
        waits += blocks * costs[kWaitCycles];
    };
    add_moves(tiling.signal, tiling.correlation.left, shape.signal, true);
    add_moves(tiling.image, tiling.image_set(), shape.image,
              tiling.correlation.is_weight_gradient());
    // Spread over all launches: the later ones read the results too.
    const double added =
        product(kQuarters, shape.image, shape.image, search.problem.sources() - 1) /
        product(search.problem.sources());
    moves += added * costs[kMoveCycles] / tiling.image.width(tiling.image_set());
    waits += added * costs[kWaitCycles];
  }

  double all() const { return forward + inverse + moves; }
};

void offer_shape(Search& search, int index, const MatrixTiling& tiling) {
  const CostTable& costs = search.costs;
  const DeviceLimits& device = search.device;
  const Problem& problem = search.problem;
  const MatrixShape& shape = kMatrixShapes[index];
  const bool is_weight = problem.result == Role::kWeight;
  const TileCosts tile(search, shape, tiling);
  const TileSet& filter = tiling.filter_set();
  const double filter_blocks =
      product(ceil_div(filter.y.count, kFoldedSide / 2), ceil_div(filter.x.count, kFoldedSide / 2));
  const int most_wavefronts = kMatrixTileThreads / device.wavefront_size;
  int wavefronts = is_weight ? kSumWavefronts : most_wavefronts;
  while (!is_weight && wavefronts > 1 &&
         MatrixLayout(shape, tiling, wavefronts).bytes > device.shared_bytes)
    --wavefronts;
  const int bytes = MatrixLayout(shape, tiling, wavefronts).bytes;
  if (bytes > device.shared_bytes) return;
  const int threads = wavefronts * device.wavefront_size;
  const int resident = resident_workgroups(
      device, threads, threads * (is_weight ? shape.resident_for_weight() : shape.resident()),
      bytes);
  const double setup = (costs[kSetupCycles] + filter_blocks * costs[kFilterBlockCycles]) *
                       (is_weight ? costs[kWeightSetupFactor] : 1);
  const double terms = product(problem.sources());
  const double memory = memory_seconds(search, search.tensor_bytes() * row_access_waste(problem));

  const auto offer = [&](int share) {
    const int64_t splits = ceil_div(tiling.tiles(), share);
    const double pair = tile.all() * costs[kWeightFactor] + costs[kPairCycles];
    const double busy = share * (is_weight ? pair : tile.all()) / kSchedulers;
    const double alone =
        is_weight
            ? ceil_div(share, kRoundPairs) *
                  (pair * kRoundPairs / wavefronts * costs[kWeightLoneFactor] + tile.waits / 2)
            : ceil_div(share, wavefronts) * (tile.all() * costs[kLoneFactor] + tile.waits);
    const double workgroups = product(problem.geometry.filters(), splits) / terms;
    const double closing =
        is_weight ? partial_sum_seconds(
                        search, tiling.partial_sums(problem, share, nullptr).bytes(problem.dtype)) +
                        dropped_tap_seconds(search)
                  : 0;
    search.offer<MatrixTiles>(
        {index, shape.period(), share, wavefronts},
        terms * costs[kLaunchSeconds] + closing +
            overlapped(terms * workgroup_seconds(search, workgroups, resident,
                                                 busy + setup / kSchedulers, alone + setup),
                       memory));
  };
  if (const auto forced = search.forced("share")) {
    if (*forced > 0 && *forced <= kMostMatrixTiles) offer(static_cast<int>(*forced));
    return;
  }
  int last = 0;
  for (int most = 2; most <= kMostMatrixTiles && last < tiling.tiles(); most *= 2) {
    const auto share = static_cast<int>(even_piece(tiling.tiles(), most));
    if (share != last) offer(share);
    last = share;
  }
}

}  // namespace

std::optional<MatrixTiling> MatrixTiling::of(const Problem& problem, const MatrixShape& shape) {
  const Coverage y = coverage(problem.geometry.y, problem.result);
  const Coverage x = coverage(problem.geometry.x, problem.result);
  if (larger(y.filter, x.filter) > shape.period()) return std::nullopt;
  MatrixTiling tiling{correlation_of(problem, {y.whole, x.whole})};
  Correlation& correlation = tiling.correlation;
  const bool is_weight = correlation.is_weight_gradient();
  TileSet& signal = correlation.left;
  TileSet& image = is_weight ? correlation.right : correlation.result;
  if (!cut_axis(signal.y, image.y, y, shape, 1, tiling.signal.y, tiling.image.y, tiling.lag_y) ||
      !cut_axis(signal.x, image.x, x, shape, packet_size(problem.dtype), tiling.signal.x,
                tiling.image.x, tiling.lag_x) ||
      product(correlation.batch, signal.y.tiles, signal.x.tiles) >= kMaxGridExtent)
    return std::nullopt;
  correlation.extents = correlation_extents(problem, int64_t{signal.y.tiles} * signal.x.tiles);
  return tiling;
}

bool MatrixTiling::suits(const Search& search, int most_terms) {
  const Problem& problem = search.problem;
  return search.has_coverage && element_bytes(problem.dtype) == sizeof(uint16_t) &&
         problem.sources() <= (problem.result == Role::kWeight ? 1 : most_terms) &&
         larger(problem.geometry.y.stride, problem.geometry.x.stride) <= kMostMatrixStride &&
         uses_matrix_cores(search, problem.dtype) && search.offsets_fit_32_bits();
}

bool MatrixTiles::supports(const Search& search) {
  return MatrixTiling::suits(search, kMostMatrixTerms);
}

void MatrixTiles::offer(Search& search) {
  for (int index = 0; index < static_cast<int>(std::size(kMatrixShapes)); ++index) {
    if (!search.allows("shape", index)) continue;
    if (const auto tiling = MatrixTiling::of(search.problem, kMatrixShapes[index]))
      offer_shape(search, index, *tiling);
  }
}

MatrixTiling MatrixTiling::planned(const Problem& problem, const MatrixShape& shape) {
  if (const std::optional<MatrixTiling> tiling = of(problem, shape)) return *tiling;
  throw std::logic_error("torch_convkit: a filter does not fit its planned tile");
}

Needs MatrixTiles::needs(const Problem& problem, const DeviceLimits& /*device*/,
                         const Config& config) {
  if (problem.result != Role::kWeight) return {problem.sources()};
  const MatrixTiling tiling = MatrixTiling::planned(problem, kMatrixShapes[config.shape]);
  return {2, tiling.partial_sums(problem, config.share, nullptr).bytes(problem.dtype)};
}

}  // namespace convkit::gpu
