// The transform of the rows in shared memory, as products of complex float16 blocks.
//
// Value 256 n + 16 a + b of a line of R rows meets bin k + R (p + 16 q) with the root of so many
// turns in all:
//
//   n (k + 1/4) / R                   the outer pass
//   (16 a + b) (k + 1/4) / (256 R)    the twist of row k
//   a p / 16                          one inner pass
//   b p / 256                         its twiddles
//   b q / 16                          the other
//
// Each pass is scaled so that it keeps the norm of its values, or nearly.
#pragma once

#include "gpu/device/exact_transposes.h"
#include "gpu/matrix_lines/layout.h"
#include "gpu/shared/exponents.h"
#include "spectral/line_fft.h"

namespace convkit::gpu {

static_assert(kRowSide == kBlockSide);

struct ComplexBlock {
  Block re;
  Block im;
};

// Of a packet in a row. Packets change places so that a column of its block lies in all banks.
CONVKIT_DEVICE unsigned packet_offset(unsigned packet) {
  constexpr unsigned kBankPackets = 8;
  return (packet ^ packet / kBankPackets % 2) * kVectorBytes;
}
CONVKIT_DEVICE unsigned packet_offset(int line, int half) { return packet_offset(2 * line + half); }

CONVKIT_DEVICE Block negated(Block block) {
  for (uint32_t& word : block.words) word = negated(word);
  return block;
}

// Value by value.
template <bool kConjugates>
CONVKIT_DEVICE ComplexBlock times(const ComplexBlock& a, const ComplexBlock& b) {
  ComplexBlock product;
  static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
    const uint32_t re = a.re.words[w];
    const uint32_t im = a.im.words[w];
    product.re.words[w] =
        times_plus(kConjugates ? im : negated(im), b.im.words[w], times_plus(re, b.re.words[w], 0));
    product.im.words[w] =
        times_plus(kConjugates ? negated(re) : re, b.im.words[w], times_plus(im, b.re.words[w], 0));
  });
  return product;
}

// A block whose lines lie at packet_of(line, half); the imaginary part `apart` bytes further on.
template <bool kIsRight, bool kTransposes, class Element = Float16, class Packets>
CONVKIT_DEVICE Block real_block_at(const Packets& packet_of, int apart = 0) {
  const int lane = kIsRight == kTransposes ? own_lane() : crossed_lane();
  const SharedAddress packet = packet_of(own_line(lane), own_half(lane)) + apart;
  const Block block = kTransposes ? load_transposed_exactly<Element>(packet) : load_block(packet);
  return kIsRight ? uncrossed(block) : block;
}
template <bool kIsRight, bool kTransposes, class Packets>
CONVKIT_DEVICE ComplexBlock block_at(const Packets& packet_of, int apart) {
  return {real_block_at<kIsRight, kTransposes>(packet_of),
          real_block_at<kIsRight, kTransposes>(packet_of, apart)};
}

// The packets of a row, or of a table's block.
struct RowPackets {
  SharedAddress first;

  CONVKIT_DEVICE SharedAddress operator()(int line, int half) const {
    return first + packet_offset(line, half);
  }
};

// Those of 16 columns in 16 rows.
struct ColumnPackets {
  SharedAddress first_row;
  int columns;  // counts sixteens

  CONVKIT_DEVICE SharedAddress operator()(int line, int half) const {
    return first_row + line * kRowPitch + packet_offset(columns, half);
  }
};

template <int kOuter, bool kIsWeight>
class RowPasses {
 public:
  static constexpr int kRows = RowLayout{kOuter, kIsWeight}.rows();
  static constexpr int kPartBytes = RowLayout{kOuter, kIsWeight}.part_bytes();

  // Several tiles can share a block of the outer pass, whose other entries are then zero.
  CONVKIT_DEVICE explicit RowPasses(int tile_rows)
      : row_bits_(exponent_of(kOuter == 1 ? tile_rows : kOuter * kRowSide)) {}

  CONVKIT_DEVICE int tile_rows() const { return 1 << row_bits_; }
  CONVKIT_DEVICE int slot_of(int row) const { return row >> row_bits_; }
  CONVKIT_DEVICE static SharedAddress row_at(int row) { return shared_start() + row * kRowPitch; }
  CONVKIT_DEVICE static SlotNotes& notes(int slot) {
    return (&shared_at<SlotNotes>(shared_start() + layout().notes()))[slot];
  }

  // Of what two transforms, their product and its inverse leave to be done.
  CONVKIT_DEVICE int closing_exponent() const {
    return 3 * (outer_loss() + 2 * kInnerLoss) - row_bits_ - exponent_of(kRowValues);
  }

  // A barrier follows.
  CONVKIT_DEVICE void fill_tables() const {
    fill_table(layout().inner_roots(), 1, [](int, int line, int depth) CONVKIT_FLATTENED {
      return scaled(root_of(line * depth, kRowSide), power_of_two(-kInnerLoss));
    });
    fill_table(layout().inner_twiddles(), 1, [](int, int line, int depth) CONVKIT_FLATTENED {
      return root_of(line * depth, kRowValues);
    });
    fill_table(layout().outer_roots(), kOuter * kOuter,
               [&](int block, int line, int depth) CONVKIT_FLATTENED {
                 const int bin = block / kOuter * kRowSide + line;
                 const int row = block % kOuter * kRowSide + depth;
                 const int last = tile_rows() - 1;
                 return scaled(root_of((row & last) * (4 * (bin & last) + 1), 4 * tile_rows()),
                               slot_of(bin) == slot_of(row) ? power_of_two(-outer_loss()) : 0);
               });
  }

  // From bfloat16 samples, of which the largest are noted, to float16 bins.
  template <int kHalves>
  CONVKIT_DEVICE void split_outer(int parity) const {
#pragma unroll 1
    for (int top = 0; top < kRows; top += kOuter * kRowSide) {
      float scales[kBlockWords];
      static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
        scales[w] = power_of_two(-sample_exponent(slot_of(top + depth_of(w)), parity));
      });
      for_own_columns(top, [&](const auto& packets_of) CONVKIT_FLATTENED {
        Block samples[kHalves * kOuter];
        static_for<kHalves * kOuter>([&](int i) CONVKIT_FLATTENED {
          samples[i] =
              real_block_at<true, true, BFloat16>(packets_of(i % kOuter), i / kOuter * kPartBytes);
          static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
            uint32_t& word = samples[i].words[w];
            word = pair_of<Float16>(half_of<BFloat16>(word, 0) * scales[w],
                                    half_of<BFloat16>(word, 1) * scales[w]);
          });
        });
        sync_wavefront();
#pragma unroll kUnrolledBlocks
        for (int down = 0; down < kOuter; ++down) {
          BlockSums sums[2] = {};
          static_for<kOuter>([&](int i) CONVKIT_FLATTENED {
            const ComplexBlock roots = outer_roots<false>(down, i);
            multiply<Float16>(sums[0], roots.re, samples[i]);
            multiply<Float16>(sums[1], roots.im, samples[i]);
            if constexpr (kHalves == 2) {
              multiply<Float16>(sums[0], negated(roots.im), samples[kOuter + i]);
              multiply<Float16>(sums[1], roots.re, samples[kOuter + i]);
            }
          });
          static_for<2>([&](int part) CONVKIT_FLATTENED {
            store_block<false>(packets_of(down, part), sums[part].template rounded<Float16>());
          });
        }
      });
    }
  }

  // Back to bfloat16, with the scales and biases that are noted.
  template <int kHalves>
  CONVKIT_DEVICE void merge_outer() const {
#pragma unroll 1
    for (int top = 0; top < layout().result_rows(); top += kOuter * kRowSide) {
      float scales[kLaneLines];
      float biases[kLaneLines];
      static_for<kLaneLines>([&](int w) CONVKIT_FLATTENED {
        scales[w] = notes(slot_of(top + line_of(w))).scale;
        biases[w] = notes(slot_of(top + line_of(w))).bias;
      });
      for_own_columns(top, [&](const auto& packets_of) CONVKIT_FLATTENED {
        ComplexBlock bins[kOuter];
        static_for<kOuter>([&](int i) CONVKIT_FLATTENED {
          bins[i] = block_at<true, true>(packets_of(i), kPartBytes);
        });
        sync_wavefront();
#pragma unroll kUnrolledBlocks
        for (int down = 0; down < kOuter; ++down) {
          BlockSums sums[kHalves] = {};
          static_for<kOuter>([&](int i) CONVKIT_FLATTENED {
            const ComplexBlock roots = outer_roots<true>(i, down);
            multiply<Float16>(sums[0], roots.re, bins[i].re);
            multiply<Float16>(sums[0], roots.im, bins[i].im);
            if constexpr (kHalves == 2) {
              multiply<Float16>(sums[1], roots.re, bins[i].im);
              multiply<Float16>(sums[1], negated(roots.im), bins[i].re);
            }
          });
          static_for<kHalves>([&](int half) CONVKIT_FLATTENED {
            static_for<2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
              const int line = i / 2 % kLaneLines;
              sums[half].at[i] = sums[half].at[i] * scales[line] + biases[line];
            });
            store_block<false>(packets_of(down, half), sums[half].template rounded<BFloat16>());
          });
        }
      });
    }
  }

  CONVKIT_DEVICE static int sample_exponent(int slot, int parity) {
    return exponent_in_range(half_of<BFloat16>(notes(slot).largest[parity], 0));
  }

  CONVKIT_DEVICE ComplexBlock twist_of(int row) const {
    const float step =
        (static_cast<float>(row & (tile_rows() - 1)) + static_cast<float>(kRealTwist)) *
        power_of_two(-row_bits_ - exponent_of(kRowValues));
    ComplexBlock twist;
    static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
      const auto first = static_cast<float>(depth_of(w) * kRowSide + line_of(w));
      const Complex<float> low = rough_turn(first * step);
      const Complex<float> high = rough_turn((first + kRowSide) * step);
      twist.re.words[w] = pair_of<Float16>(low.re, high.re);
      twist.im.words[w] = pair_of<Float16>(low.im, high.im);
    });
    return twist;
  }

  // The inner passes, with their tables in registers.
  class Inner {
   public:
    CONVKIT_DEVICE Inner()
        : left_(table<false, false>(layout().inner_roots())),
          right_(table<true, false>(layout().inner_roots())),
          twiddles_(table<false, false>(layout().inner_twiddles())) {}

    CONVKIT_DEVICE ComplexBlock split(int row, const ComplexBlock& twist) const {
      const ComplexBlock values = block_at<true, true>(RowPackets{row_at(row)}, kPartBytes);
      return pass<false, false>(
          times<false>(pass<false, true>(times<false>(values, twist)), twiddles_));
    }

    CONVKIT_DEVICE void merge(int row, const ComplexBlock& twist, const ComplexBlock& bins) const {
      const ComplexBlock values =
          times<true>(pass<true, false>(times<true>(pass<true, true>(bins), twiddles_)), twist);
      sync_wavefront();
      store_block<true>(RowPackets{row_at(row)}, values.re);
      store_block<true>(RowPackets{row_at(row) + kPartBytes}, values.im);
    }

   private:
    // Along the depths. With kTurns, the results become the lines.
    template <bool kInverts, bool kTurns>
    CONVKIT_DEVICE ComplexBlock pass(const ComplexBlock& values) const {
      const ComplexBlock& table = kTurns ? left_ : right_;
      const auto sum = [&](const Block& by_cosines, const Block& by_sines) CONVKIT_FLATTENED {
        const auto roots = [&](int term)
                               CONVKIT_FLATTENED { return term == 0 ? table.re : table.im; };
        const auto own = [&](int term)
                             CONVKIT_FLATTENED { return term == 0 ? by_cosines : by_sines; };
        return kTurns ? rough_sum<2>(roots, own) : rough_sum<2>(own, roots);
      };
      return {sum(values.re, kInverts ? values.im : negated(values.im)),
              sum(values.im, kInverts ? negated(values.re) : values.re)};
    }

    ComplexBlock left_;
    ComplexBlock right_;
    ComplexBlock twiddles_;
  };

 private:
  static constexpr int kInnerLoss = 2;  // as an exponent
  static constexpr int kUnrolledBlocks = kOuter == 8 ? 2 : 1;

  CONVKIT_DEVICE static constexpr RowLayout layout() { return {kOuter, kIsWeight}; }
  CONVKIT_DEVICE int outer_loss() const { return (row_bits_ + 1) / 2; }

  // `count` is a power of two.
  CONVKIT_DEVICE static Complex<float> root_of(int index, int count) {
    return rough_turn(static_cast<float>(index & (count - 1)) * power_of_two(-exponent_of(count)));
  }

  template <class Entry>
  CONVKIT_DEVICE static void fill_table(int first, int blocks, const Entry& entry) {
    constexpr unsigned kRowWords = kRowValues / 2;
    constexpr unsigned kPacketWords = sizeof(Packet) / sizeof(uint32_t);
#pragma unroll 1
    for (unsigned index = thread_index(); index < blocks * kRowWords;
         index += kRowWavefronts * kWavefrontSize) {
      const auto block = static_cast<int>(index / kRowWords);
      const unsigned word = index % kRowWords;
      const auto line = static_cast<int>(2 * word / kRowSide);
      const auto depth = static_cast<int>(2 * word % kRowSide);
      const Complex<float> low = entry(block, line, depth);
      const Complex<float> high = entry(block, line, depth + 1);
      const SharedAddress place = shared_start() + first + block * kComplexBlockBytes +
                                  packet_offset(word / kPacketWords) +
                                  word % kPacketWords * sizeof(uint32_t);
      shared_at<uint32_t>(place) = pair_of<Float16>(low.re, high.re);
      shared_at<uint32_t>(place + kRealBlockBytes) = pair_of<Float16>(low.im, high.im);
    }
  }

  template <bool kIsRight, bool kTransposes>
  CONVKIT_DEVICE static ComplexBlock table(int first) {
    return block_at<kIsRight, kTransposes>(RowPackets{shared_start() + first}, kRealBlockBytes);
  }

  template <bool kTransposes>
  CONVKIT_DEVICE static ComplexBlock outer_roots(int bins, int rows) {
    return table<false, kTransposes>(layout().outer_roots() +
                                     (bins * kOuter + rows) * kComplexBlockBytes);
  }

  // Calls visit(packets_of), where packets_of(block, part) are this wavefront's columns in a block
  // of rows from `top` on.
  template <class Visit>
  CONVKIT_DEVICE static void for_own_columns(int top, const Visit& visit) {
    [[maybe_unused]] constexpr int kAtOnce = kOuter == 1 ? kRowSide / kRowWavefronts : 1;
#pragma unroll kAtOnce
    for (int turn = 0; turn < kRowSide / kRowWavefronts; ++turn) {
      visit([&](int block, int part = 0) CONVKIT_FLATTENED {
        return ColumnPackets{row_at(top + block * kRowSide) + part * kPartBytes,
                             wavefront_index() + turn * kRowWavefronts};
      });
    }
  }

  int row_bits_;
};

}  // namespace convkit::gpu
