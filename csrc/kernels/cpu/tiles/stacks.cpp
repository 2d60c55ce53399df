// Volumes (spectral/stacks.h): the threads take whole tiles through their transforms, and bins
// through the sums along the depth.
#include <optional>

#include "cpu/shared/mending.h"
#include "cpu/tiles/stack_layout.h"
#include "cpu/tiles/tile_fft.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

// One thread's sums along the depth, for a few neighbouring bins at a time.
template <class Real>
class DepthLines {
 public:
  using Value = Complex<Simd<Real>>;

  DepthLines(const StackLayout& layout, const DepthSums& sums, char* workspace, Value* scratch)
      : layout_(layout), sums_(sums), workspace_(workspace), scratch_(scratch) {}

  void sum(int64_t group, int64_t first_bin) {
    first_bin_ = first_bin;
    bins_ = smaller(layout_.bins - first_bin, kGatheredBins);
    for (int64_t index = 0; index < sums_.stacks; ++index) {
      const int64_t stack = group * sums_.stacks + index;
      gather(layout_.left, stack, sums_.lefts, kLeft);
      if (index == 0 || !sums_.shares_right)
        gather(layout_.right, sums_.shares_right ? group : stack, sums_.rights, kRight);
      for (int64_t bin = 0; bin < bins_; ++bin) {
        for (int first = 0; first < sums_.results; first += kDepthBlock)
          add_block(bin, first, index == 0 || sums_.shares_right);
      }
      if (sums_.shares_right) scatter(stack);
    }
    if (!sums_.shares_right) scatter(group);
  }

 private:
  enum Line { kLeft, kRight, kTotals, kCarries, kLines };

  // The right one has a block of zeros on both sides. Zeros beside the left one would spread a
  // non-finite tap over slices that it misses.
  Value* line(Line which, int64_t bin) const {
    return scratch_ + (bin * kLines + which) * layout_.line_pitch + kDepthBlock;
  }

  Value* first_tile(int64_t section, int64_t stack, int slices) const {
    return reinterpret_cast<Value*>(workspace_ + section) + stack * slices * layout_.tile_pitch +
           first_bin_;
  }

  void gather(int64_t section, int64_t stack, int slices, Line which) const {
    const Value* from = first_tile(section, stack, slices);
    for (int slice = 0; slice < slices; ++slice, from += layout_.tile_pitch) {
      for (int64_t bin = 0; bin < bins_; ++bin) {
        __builtin_prefetch(from + bin + kGatheredBins, 0, 2);
        line(which, bin)[slice] = from[bin];
      }
    }
    for (int64_t bin = 0; which == kRight && bin < bins_; ++bin) {
      std::fill_n(line(which, bin) - kDepthBlock, kDepthBlock, Value{});
      std::fill_n(line(which, bin) + slices, kDepthBlock, Value{});
    }
  }

  void scatter(int64_t stack) const {
    Value* to = first_tile(layout_.result, stack, sums_.results);
    const int64_t to_carry = (layout_.carries - layout_.result) / int64_t{sizeof(Value)};
    for (int slice = 0; slice < sums_.results; ++slice, to += layout_.tile_pitch) {
      for (int64_t bin = 0; bin < bins_; ++bin) {
        add_part(to[bin], layout_.carries < 0 ? nullptr : to + bin + to_carry,
                 line(kTotals, bin)[slice], sums_.is_first_part);
      }
    }
  }

  void add_block(int64_t bin, int first, bool starts) const {
    const Span read = sums_.lefts_of(first, kDepthBlock);
    Value* const totals = line(kTotals, bin) + first;
    Value* const carries = line(kCarries, bin) + first;
    const bool is_long = read.count > kLongestPlainSum || !sums_.shares_right;
    // A block that reads nothing still takes one turn, which writes its zeros.
    for (int done = 0; done == 0 || done < read.count; done += kLongestPlainSum) {
      Value recent[kDepthBlock];
      static_for<kDepthBlock>([&](int i) CONVKIT_FLATTENED { recent[i] = Value{}; });
      const Value* const left = line(kLeft, bin);
      const Value* const right = line(kRight, bin);
      const int stop = read.first + smaller(read.count, done + kLongestPlainSum);
      for (int64_t slice = read.first + done; slice < stop; ++slice) {
        const Value value = left[slice];
        const Value* const taps = right + (slice - first + sums_.shift);
        static_for<kDepthBlock>(
            [&](int i) CONVKIT_FLATTENED { add_times_conjugate(recent[i], value, taps[-i]); });
      }
      static_for<kDepthBlock>([&](int i) CONVKIT_FLATTENED {
        add_part(totals[i], is_long ? carries + i : nullptr, recent[i], starts && done == 0);
      });
    }
  }

  const StackLayout& layout_;
  const DepthSums sums_;
  char* workspace_;
  Value* scratch_;
  int64_t first_bin_ = 0;
  int64_t bins_ = 0;
};

template <class Real>
class Engine {
 public:
  using Value = Complex<Simd<Real>>;

  Engine(const Stacks& stacks, const StackedTiles::Config& config, const TileFft<Real>& fft,
         char* workspace, const Pool& pool)
      : correlation_(stacks.correlation),
        source_slices_(stacks.depth.echoes),
        layout_(config, stacks, kSimdBytes),
        fft_(fft),
        workspace_(workspace),
        pool_(pool),
        threads_(config.threads) {
    if (stacks.is_weight) return;
    faint_.emplace(correlation_);
    mender_.emplace(correlation_, pool, stacks.depth);
  }

  void transform_right(const TileBox& box) {
    transform(correlation_.right, box, layout_.right, Operand::kFilter);
  }

  void transform_left(const TileBox& box) {
    transform(correlation_.left, box, layout_.left, Operand::kScreened);
  }

  void sum(const DepthSums& sums) const {
    const int64_t gathers = ceil_div(layout_.bins, kGatheredBins);
    in_parallel(sums.groups * gathers, [&](Range own, Value* scratch) {
      DepthLines<Real> lines(layout_, sums, workspace_, scratch);
      for (int64_t index = own.first; index < own.stop; ++index)
        lines.sum(index / gathers, index % gathers * kGatheredBins);
    });
  }

  void invert(const TileBox& box) {
    const TileSet& set = correlation_.result;
    const Bias& bias = correlation_.bias;
    for_each_tile(set, box, layout_.result, [&](const Item& tile) {
      for (int block = 0; block < fft_.blocks(); ++block)
        fft_.invert_rows(set, tile.window, block, tile.spectrum);
      const Real shift = bias_at<Real>(bias.data, bias.dtype, tile.group * bias.columns);
      for (int strip = 0; strip < fft_.strips(set, tile.window); ++strip) {
        const bool is_finite = fft_.invert_strip(set, tile.window, strip, shift,
                                                 is_faint(tile.group), tile.line, tile.spectrum);
        note(tile, is_finite ? 0 : kOverflow);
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
    int64_t group;
    Window window;
    Value* spectrum;
    Value* line;
  };

  bool is_faint(int64_t group) const { return faint_ && faint_->at(group, 0); }

  void note(const Item& tile, int troubles) {
    if (mender_ && troubles != 0) mender_->note(tile.window.sample, tile.group, troubles);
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
    const Echoes slices = &set == &correlation_.left ? source_slices_ : Echoes{};
    // Channels-last groups share their cache lines, so one thread takes them in turn.
    const int64_t together = set.group_stride < set.x.stride ? box.groups : 1;
    in_parallel(box.count(), [&](Range own, Value* scratch) {
      for (int64_t turn = own.first; turn < own.stop; ++turn) {
        const int64_t index = turn % together * (box.count() / together) + turn / together;
        const auto [group, stack, slice] = box.at(index);
        body(Item{group, set.window(group, stack, slices.sample_of(static_cast<int>(slice))),
                  reinterpret_cast<Value*>(workspace_ + section) + index * layout_.tile_pitch,
                  scratch});
      }
    });
  }

  void transform(const TileSet& set, const TileBox& box, int64_t section, Operand in_output) {
    for_each_tile(set, box, section, [&](const Item& tile) {
      Operand operand = mender_ ? in_output : Operand::kUnscreened;
      if (operand == Operand::kFilter && is_faint(tile.group)) operand = Operand::kFaintFilter;
      for (int strip = 0; strip < fft_.strips(set, tile.window); ++strip)
        note(tile,
             fft_.transform_strip(set, tile.window, strip, operand, tile.line, tile.spectrum));
      for (int block = 0; block < fft_.blocks(); ++block)
        fft_.transform_rows(set, tile.window, block, tile.spectrum);
    });
  }

  const Correlation& correlation_;
  Echoes source_slices_;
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
    for (int64_t target = 0; target < problem.targets(); ++target) {
      const Stacks stacks(problem, config.grid(), target);
      Engine engine(stacks, config, fft, workspace, pool);
      stacks.run(config.chunk, engine);
      engine.mend();
    }
  });
  if (problem.result == Role::kWeight && needs_mending(problem)) mend_volume_filters(problem, pool);
}

}  // namespace convkit::cpu
