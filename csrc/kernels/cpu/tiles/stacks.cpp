// Volumes (spectral/stack_pass.h): the threads take whole tiles through their transforms, and bins
// through the sums along the depth.
#include <deque>

#include "cpu/shared/mending.h"
#include "cpu/tiles/depth_lines.h"
#include "cpu/tiles/tile_fft.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

template <class Real>
class Engine {
 public:
  using Value = Complex<Simd<Real>>;

  // For the pass that is `index`-th.
  Engine(const Problem& problem, int64_t index, const StackedTiles::Config& config,
         const TileFft<Real>& fft, char* workspace, const Pool& pool)
      : pass_(problem, config.grid(), config.chunk.targets, index),
        layout_(config, pass_, kSimdBytes),
        fft_(fft),
        workspace_(workspace),
        pool_(pool),
        threads_(config.threads) {
    if (pass_.is_weight) return;
    for (int64_t target = index; target < problem.targets(); target += pass_.passes)
      targets_.emplace_back(Stacks(problem, config.grid(), target), pool);
  }

  void run(const StackExtents& chunk) {
    pass_.run(chunk, *this);
    for (const Target& target : targets_) target.mender.mend(kZero);
  }

  void transform_right(const TileBox& box) {
    const TileSet& set = pass_.correlation.right;
    for_each_tile(set, box, layout_.right, [&](const Item& tile) {
      transform(set, tile,
                pass_.is_weight                         ? Operand::kUnscreened
                : is_faint(pass_.target_of(tile.place)) ? Operand::kFaintFilter
                                                        : Operand::kFilter);
    });
  }

  void transform_left(const TileBox& box) {
    const TileSet& set = pass_.correlation.left;
    for_each_tile(set, box, layout_.left, [&](const Item& tile) {
      const int troubles =
          transform(set, tile, pass_.is_weight ? Operand::kUnscreened : Operand::kScreened);
      for (Target& target : targets_)
        target.mender.note(tile.window.sample, tile.place.group / pass_.sources, troubles);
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
    const TileSet& set = pass_.correlation.result;
    const Bias& bias = pass_.correlation.bias;
    for_each_tile(set, box, layout_.result, [&](const Item& tile) {
      if (!is_within(static_cast<int>(tile.place.minor), pass_.depth.folds.samples)) return;
      add_echoes(tile);
      for (int block = 0; block < fft_.blocks(); ++block)
        fft_.invert_rows(set, tile.window, block, tile.spectrum);
      int64_t group = tile.place.group;
      const Real shift = bias_at<Real>(bias.data, bias.dtype, group * bias.columns);
      const bool restores = !pass_.is_weight && is_faint(group);
      bool is_finite = true;
      for (int strip = 0; strip < fft_.strips(set, tile.window); ++strip) {
        is_finite &=
            fft_.invert_strip(set, tile.window, strip, shift, restores, tile.line, tile.spectrum);
      }
      if (is_finite || pass_.is_weight) return;
      Target& target = targets_[take_digit(group, pass_.whole.targets)];
      target.mender.note(tile.window.sample, group, kOverflow);
    });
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

  // One of each group's target channels.
  struct Target {
    FaintFilters<Real> faint;
    Mender mender;

    Target(const Stacks& stacks, const Pool& pool)
        : faint(stacks.correlation, stacks.depth), mender(stacks.correlation, pool, stacks.depth) {}
  };

  bool is_faint(int64_t channel) const {
    const Target& target = targets_[take_digit(channel, pass_.whole.targets)];
    return target.faint.at(channel, 0);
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
    const Echoes slices = &set == &pass_.correlation.left ? pass_.depth.echoes : Echoes{};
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

  StackPass pass_;
  StackLayout layout_;
  const TileFft<Real>& fft_;
  char* workspace_;
  const Pool& pool_;
  int threads_;
  std::deque<Target> targets_;  // none for a weight gradient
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
    for (int64_t index = 0; index < problem.targets() / config.chunk.targets; ++index)
      Engine(problem, index, config, fft, workspace, pool).run(config.chunk);
  });
  if (problem.result == Role::kWeight && needs_mending(problem)) mend_volume_filters(problem, pool);
}

}  // namespace convkit::cpu
