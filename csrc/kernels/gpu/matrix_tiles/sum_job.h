// What the weight gradients' kernels of both widths share.
#pragma once

#include "gpu/matrix_tiles/tiles.h"

namespace convkit::gpu {

// Below that of any pair of tiles.
constexpr int kLeastPairExponent = -(1 << 10);

// A workgroup's filter, and its split of the tiles.
struct SumPlace {
  int output;
  int split;
  int group;
};

struct SumJob {
  TileTensor signals;
  TileTensor gradients;
  PartialSums partial;
  DType dtype;
  int lag_y;
  int lag_x;
  int step_y;  // between taps
  int step_x;
  int tiles;
  int share;
  Divider by_output;
  Divider by_split;

  SumJob(const Problem& problem, const MatrixTiling& tiling, int own_tiles, char* workspace)
      : signals(tiling.signal, tiling.correlation.left),
        gradients(tiling.image, tiling.correlation.right),
        partial(tiling.partial_sums(problem, own_tiles, workspace)),
        dtype(problem.dtype),
        lag_y(tiling.lag_y),
        lag_x(tiling.lag_x),
        step_y(tiling.filter_set().y.step),
        step_x(tiling.filter_set().x.step),
        tiles(static_cast<int>(tiling.tiles())),
        share(own_tiles),
        by_output(problem.geometry.outputs),
        by_split(partial.splits) {}

  CONVKIT_DEVICE SumPlace place_of(int workgroup) const {
    const int output = by_output.take_digit(workgroup);
    const int split = by_split.take_digit(workgroup);
    return {output, split, workgroup};
  }

  CONVKIT_DEVICE int pairs(const SumPlace& own) const {
    return smaller(share, tiles - own.split * share);
  }

  CONVKIT_DEVICE const TileTensor& tensor(bool is_gradient) const {
    return is_gradient ? gradients : signals;
  }
  CONVKIT_DEVICE TilePlace tile(const SumPlace& own, int pair, bool is_gradient) const {
    return tensor(is_gradient)
        .place(own.group, is_gradient ? own.output : 0, own.split * share + pair);
  }

  // For a block of taps from row `top` on, whose `rows` are inverted along y. Inverts this
  // wavefront's block of the frequencies along x, and adds up the first kParts wavefronts' parts in
  // `room`. The whole workgroup calls it.
  template <int kFrequencies, int kParts>
  CONVKIT_DEVICE void write_taps(const SumPlace& own, int across, int top, const Block (&rows)[2],
                                 float scale, int exponent, SharedAddress room) const {
    constexpr int kBlockTaps = kBlockSide * kBlockSide;
    float* const parts = &shared_at<float>(room);
    float* const filter =
        static_cast<float*>(partial.sums.data) + own.split * partial.split_stride +
        (int64_t{own.group} * by_output.divisor + own.output) * partial.sums.outer;
#pragma unroll 1
    for (int left = 0; left < partial.x.count; left += kBlockSide) {
      const Basis basis = Bases<kFrequencies>::template of_taps<false>(across, left, step_x, lag_x);
      BlockSums taps{};
      static_for<2>([&](int odd)
                        CONVKIT_FLATTENED { add_product(taps, rows[odd], basis.of[odd]); });
      __syncthreads();
      static_for<2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
        parts[wavefront_index() * kBlockTaps + line_of(i / 2) * kBlockSide + depth_of(i / 2) +
              i % 2] = scaled_by_power(taps.at[i] * scale, exponent);
      });
      __syncthreads();
#pragma unroll 1
      for (int i = thread_index(); i < kBlockTaps; i += workgroup_size()) {
        float sum = 0;
        static_for<kParts>([&](int part)
                               CONVKIT_FLATTENED { sum += parts[part * kBlockTaps + i]; });
        const int y = top + i / kBlockSide;
        const int x = left + i % kBlockSide;
        if (both(y < partial.y.count, x < partial.x.count)) filter[y * partial.sums.row + x] = sum;
      }
    }
  }
};

}  // namespace convkit::gpu
