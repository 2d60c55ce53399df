// Volumes (spectral/stack_pass.h): columns, rows, the sums along the depth, inverse rows and
// inverse columns, each through the workspace.
#include "gpu/large_tiles/passes.h"
#include "gpu/large_tiles/stack_layout.h"

namespace convkit::gpu {
namespace {

class StackEngine {
 public:
  StackEngine(const StackPass& pass, const LargeStacks::Config& config, char* workspace,
              const Queue& queue)
      : pass_(pass),
        shape_(stack_shape(config, pass, queue.device)),
        layout_(shape_, pass, config.chunk),
        tile_(config, shape_.real),
        workspace_(workspace),
        queue_(queue),
        columns_{tile_, shape_.columns, {}, {}, flags(), overflow_flag(), true} {}

  TroubleFlags troubles() const { return {flags(), layout_.flag_count, overflow_flag()}; }

  // It waits for the left operand, so that their columns share a launch.
  void transform_right(const TileBox& box) {
    columns_.right = column_work(shape_, pass_.sets.right, box,
                                 {workspace_ + layout_.spectra.right, shape_.right});
  }

  void transform_left(const TileBox& box) {
    columns_.left =
        column_work(shape_, pass_.sets.left, box, {workspace_ + layout_.spectra.left, shape_.left});
    columns_.left.slices = pass_.depth.echoes;
    launch_column_transforms(columns_, Start::kInTurn, queue_);
    for (ColumnWork* work : {&columns_.right, &columns_.left}) {
      if (std::exchange(work->workgroups, 0) > 0)
        launch_row_transforms(rows_in_place(tile_, shape_, *work), Start::kInTurn, queue_);
    }
    columns_.clears_flags = false;
  }

  void sum(const DepthSums& sums) const {
    launch_depth_sums(sums, layout_.spectra.in(workspace_, tile_.values()), shape_.real, queue_);
  }

  void invert(const TileBox& box) const {
    ColumnWork work = column_work(shape_, pass_.sets.result, box,
                                  {workspace_ + layout_.spectra.result, shape_.result});
    work.slices = pass_.depth.folds;
    launch_row_inverses(rows_in_place(tile_, shape_, work), queue_);
    launch_column_inverses({tile_, shape_.columns, work, pass_.sets.bias, overflow_flag(), 0},
                           queue_);
  }

 private:
  int* flags() const {
    return pass_.is_weight ? nullptr : reinterpret_cast<int*>(workspace_ + layout_.flags);
  }
  int* overflow_flag() const { return reinterpret_cast<int*>(workspace_ + layout_.overflow_flag); }

  const StackPass& pass_;
  LargeShape shape_;
  StackLayout layout_;
  LargeTile tile_;
  char* workspace_;
  const Queue& queue_;
  ColumnJob columns_;
};

}  // namespace

void LargeStacks::run(const Problem& problem, const Config& config, char* workspace,
                      const Queue& queue) {
  run_stacks(problem, config.grid(), config.chunk, queue,
             [&](const StackPass& pass) { return StackEngine(pass, config, workspace, queue); });
}

}  // namespace convkit::gpu
