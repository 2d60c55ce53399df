// For short strides. A thread keeps a block of the filter, or of its gradient, in registers, and
// walks down the windows of one column of results. With both blocks, one pass over the input makes
// both gradients of an upsampling layer.
#pragma once

#include "gpu/decimation/layout.h"

namespace convkit::gpu {

struct TapBlocks {
  static constexpr Traits kTraits =
      Traits{"direct", "tap_blocks", Sums::kDirect}.with(Gradients::kAlsoInOnePass);

  struct Config {
    int rows;   // of a strip of results
    int turns;  // the strips of a thread
    int lanes;  // neighbouring threads that take neighbouring channels

    Choices choices() const { return {{"thread_rows", rows}, {"turns", turns}, {"lanes", lanes}}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);

  // An output and a weight gradient of the same input, under the latter's config and workspace.
  // Each gets the bits that it gets alone.
  static void run_both(const Problem& of_output, const Problem& of_weight, const Config& config,
                       char* workspace, const Queue& queue);
};

// A block has these columns of two neighbouring rows, and of the two that lie a stride below them.
constexpr int kBlockColumns = 4;
constexpr int kBlockRows = 2;
constexpr int kBlockTaps = kTapPair * kBlockRows * kBlockColumns;
constexpr int kBlockThreads = 256;

// That a processor's registers hold, for threads with so many blocks.
CONVKIT_INLINE constexpr int block_workgroups(int blocks) { return blocks == 1 ? 3 : 2; }

// In channels_last, a thread has the channels of one word.
CONVKIT_INLINE constexpr int word_channels(int element_bytes) {
  return static_cast<int>(sizeof(uint32_t)) / element_bytes;
}

// A step goes one stride down. The loads of so many are under way together.
CONVKIT_INLINE constexpr int block_steps(int channels) { return channels == 1 ? 4 : 2; }

// The threads that share out a filter.
struct BlockSharers {
  int64_t across;
  int64_t row_pairs;  // within a stride
  int64_t down;
  int64_t count;

  explicit BlockSharers(const Geometry& geometry)
      : across(ceil_div(geometry.x.kernel, kBlockColumns)),
        row_pairs(ceil_div(smaller(geometry.y.stride, geometry.y.kernel), kBlockRows)),
        down(ceil_div(geometry.y.kernel, kTapPair * geometry.y.stride)),
        count(across * row_pairs * down) {}
};

// A workgroup has lanes for each sharer of each of `places` strips.
struct BlockGrid {
  BlockSharers sharers;
  int channels;  // of a thread
  int places;
  int64_t channel_blocks;
  int64_t strips;
  int64_t splits;

  BlockGrid(const Problem& problem, const TapBlocks::Config& config, bool by_words)
      : sharers(problem.geometry),
        channels(by_words ? word_channels(element_bytes(problem.dtype)) : 1),
        places(static_cast<int>(kBlockThreads / (config.lanes * sharers.count))),
        channel_blocks(ceil_div(problem.geometry.groups, config.lanes * channels)),
        strips(ceil_div(problem.geometry.y.output, config.rows)),
        splits(ceil_div(problem.geometry.batch * strips * problem.geometry.x.output,
                        int64_t{places} * config.turns)) {}

  static bool has_words(const Problem& problem) {
    const int channels = word_channels(element_bytes(problem.dtype));
    return problem.input.channels_last() && problem.geometry.groups % channels == 0 &&
           has_channel_vectors(problem.input, problem.dtype, channels) &&
           has_channel_vectors(problem.output, problem.dtype, channels);
  }

  int64_t workgroups() const { return splits * channel_blocks; }
  PartialSums partial_sums(const Geometry& geometry, char* workspace) const {
    return PartialSums::of_all_taps(workspace, geometry, splits);
  }
};

}  // namespace convkit::gpu
