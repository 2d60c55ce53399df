#include "gpu/matrix_tiles/wide_layout.h"
#include "gpu/shared/gemm_costs.h"

namespace convkit::gpu {
namespace {

// Cycles of one of a processor's schedulers, for one block.
const Cost kProductCycles{"gpu.wide_matrix_tiles.product_cycles", 14};
const Cost kFoldCycles{"gpu.wide_matrix_tiles.fold_cycles", 25};
const Cost kBinCycles{"gpu.wide_matrix_tiles.bin_cycles", 110};
const Cost kMoveCycles{"gpu.wide_matrix_tiles.move_cycles", 39};  // of samples that move singly
const Cost kGatherCycles{"gpu.wide_matrix_tiles.gather_cycles", 25};
const Cost kTileCycles{"gpu.wide_matrix_tiles.tile_cycles", 230};  // of a wavefront
const Cost kWeightFactor{"gpu.wide_matrix_tiles.weight_factor", 1.2};
const Cost kWeightLoneFactor{"gpu.wide_matrix_tiles.weight_lone_factor", 1.2};
const Cost kLoneFactor{"gpu.wide_matrix_tiles.lone_factor", 1.7};
const Cost kTurnCycles{"gpu.wide_matrix_tiles.turn_cycles", 1300};  // at its barriers
// Of a workgroup.
const Cost kSetupCycles{"gpu.wide_matrix_tiles.setup_cycles", 1300};
const Cost kTapBlockCycles{"gpu.wide_matrix_tiles.tap_block_cycles", 870};
const Cost kFetchCycles{"gpu.wide_matrix_tiles.fetch_cycles", 850};  // with one buffer
const Cost kWaitCycles{"gpu.wide_matrix_tiles.wait_cycles",
                       940};  // for samples that are loaded singly
// Of the launch for the filters.
const Cost kFilterSeconds{"gpu.wide_matrix_tiles.filter_seconds", 2.6e-6};
const Cost kFilterBlockCycles{"gpu.wide_matrix_tiles.filter_block_cycles", 65};  // of a processor

class Offers {
 public:
  Offers(Search& search, int index, const MatrixTiling& tiling)
      : search_(search),
        costs_(search.costs),
        problem_(search.problem),
        index_(index),
        shape_(kWideShapes[index]),
        tiling_(tiling),
        is_weight_(problem_.result == Role::kWeight),
        filters_(shape_, tiling.filter_set()),
        tap_rows_(ceil_div(tiling.filter_set().y.count, kFoldedSide / 2)),
        tap_columns_(ceil_div(tiling.filter_set().x.count, kFoldedSide / 2)) {}

  void make() const {
    const int room = search_.device.shared_bytes;
    if (is_weight_ ? !has_wide_sums(shape_, room) : filters_.shared_bytes > room) return;
    const int most_tiles = is_weight_ ? kMostWidePairs : kMostMatrixTiles;
    for (const int buffers : {1, 2}) {
      if (WideLayout(shape_, tiling_, buffers).bytes > room) return;
      if (const auto forced = search_.forced("share")) {
        if (*forced > 0 && *forced <= most_tiles) offer(static_cast<int>(*forced), buffers);
        continue;
      }
      int last = 0;
      for (int most = 1; last < tiling_.tiles() && most < 2 * most_tiles;
           most += larger(most / 2, 1)) {
        const auto share = static_cast<int>(even_piece(tiling_.tiles(), smaller(most, most_tiles)));
        if (share != std::exchange(last, share)) offer(share, buffers);
      }
    }
  }

 private:
  double sample_blocks() const { return product(kQuarters, shape_.signal, shape_.signal); }
  int signal_width() const { return tiling_.signal.width(tiling_.correlation.left); }
  int image_width() const { return tiling_.image.width(tiling_.image_set()); }

  // Of all wavefronts, for one term of a tile or for one pair.
  double turn_cycles() const {
    const double frequencies = shape_.frequencies;
    const double products = kQuarters * frequencies *
                            (2 * shape_.signal * (frequencies + shape_.signal) +
                             (is_weight_ ? frequencies * tap_rows_ : 0));
    const double moves = sample_blocks() * row_access_waste(problem_) *
                         (1.0 / signal_width() + 1 / product(image_width(), problem_.sources()));
    const double cycles = products * costs_[kProductCycles] +
                          2 * sample_blocks() * costs_[kFoldCycles] +
                          kQuarters * frequencies * frequencies * costs_[kBinCycles] +
                          frequencies * costs_[kTileCycles] +
                          (problem_.sources() > 1 ? sample_blocks() * costs_[kGatherCycles] : 0);
    return cycles * (is_weight_ ? costs_[kWeightFactor] : 1) + moves * costs_[kMoveCycles];
  }

  double wait_cycles(int buffers) const {
    const auto of_tile = [&](int width) {
      return width == 1 || !search_.device.async_copies ? shape_.signal * costs_[kWaitCycles] : 0;
    };
    return of_tile(signal_width()) + (is_weight_ ? of_tile(image_width()) : 0) +
           costs_[kTurnCycles] + (buffers == 1 ? costs_[kFetchCycles] : 0);
  }

  double other_launch_seconds(int share) const {
    if (is_weight_) {
      return partial_sum_seconds(
                 search_, tiling_.partial_sums(problem_, share, nullptr).bytes(problem_.dtype)) +
             dropped_tap_seconds(search_);
    }
    const double blocks =
        product(shape_.frequencies, 1 + tap_rows_, shape_.frequencies + tap_columns_);
    const double filters = product(problem_.geometry.filters());
    return costs_[kFilterSeconds] +
           overlapped(std::ceil(filters / search_.device.processors) * blocks *
                          costs_[kFilterBlockCycles] * costs_[kCycleSeconds],
                      memory_seconds(search_, filters * filters_.record_bytes));
  }

  void offer(int share, int buffers) const {
    const int threads = shape_.frequencies * search_.device.wavefront_size;
    const int resident =
        resident_workgroups(search_.device, threads, threads * wide_resident(shape_),
                            WideLayout(shape_, tiling_, buffers).bytes);
    const double turns = product(share, problem_.sources());
    const double setup =
        costs_[kSetupCycles] +
        (is_weight_ ? product(tap_rows_, 1 + tap_columns_, costs_[kTapBlockCycles]) : 0);
    const double busy = (turns * turn_cycles() + setup) / kSchedulers;
    const double alone = setup + turns * (turn_cycles() / shape_.frequencies *
                                              costs_[is_weight_ ? kWeightLoneFactor : kLoneFactor] +
                                          wait_cycles(buffers));
    const double workgroups =
        product(problem_.geometry.filters() / problem_.sources(), ceil_div(tiling_.tiles(), share));
    search_.offer<WideMatrixTiles>(
        {index_, shape_.period(), share, buffers},
        costs_[kLaunchSeconds] + other_launch_seconds(share) +
            overlapped(
                workgroup_seconds(search_, workgroups, resident, busy, alone),
                memory_seconds(search_, search_.tensor_bytes() * row_access_waste(problem_))));
  }

  Search& search_;
  const CostTable& costs_;
  const Problem& problem_;
  int index_;
  const MatrixShape& shape_;
  const MatrixTiling& tiling_;
  bool is_weight_;
  WideFilterLayout filters_;
  // In blocks.
  int tap_rows_;
  int tap_columns_;
};

}  // namespace

bool WideMatrixTiles::supports(const Search& search) {
  return MatrixTiling::suits(search, kMostWideTerms);
}

void WideMatrixTiles::offer(Search& search) {
  for (int index = 0; index < static_cast<int>(std::size(kWideShapes)); ++index) {
    if (!search.allows("shape", index)) continue;
    if (const auto tiling = MatrixTiling::of(search.problem, kWideShapes[index]))
      Offers(search, index, *tiling).make();
  }
}

Needs WideMatrixTiles::needs(const Problem& problem, const DeviceLimits& /*device*/,
                             const Config& config) {
  const MatrixShape& shape = kWideShapes[config.shape];
  const MatrixTiling tiling = MatrixTiling::planned(problem, shape);
  return {2, problem.result == Role::kWeight
                 ? tiling.partial_sums(problem, config.share, nullptr).bytes(problem.dtype)
                 : problem.geometry.filters() *
                       WideFilterLayout(shape, tiling.filter_set()).record_bytes};
}

}  // namespace convkit::gpu
