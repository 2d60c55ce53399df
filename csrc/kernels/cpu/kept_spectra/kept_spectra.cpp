// Deals the tiles to the threads, or each tile's passes to all of them.
#include "cpu/kept_spectra/mending.h"
#include "cpu/kept_spectra/tile_passes.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

template <class Real, int kParts>
class Engine {
 public:
  Engine(const KeptPlan& plan, const KeptJob& job, const Pool& pool)
      : plan_(plan),
        shape_(plan.shape),
        job_(job),
        pool_(pool),
        layout_(plan, kSimdBytes),
        passes_(plan, layout_, job.kept),
        troubles_(shape_.images) {}

  void run() {
    if (job_.transforms_kernel) transform_kernel();
    const int64_t tiles = shape_.images * plan_.image_tiles();
    if (plan_.is_staged) {
      for (int64_t tile = 0; tile < tiles; ++tile) filter_tile(kAllThreads, tile);
    } else {
      pool_.run(plan_.threads, [&](int64_t thread) {
        const Range own = Range::part(tiles, thread, plan_.threads);
        for (int64_t tile = own.first; tile < own.stop; ++tile) filter_tile(thread, tile);
      });
    }
    mend_kept(shape_, job_, troubles_, pool_);
  }

 private:
  using Value = Complex<Simd<Real>>;
  // A team is one thread, by its number, or this.
  static constexpr int64_t kAllThreads = -1;

  // Calls body(turn, a thread's lines) for `count` turns.
  template <class Body>
  void in_turns(int64_t team, int64_t count, const Body& body) const {
    const auto take = [&](int64_t thread, Range turns) {
      auto* const lines = reinterpret_cast<Value*>(job_.workspace + thread * layout_.line_bytes);
      for (int64_t turn = turns.first; turn < turns.stop; ++turn)
        body(static_cast<int>(turn), lines);
    };
    if (team != kAllThreads) return take(team, {0, count});
    pool_.run(plan_.threads,
              [&](int64_t thread) { take(thread, Range::part(count, thread, plan_.threads)); });
  }

  Value* spectrum_of(int64_t team) const {
    return reinterpret_cast<Value*>(job_.workspace + layout_.first_spectrum +
                                    larger(team, 0) * layout_.spectrum_bytes);
  }

  void note(int64_t image, int troubles) {
    if ((troubles & ~troubles_[image].load(std::memory_order_relaxed)) != 0)
      troubles_[image] |= static_cast<uint8_t>(troubles);
  }

  void transform_kernel() {
    // The products conjugate its spectrum, which also turns them into a correlation.
    TileSource<Real> source{static_cast<const Real*>(job_.taps), {}, {}, {}, /*is_kernel=*/true,
                            job_.conjugates ? Real{1} : Real{-1}};
    for (size_t axis = 0; axis < source.axes.size(); ++axis) {
      source.axes[axis] = {shape_.axes[axis].taps, Boundary::kZeros, job_.flips};
      source.used[axis] = {0, shape_.axes[axis].taps};
    }
    if (shape_.is_volume()) return transform_volume(kAllThreads, source, 0, 0);
    in_turns(kAllThreads, passes_.strips(source.used[2]), [&](int strip, Value* line) {
      passes_.transform_strip(source, 0, strip, line, passes_.kept());
    });
    in_turns(kAllThreads, passes_.transform().blocks(), [&](int block, Value* /*line*/) {
      passes_.transform().fill_winding(block);
      passes_.transform().transform_rows(passes_.columns(source.used[2]), block, passes_.kept());
    });
  }

  void filter_tile(int64_t team, int64_t tile) {
    const int64_t image = tile / plan_.image_tiles();
    TileSource<Real> source{
        static_cast<const Real*>(job_.source) + image * shape_.floats(&KeptAxis::samples),
        {},
        {},
        {},
        /*is_kernel=*/false,
        1};
    TileTarget<Real> target{
        static_cast<Real*>(job_.target) + image * shape_.floats(&KeptAxis::results), {}};
    int64_t pitch = kParts;
    for (int index = 2; index >= 0; pitch *= shape_.axes[index--].results) {
      const KeptAxis& axis = shape_.axes[index];
      const KeptCut cut = plan_.cut(index);
      const auto first = static_cast<int>(take_digit(tile, plan_.tiles(index)) * cut.advance);
      target.first += first * pitch;
      target.counts[index] = smaller(cut.advance, axis.results - first);
      source.axes[index] = {axis.samples, shape_.boundary};
      const int origin = source.origin[index] = first - axis.before;
      const int reach = smaller(cut.positions, target.counts[index] + axis.taps - 1);
      const bool has_zeros = shape_.boundary == Boundary::kZeros;
      const int begin = has_zeros ? larger(-origin, 0) : 0;
      source.used[index] = {begin,
                            (has_zeros ? smaller(reach, axis.samples - origin) : reach) - begin};
    }
    shape_.is_volume() ? filter_volume(team, source, target, image)
                       : filter_plane(team, source, target, image);
  }

  void filter_plane(int64_t team, const TileSource<Real>& source, const TileTarget<Real>& target,
                    int64_t image) {
    Value* const spectrum = spectrum_of(team);
    in_turns(team, passes_.strips(source.used[2]), [&](int strip, Value* line) {
      note(image, passes_.transform_strip(source, 0, strip, line, spectrum));
    });
    in_turns(team, passes_.transform().blocks(), [&](int block, Value* /*line*/) {
      passes_.filter_rows(source.used[2], block, spectrum);
    });
    in_turns(team, passes_.strips({0, target.counts[2]}), [&](int strip, Value* line) {
      note(image, passes_.invert_strip(target, 0, strip, line, spectrum));
    });
  }

  // Up to the inverses of `results` slices.
  void transform_volume(int64_t team, const TileSource<Real>& source, int results, int64_t image) {
    const Span slices = source.used[0];
    in_turns(team, slices.count, [&](int turn, Value* line) {
      const int slice = slices.first + turn;
      Value* const spectrum = spectrum_of(team) + slice * layout_.slice_pitch;
      for (int strip = 0; strip < passes_.strips(source.used[2]); ++strip) {
        const int troubles = passes_.transform_strip(source, slice, strip, line, spectrum);
        if (!source.is_kernel) note(image, troubles);
      }
      for (int block = 0; block < passes_.transform().blocks(); ++block)
        passes_.transform().transform_rows(source.used[2], block, spectrum);
    });
    in_turns(team, passes_.bin_groups(), [&](int group, Value* lines) {
      passes_.filter_depth(slices, results, group, lines, spectrum_of(team));
    });
  }

  void filter_volume(int64_t team, const TileSource<Real>& source, const TileTarget<Real>& target,
                     int64_t image) {
    transform_volume(team, source, target.counts[0], image);
    in_turns(team, target.counts[0], [&](int slice, Value* line) {
      Value* const spectrum = spectrum_of(team) + slice * layout_.slice_pitch;
      for (int block = 0; block < passes_.transform().blocks(); ++block)
        passes_.transform().invert_rows(block, spectrum);
      for (int strip = 0; strip < passes_.strips({0, target.counts[2]}); ++strip)
        note(image, passes_.invert_strip(target, slice, strip, line, spectrum));
    });
  }

  const KeptPlan& plan_;
  const KeptShape& shape_;
  const KeptJob& job_;
  const Pool& pool_;
  KeptLayout layout_;
  TilePasses<Real, kParts> passes_;
  ImageTroubles troubles_;
};

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void run_kept<Isa::CONVKIT_ISA>(const KeptPlan& plan, const KeptJob& job, const Pool& pool) {
  using namespace CONVKIT_ISA;
  with_arithmetic(plan.shape.real, [&](auto real) {
    if (plan.shape.is_complex) return Engine<decltype(real), 2>(plan, job, pool).run();
    Engine<decltype(real), 1>(plan, job, pool).run();
  });
}

}  // namespace convkit::cpu
