// Tiles of any size and precision, through the workspace: real columns; then rows, product and
// inverse rows in one kernel; then inverse columns.
//
// Lines too long for the chip are wound into a tile row after row. Its columns are then the first
// step of a factored transform, and the twiddles between the steps are folded into the rows' first
// pass.
#include "gpu/large_tiles/passes.h"
#include "gpu/shared/mend_results.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {
namespace {

class LargeEngine {
 public:
  LargeEngine(const Correlation& correlation, const LargeTiles::Config& config, DType real,
              char* workspace, const Queue& queue)
      : correlation_(correlation),
        shape_(config, correlation, real, queue.device),
        layout_(shape_, config.chunk),
        tile_(config, real),
        workspace_(workspace),
        queue_(queue),
        columns_{tile_,   shape_.columns,  {},   {},
                 flags(), overflow_flag(), true, zero_test_spacing()} {}

  TroubleFlags troubles() const {
    return {flags(), flags() == nullptr ? 0 : flag_count_, overflow_flag(),
            columns_.rows_per_zero_test == 0};
  }

  // The transforms wait for multiply(), so that those of the two operands can run together.
  void transform_right(const Chunk& chunk) {
    columns_.right = column_work(shape_, correlation_.right, right_box(chunk), right());
  }
  void transform_left(const Chunk& chunk) {
    columns_.left = column_work(shape_, correlation_.left, left_box(chunk), left());
  }

  void multiply(const Chunk& chunk) {
    transform_operands();
    const int64_t spectra = result_box(chunk).count();
    const RowTeams teams = shape_.product_teams(spectra, chunk.size.terms);
    const RowJob job{tile_,
                     teams,
                     shape_.row_workgroups(spectra, teams),
                     chunk.size,
                     left(),
                     right(),
                     result(),
                     layout_.carries < 0 ? nullptr : workspace_ + layout_.carries,
                     shape_.left_is_finished,
                     chunk.first.terms > 0};
    (shape_.right_is_finished ? launch_row_products : launch_row_pairs)(job, queue_);
  }

  void invert(const Chunk& chunk) const {
    launch_column_inverses({tile_, shape_.columns,
                            column_work(shape_, correlation_.result, result_box(chunk), result()),
                            correlation_.bias, overflow_flag()},
                           queue_);
  }

 private:
  // One column tests for a whole wound line, so only where it has no more to test than its rows.
  int zero_test_spacing() const {
    constexpr int kWidest = 1 << 20;  // so that a team's stride fits 32 bits
    const int spacing = rows_per_zero_test(correlation_, tile_.winds_x ? &TileSet::x : &TileSet::y);
    return tile_.across > 0 && product(spacing, tile_.across) < tile_.width()
               ? 0
               : smaller(spacing, kWidest);
  }

  int* flags() const {
    return correlation_.is_weight_gradient() ? nullptr
                                             : reinterpret_cast<int*>(workspace_ + layout_.flags);
  }
  int* overflow_flag() const { return reinterpret_cast<int*>(workspace_ + layout_.overflow_flag); }

  LargeSpectra left() const { return {workspace_ + layout_.left, shape_.left}; }
  LargeSpectra right() const { return {workspace_ + layout_.right, shape_.right}; }
  LargeSpectra result() const { return {workspace_ + layout_.result, shape_.result}; }

  void transform_operands() {
    if (shape_.right_goes_ahead() && columns_.right.workgroups > 0) {
      ColumnJob ahead = columns_;
      ahead.left.workgroups = columns_.right.workgroups = 0;
      launch_column_transforms(ahead, Start::kInTurn, queue_);
      if (shape_.right_is_finished) finish_rows(ahead.right, Start::kEarly);
      launch_column_transforms(columns_, Start::kEarly, queue_);
    } else {
      launch_column_transforms(columns_, Start::kInTurn, queue_);
      if (shape_.right_is_finished) finish_rows(columns_.right, Start::kInTurn);
    }
    if (shape_.left_is_finished) finish_rows(columns_.left, Start::kInTurn);
    if (columns_.clears_flags) flag_count_ = columns_.left.workgroups;
    columns_.clears_flags = false;
    columns_.left.workgroups = columns_.right.workgroups = 0;
  }

  void finish_rows(const ColumnWork& work, Start start) const {
    if (work.workgroups > 0)
      launch_row_transforms(rows_in_place(tile_, shape_, work), start, queue_);
  }

  const Correlation& correlation_;
  LargeShape shape_;
  LargeLayout layout_;
  LargeTile tile_;
  char* workspace_;
  const Queue& queue_;
  ColumnJob columns_;
  int64_t flag_count_ = 0;  // of the first chunk, which is the largest
};

}  // namespace

void LargeTiles::run(const Problem& problem, const Config& config, char* workspace,
                     const Queue& queue) {
  const Correlation correlation = correlation_of(problem, config.grid());
  zero_dropped_taps(problem, queue);
  LargeEngine engine(correlation, config, arithmetic_type(problem.dtype), workspace, queue);
  run_in_chunks(correlation.extents, config.chunk, engine);
  if (needs_mending(problem)) mend_results(correlation, engine.troubles(), queue);
}

}  // namespace convkit::gpu
