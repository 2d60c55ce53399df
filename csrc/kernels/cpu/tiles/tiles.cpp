#include "cpu/shared/mending.h"
#include "cpu/tiles/algorithm.h"
#include "cpu/tiles/tile_fft.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

template <class Real>
struct Shared {
  const Correlation& correlation;
  TileLayout layout;
  TileFft<Real> fft;
  FaintFilters<Real> faint;
  Mender mender;
};

template <class Real>
class Engine {
 public:
  using Value = Complex<Simd<Real>>;
  using Spectra = TileLayout::Spectra;

  // Works on the groups and rows from `origin` on; if staged, with all its threads.
  Engine(Shared<Real>& shared, Extents origin, const Pool& pool, const FusedTiles::Config& config,
         char* spectra, char* scratch)
      : shared_(shared),
        layout_(shared.layout),
        origin_(origin),
        pool_(pool),
        is_staged_(config.is_staged),
        threads_(config.threads),
        spectra_(spectra),
        scratch_(scratch) {}

  void transform_right(const Chunk& chunk) const {
    transform(shared_.correlation.right, right_box(moved(chunk)), layout_.right, Operand::kFilter);
  }

  void transform_left(const Chunk& chunk) const {
    transform(shared_.correlation.left, left_box(moved(chunk)), layout_.left, Operand::kScreened);
  }

  void multiply(const Chunk& chunk) const {
    if (layout_.multiplies_late) return;
    in_2d(chunk.size.groups, layout_.bins, [&](int64_t /*thread*/, Range groups, Range bins) {
      for (int64_t group = groups.first; group < groups.stop; ++group) {
        if (!layout_.by_bins) {
          multiply_blocks<1, 1>(chunk, group, {0, chunk.size.rows}, {0, chunk.size.columns}, bins);
          continue;
        }
        // The largest block of sums that leaves registers for the operands.
        constexpr int kRows = 2;
        constexpr int kColumns = kRegisters / 8;
        const Range rows{0, chunk.size.rows / kRows * kRows};
        const Range columns{0, chunk.size.columns / kColumns * kColumns};
        for (int64_t bin = bins.first; bin < bins.stop; ++bin) {
          multiply_blocks<kRows, kColumns>(chunk, group, rows, columns, {bin, bin + 1});
          multiply_blocks<1, kColumns>(chunk, group, {rows.stop, chunk.size.rows}, columns,
                                       {bin, bin + 1});
          multiply_blocks<1, 1>(chunk, group, {0, chunk.size.rows},
                                {columns.stop, chunk.size.columns}, {bin, bin + 1});
        }
      }
    });
  }

  void invert(const Chunk& chunk) const {
    const Correlation& correlation = shared_.correlation;
    const TileFft<Real>& fft = shared_.fft;
    const auto rows = [&](const Item& item, int64_t part, int64_t parts) {
      if (layout_.by_bins) copy_bins(item.stored, layout_.result.bin_pitch, item.spectrum, 1);
      const Range blocks = Range::part(fft.blocks(), part, parts);
      for (auto block = static_cast<int>(blocks.first); block < blocks.stop; ++block) {
        if (layout_.multiplies_late) multiply_rows(chunk, item, block);
        fft.invert_rows(correlation.result, item.window, block, item.spectrum);
      }
    };
    const auto columns = [&](const Item& item, int64_t part, int64_t parts) {
      const Real bias = bias_at<Real>(correlation.bias.data, correlation.bias.dtype,
                                      item.group * correlation.bias.columns + item.minor);
      const Range strips = Range::part(fft.strips(correlation.result, item.window), part, parts);
      for (auto strip = static_cast<int>(strips.first); strip < strips.stop; ++strip) {
        if (!fft.invert_strip(correlation.result, item.window, strip, bias,
                              shared_.faint.at(item.group, item.minor), item.line, item.spectrum))
          shared_.mender.note(item.window.sample, item.group, kOverflow);
      }
    };
    in_two_passes(correlation.result, result_box(moved(chunk)), layout_.result, rows, columns);
  }

 private:
  using Operand = typename TileFft<Real>::Operand;

  // One tile in the hands of one thread.
  struct Item {
    int64_t group;
    int64_t major;
    int64_t minor;
    Window window;
    Value* stored;    // its first bin in the chunk
    Value* spectrum;  // where it is transformed
    Value* line;
  };

  Chunk moved(Chunk chunk) const {
    chunk.first.groups += origin_.groups;
    chunk.first.rows += origin_.rows;
    return chunk;
  }

  Value* tile_at(const Spectra& spectra, int64_t index) const {
    return reinterpret_cast<Value*>(spectra_ + spectra.offset) + index * spectra.tile_pitch;
  }

  void copy_bins(const Value* from, int64_t from_pitch, Value* to, int64_t to_pitch) const {
    for (int64_t bin = 0; bin < layout_.bins; ++bin) to[bin * to_pitch] = from[bin * from_pitch];
  }

  template <class Body>
  void in_2d(int64_t m, int64_t n, const Body& body) const {
    if (!is_staged_) return body(0, Range{0, m}, Range{0, n});
    run_split(pool_, split_2d(threads_, m, n), m, n, body);
  }

  // Runs first(item, part, parts) and then second(...) on every tile of a box.
  template <class First, class Second>
  void in_two_passes(const TileSet& set, const TileBox& box, const Spectra& spectra,
                     const First& first, const Second& second) const {
    const auto over_tiles = [&](int64_t parts, const auto& body) {
      in_2d(box.count(), parts, [&](int64_t thread, Range tiles, Range own) {
        char* const scratch = scratch_ + thread * layout_.scratch_bytes;
        for (int64_t tile = tiles.first; tile < tiles.stop; ++tile) {
          const auto [group, major, minor] = box.at(tile);
          Value* const stored = tile_at(spectra, tile);
          const Item item{
              group,
              major,
              minor,
              set.window(group, major, minor),
              stored,
              layout_.by_bins ? reinterpret_cast<Value*>(scratch + layout_.scratch_tile) : stored,
              reinterpret_cast<Value*>(scratch + layout_.scratch_line)};
          for (int64_t part = own.first; part < own.stop; ++part) body(item, part, parts);
        }
      });
    };
    if (!is_staged_ || spectra.steps == 1) {
      over_tiles(1, [&](const Item& item, int64_t part, int64_t parts) {
        first(item, part, parts);
        second(item, part, parts);
      });
    } else {
      over_tiles(threads_, first);
      over_tiles(threads_, second);
    }
  }

  void transform(const TileSet& set, const TileBox& box, const Spectra& spectra,
                 Operand in_output) const {
    const TileFft<Real>& fft = shared_.fft;
    const auto columns = [&](const Item& item, int64_t part, int64_t parts) {
      const Range strips = Range::part(fft.strips(set, item.window), part, parts);
      Operand operand = shared_.correlation.is_weight_gradient() ? Operand::kUnscreened : in_output;
      if (operand == Operand::kFilter && shared_.faint.at(item.group, item.major))
        operand = Operand::kFaintFilter;
      for (auto strip = static_cast<int>(strips.first); strip < strips.stop; ++strip) {
        const int troubles =
            fft.transform_strip(set, item.window, strip, operand, item.line, item.spectrum);
        if (troubles != 0) shared_.mender.note(item.window.sample, item.group, troubles);
      }
    };
    const auto rows = [&](const Item& item, int64_t part, int64_t parts) {
      const Range blocks = Range::part(fft.blocks(), part, parts);
      for (auto block = static_cast<int>(blocks.first); block < blocks.stop; ++block)
        fft.transform_rows(set, item.window, block, item.spectrum);
      if (layout_.by_bins) copy_bins(item.spectrum, 1, item.stored, spectra.bin_pitch);
    };
    in_two_passes(set, box, spectra, columns, rows);
  }

  // One block of one result, over all terms.
  void multiply_rows(Chunk chunk, const Item& item, int64_t block) const {
    chunk.first.terms = 0;
    const int64_t row = item.major - chunk.first.rows;
    const int64_t column = item.minor - chunk.first.columns;
    multiply_blocks<1, 1>(chunk, item.group - chunk.first.groups, {row, row + 1},
                          {column, column + 1}, Range::part(layout_.bins, block, layout_.blocks));
  }

  template <int kRows, int kColumns>
  void multiply_blocks(const Chunk& chunk, int64_t group, Range rows, Range columns,
                       Range bins) const {
    const Extents size = chunk.size;
    const bool adds = chunk.first.terms > 0;
    const Spectra a = layout_.left;
    const Spectra b = layout_.right;
    const Spectra c = layout_.result;
    const int64_t to_carry = (layout_.carries - c.offset) / static_cast<int64_t>(sizeof(Value));
    for (int64_t column = columns.first; column < columns.stop; column += kColumns) {
      for (int64_t row = rows.first; row < rows.stop; row += kRows) {
        const Value* const left = tile_at(a, (group * size.rows + row) * size.terms);
        const Value* const right = tile_at(b, (group * size.columns + column) * size.terms);
        Value* const result = tile_at(c, (group * size.rows + row) * size.columns + column);
        for (int64_t bin = bins.first; bin < bins.stop; ++bin) {
          Value sums[kRows * kColumns];
          static_for<kRows * kColumns>([&](int i) CONVKIT_FLATTENED { sums[i] = Value{}; });
          for (int64_t term = 0; term < size.terms; ++term) {
            static_for<kRows * kColumns>([&](int i) CONVKIT_FLATTENED {
              add_times_conjugate(
                  sums[i], left[bin * a.bin_pitch + (i % kRows * size.terms + term) * a.tile_pitch],
                  right[bin * b.bin_pitch + (i / kRows * size.terms + term) * b.tile_pitch]);
            });
          }
          static_for<kRows * kColumns>([&](int i) CONVKIT_FLATTENED {
            Value& total =
                result[bin * c.bin_pitch + (i % kRows * size.columns + i / kRows) * c.tile_pitch];
            add_part(total, layout_.carries < 0 ? nullptr : &total + to_carry, sums[i], !adds);
          });
        }
      }
    }
  }

  Shared<Real>& shared_;
  const TileLayout& layout_;
  Extents origin_;
  const Pool& pool_;
  bool is_staged_;
  int threads_;
  char* spectra_;
  char* scratch_;
};

template <class Real>
void run_as(const Problem& problem, const FusedTiles::Config& config, char* workspace,
            const Pool& pool) {
  const Correlation correlation = correlation_of(problem, config.grid());
  const Extents& whole = correlation.extents;
  Shared<Real> shared{
      correlation, TileLayout(config, whole, arithmetic_type(problem.dtype), kSimdBytes),
      TileFft<Real>(config, workspace), FaintFilters<Real>(correlation), Mender(correlation, pool)};
  const TileLayout& layout = shared.layout;
  char* const scratch = workspace + layout.scratch_offset;
  char* const spectra = workspace + layout.chunks_offset;
  if (config.is_staged) {
    Engine<Real> engine(shared, {}, pool, config, spectra, scratch);
    run_in_chunks(whole, config.chunk, engine);
  } else {
    const Split split = split_2d(config.threads, whole.groups, whole.rows);
    run_split(pool, split, whole.groups, whole.rows, [&](int64_t thread, Range groups, Range rows) {
      Engine<Real> engine(shared, {groups.first, rows.first, 0, 0}, pool, config,
                          spectra + thread * layout.chunk_bytes,
                          scratch + thread * layout.scratch_bytes);
      run_in_chunks(
          {groups.stop - groups.first, rows.stop - rows.first, whole.columns, whole.terms},
          config.chunk, engine);
    });
  }
  shared.mender.mend(kZero);
}

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void FusedTiles::run<Isa::CONVKIT_ISA>(const Problem& problem, const Config& config,
                                       char* workspace, const Pool& pool) {
  using namespace CONVKIT_ISA;
  with_arithmetic(problem.dtype,
                  [&](auto real) { run_as<decltype(real)>(problem, config, workspace, pool); });
}

}  // namespace convkit::cpu
