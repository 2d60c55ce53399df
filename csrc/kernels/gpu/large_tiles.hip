// Tiles of any size and precision, through the workspace: real columns; then rows, product and
// inverse rows in one kernel; then inverse columns.
//
// A long 1-D line is wound into a tile row after row. Its columns are then the first step of a
// factored transform, and the twiddles between the steps are folded into the rows' first pass.
#include "gpu/algorithms.h"
#include "gpu/large_passes.h"

namespace convkit::gpu {
namespace {

class LargeEngine {
 public:
  LargeEngine(const Correlation& correlation, const Plan& plan, DType real, char* workspace,
              const Queue& queue)
      : correlation_(correlation),
        tile_{LinePasses(plan.tile.height / 2, largest_first_radix(real, queue.device)),
              LinePasses(plan.tile.width, largest_first_radix(real, queue.device)),
              columns_per_workgroup(plan.tile, real, queue.device),
              rows_per_workgroup(plan.tile, real, queue.device),
              plan.wound,
              real},
        layout_(plan.tile, plan.chunk, correlation.extents, real),
        workspace_(workspace),
        queue_(queue) {}

  int* flag() const {
    return correlation_.is_weight_gradient() ? nullptr
                                             : reinterpret_cast<int*>(workspace_ + layout_.flag);
  }

  void transform_right(const Chunk& chunk) {
    ColumnJob job = column_job(correlation_.right, right_box(chunk), layout_.right);
    job.flag_to_clear = flag_is_clear_ ? nullptr : flag();
    flag_is_clear_ = true;
    launch_column_transforms(job, queue_);
    on_rows(launch_row_transforms, chunk, job.box, layout_.right);
  }

  void transform_left(const Chunk& chunk) const {
    ColumnJob job = column_job(correlation_.left, left_box(chunk), layout_.left);
    job.flag_to_set = flag();
    launch_column_transforms(job, queue_);
    if (correlation_.extents.terms > 1)
      on_rows(launch_row_transforms, chunk, job.box, layout_.left);
  }

  void multiply(const Chunk& chunk) const {
    on_rows(launch_row_products, chunk, result_box(chunk), layout_.result);
  }

  void invert(const Chunk& chunk) const {
    launch_column_inverses(column_job(correlation_.result, result_box(chunk), layout_.result),
                           queue_);
  }

 private:
  ColumnJob column_job(const TileSet& set, const TileBox& box, int64_t offset) const {
    return {correlation_, set, box, tile_, workspace_ + offset, nullptr, nullptr};
  }

  void on_rows(decltype(launch_row_products)& launcher, const Chunk& chunk, const TileBox& box,
               int64_t offset) const {
    RowJob job{tile_,
               chunk.size,
               workspace_ + layout_.left,
               workspace_ + layout_.right,
               workspace_ + offset,
               correlation_.extents.terms > 1,
               chunk.first.terms > 0};
    // Few spectra get larger teams, up to a thread for each inner block, to reach all processors.
    int& rows = job.tile.rows;
    while (rows > 1 &&
           box.count() * (tile_.column_passes.length / rows) < queue_.device.processors &&
           kLargeTileThreads / rows < tile_.width() / kInnerRadix) {
      rows /= 2;
    }
    launcher(job, box.count(), queue_);
  }

  const Correlation& correlation_;
  LargeTile tile_;
  LargeLayout layout_;
  char* workspace_;
  const Queue& queue_;
  bool flag_is_clear_ = false;
};

}  // namespace

void run_large_tiles(const Problem& problem, const Plan& plan, char* workspace,
                     const Queue& queue) {
  const Correlation correlation =
      correlation_of(problem, plan.wound ? Tile{1, static_cast<int>(plan.tile.area())} : plan.tile);
  zero_dropped_taps(problem, queue);
  LargeEngine engine(correlation, plan, arithmetic_type(problem.dtype), workspace, queue);
  run_in_chunks(correlation.extents, plan.chunk, engine);
  if (engine.flag() != nullptr) mark_non_finite(correlation, engine.flag(), queue);
}

}  // namespace convkit::gpu
