#include "gpu/chip/tile_spectra.h"
#include "gpu/chip_stacks/algorithm.h"

namespace convkit::gpu {
namespace {

class ChipStackEngine {
 public:
  ChipStackEngine(const StackPass& pass, const ChipStacks::Config& config, char* workspace,
                  const Queue& queue)
      : pass_(pass),
        config_(config),
        layout_(config.tile(), pass, config.chunk),
        workspace_(workspace),
        queue_(queue),
        flag_to_clear_(flag()) {}

  TroubleFlags troubles() const { return {nullptr, 0, flag()}; }

  void transform_right(const TileBox& box) {
    SpectraJob job = job_for(pass_.sets.right, box, layout_.spectra.right);
    job.flag_to_clear = std::exchange(flag_to_clear_, nullptr);
    launch_tile_transforms(job, Start::kInTurn, queue_);
    left_start_ = Start::kEarly;
  }

  void transform_left(const TileBox& box) {
    SpectraJob job = job_for(pass_.sets.left, box, layout_.spectra.left);
    job.slices = pass_.depth.echoes;
    if (!pass_.is_weight) job.flag_to_set = flag();
    launch_tile_transforms(job, std::exchange(left_start_, Start::kInTurn), queue_);
  }

  void sum(const DepthSums& sums) const {
    launch_depth_sums(sums, layout_.spectra.in(workspace_, config_.tile().odd_bins()),
                      DType::kFloat32, queue_);
  }

  void invert(const TileBox& box) const {
    SpectraJob job = job_for(pass_.sets.result, box, layout_.spectra.result);
    job.flag_to_set = flag();
    job.bias = pass_.sets.bias;
    job.slices = pass_.depth.folds;
    launch_tile_inverses(job, queue_);
  }

 private:
  int* flag() const { return reinterpret_cast<int*>(workspace_ + layout_.flag); }

  SpectraJob job_for(const TileSet& set, const TileBox& box, int64_t offset) const {
    return {set,
            box,
            config_.side,
            config_.slots,
            {reinterpret_cast<Complex<float>*>(workspace_ + offset)}};
  }

  const StackPass& pass_;
  const ChipStacks::Config& config_;
  ChipStackLayout layout_;
  char* workspace_;
  const Queue& queue_;
  int* flag_to_clear_;
  Start left_start_ = Start::kInTurn;  // it may run beside the right operand's transform
};

}  // namespace

void ChipStacks::run(const Problem& problem, const Config& config, char* workspace,
                     const Queue& queue) {
  run_stacks(problem, config.tile(), config.chunk, queue, [&](const StackPass& pass) {
    return ChipStackEngine(pass, config, workspace, queue);
  });
}

}  // namespace convkit::gpu
