// Volumes (spectral/stack_pass.h): the threads take whole tiles through their transforms, and bins
// through the sums along the depth.
#include <optional>

#include "cpu/shared/mending.h"
#include "cpu/tiles/depth_lines.h"
#include "cpu/tiles/tile_fft.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

template <class Real>
class Engine {
 public:
  using Value = Complex<Simd<Real>>;

  Engine(const StackPass& pass, const StackedTiles::Config& config, const TileFft<Real>& fft,
         char* workspace, const Pool& pool)
      : pass_(pass),
        layout_(config, pass, kSimdBytes),
        fft_(fft),
        workspace_(workspace),
        pool_(pool),
        threads_(config.threads) {
    if (pass.is_weight) return;
    faint_.emplace(pass.of_all_targets(), pass.depth);
    mender_.emplace(pass.of_all_targets(), pool, pass.depth);
  }

  void transform_right(const TileBox& box) {
    const TileSet& set = pass_.sets.right;
    for_each_tile(set, box, layout_.right, [&](const Item& tile) {
      transform(set, tile,
                pass_.is_weight                         ? Operand::kUnscreened
                : is_faint(pass_.target_of(tile.place)) ? Operand::kFaintFilter
                                                        : Operand::kFilter);
    });
  }

  void transform_left(const TileBox& box) {
    const TileSet& set = pass_.sets.left;
    for_each_tile(set, box, layout_.left, [&](const Item& tile) {
      const int troubles =
          transform(set, tile, pass_.is_weight ? Operand::kUnscreened : Operand::kScreened);
      note(tile, tile.place.group / pass_.sources, troubles);
    });
  }

  void sum(const DepthSums& sums) const {
    const int64_t gathers = ceil_div(layout_.bins, kGatheredBins);
    in_parallel(sums.groups * gathers, [&](Range own, Value* scratch) {
      DepthLines<Real> lines(layout_, sums, workspace_, scratch);
      for (int64_t index = own.first; index < own.stop; ++index)
        lines.sum(static_cast<int>(index / gathers), index % gathers * kGatheredBins);
    });
  }

  void invert(const TileBox& box) {
    const TileSet& set = pass_.sets.result;
    const Bias& bias = pass_.sets.bias;
    for_each_tile(set, box, layout_.result, [&](const Item& tile) {
      if (!is_within(static_cast<int>(tile.place.minor), pass_.depth.folds.samples)) return;
      add_echoes(tile);
      for (int block = 0; block < fft_.blocks(); ++block)
        fft_.invert_rows(set, tile.window, block, tile.spectrum);
      const StackPass::Target target = pass_.target_at(tile.place.group);
      const Real shift = bias_at<Real>(bias.data, bias.dtype, tile.place.group * bias.columns);
      for (int strip = 0; strip < fft_.strips(set, tile.window); ++strip) {
        const bool is_finite = fft_.invert_strip(set, tile.window, strip, shift, is_faint(target),
                                                 tile.line, tile.spectrum);
        note(tile, target.group, is_finite ? 0 : kOverflow);
      }
    });
  }

  void mend() const {
    if (mender_) mender_->mend(kZero);
  }

 private:
  using Operand = typename TileFft<Real>::Operand;

  // One tile in the hands of one thread.
  struct Item {
    TileBox::Place place;
    Window window;
    Value* spectrum;
    Value* line;
  };

  bool is_faint(const StackPass::Target& target) const {
    return faint_ && faint_->at(target.group, target.column);
  }

  void note(const Item& tile, int64_t group, int troubles) {
    if (mender_ && troubles != 0) mender_->note(tile.window.sample, group, troubles);
  }

  // The slices of the margins are only read.
  void add_echoes(const Item& tile) const {
    const auto own = static_cast<int>(tile.place.minor);
    pass_.depth.folds.for_repeats(own, /*itself=*/false, [&](int slice) {
      const Value* const echo = tile.spectrum + (slice - own) * layout_.tile_pitch;
      std::transform(echo, echo + layout_.bins, tile.spectrum, tile.spectrum, std::plus<>());
    });
  }

  // Calls body(a part of [0, count), scratch) in each thread.
  template <class Body>
  void in_parallel(int64_t count, const Body& body) const {
    pool_.run(threads_, [&](int64_t thread) {
      char* const scratch = workspace_ + layout_.scratch + thread * layout_.scratch_bytes;
      body(Range::part(count, thread, threads_), reinterpret_cast<Value*>(scratch));
    });
  }

  template <class Body>
  void for_each_tile(const TileSet& set, const TileBox& box, int64_t section,
                     const Body& body) const {
    const Echoes slices = &set == &pass_.sets.left ? pass_.depth.echoes : Echoes{};
    // Channels-last groups share their cache lines, so one thread takes them in turn.
    const int64_t together = set.group_stride < set.x.stride ? box.groups : 1;
    in_parallel(box.count(), [&](Range own, Value* scratch) {
      for (int64_t turn = own.first; turn < own.stop; ++turn) {
        const int64_t index = turn % together * (box.count() / together) + turn / together;
        const TileBox::Place place = box.at(index);
        const int slice = slices.sample_of(static_cast<int>(place.minor));
        body(Item{place, set.window(place.group, place.major, slice),
                  reinterpret_cast<Value*>(workspace_ + section) + index * layout_.tile_pitch,
                  scratch});
      }
    });
  }

  // Returns the troubles of the samples that it has screened.
  int transform(const TileSet& set, const Item& tile, Operand operand) const {
    int troubles = 0;
    for (int strip = 0; strip < fft_.strips(set, tile.window); ++strip)
      troubles |= fft_.transform_strip(set, tile.window, strip, operand, tile.line, tile.spectrum);
    for (int block = 0; block < fft_.blocks(); ++block)
      fft_.transform_rows(set, tile.window, block, tile.spectrum);
    return troubles;
  }

  const StackPass& pass_;
  StackLayout layout_;
  const TileFft<Real>& fft_;
  char* workspace_;
  const Pool& pool_;
  int threads_;
  // A weight gradient has neither.
  std::optional<FaintFilters<Real>> faint_;
  std::optional<Mender> mender_;
};

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void StackedTiles::run<Isa::CONVKIT_ISA>(const Problem& problem, const Config& config,
                                         char* workspace, const Pool& pool) {
  using namespace CONVKIT_ISA;
  with_arithmetic(problem.dtype, [&](auto real) {
    const TileFft<decltype(real)> fft(config, workspace);
    StackPass pass(problem, config.grid(), config.chunk.targets);
    Engine engine(pass, config, fft, workspace, pool);
    pass.run(config.chunk, engine);
    engine.mend();
  });
  if (problem.result == Role::kWeight && needs_mending(problem)) mend_volume_filters(problem, pool);
}

}  // namespace convkit::cpu
