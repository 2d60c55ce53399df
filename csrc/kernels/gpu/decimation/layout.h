// How the threads are dealt out, for the planner and the kernels.
#pragma once

#include "gpu/decimation/algorithm.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {

constexpr int kDecimationThreads = 256;
constexpr int kDecimationVector = 4;  // of channels
constexpr int kDecimationRows = 8;    // of a thread's results
constexpr int kTapPair = 2;

// Of a weight gradient's thread, at a time.
CONVKIT_INLINE constexpr int gradient_rows(int width) { return width == 1 ? 8 : 4; }
// That a processor's registers hold.
CONVKIT_INLINE constexpr int decimation_workgroups(int width) { return width == 1 ? 4 : 2; }

// Whether the layer is of the kind that this folder's kernels take.
bool is_decimation(const Search& search);

// In channels_last, neighbouring lanes take neighbouring channels, or vectors of them.
struct ChannelLanes {
  int width = 1;
  int lanes = 1;
  int64_t blocks;

  explicit ChannelLanes(const Problem& problem) {
    constexpr int kMostChannels = 64;
    const int64_t channels = problem.geometry.groups;
    const auto has_vectors = [&](const Strided& tensor) {
      return channels % kDecimationVector == 0 &&
             has_channel_vectors(tensor, problem.dtype, kDecimationVector);
    };
    if (problem.input.channels_last()) {
      if (has_vectors(problem.input) && has_vectors(problem.output)) width = kDecimationVector;
      lanes = static_cast<int>(even_piece(channels / width, kMostChannels / width));
    }
    blocks = ceil_div(channels, lanes * width);
  }
};

// A place is a strip of one column of the results.
struct DecimationGrid : ChannelLanes {
  int sharers;
  int places;  // of a workgroup
  int64_t strips;
  int64_t workgroups;

  DecimationGrid(const Problem& problem, const Decimation::Config& config)
      : ChannelLanes(problem), sharers(config.sharers) {
    const Geometry& geometry = problem.geometry;
    lanes = smaller(lanes, kDecimationThreads / sharers);
    blocks = ceil_div(geometry.groups, lanes * width);
    places = kDecimationThreads / (lanes * sharers);
    strips = ceil_div(geometry.y.output, kDecimationRows);
    workgroups = ceil_div(geometry.batch * blocks * strips * geometry.x.output, places);
  }
};

// The filters in float32, in the order in which the lanes read them.
struct PackedTaps {
  int64_t channel;
  int64_t row;
  int64_t column;
  int64_t bytes;

  explicit PackedTaps(const Problem& problem) {
    const Geometry& geometry = problem.geometry;
    const bool by_channels = problem.input.channels_last();
    channel = by_channels ? 1 : geometry.taps();
    column = by_channels ? geometry.groups : 1;
    row = column * geometry.x.kernel;
    bytes = round_up(geometry.groups * geometry.taps() * element_bytes(DType::kFloat32),
                     kWorkspaceAlignment);
  }
};

// A workgroup sums 2 x 2 taps for each of a few channels and stride phases along a row. Here a
// place is a strip of one column of cells, of which there is one more each way than of outputs.
struct PhaseGrid : ChannelLanes {
  int phases;
  int64_t phase_blocks;
  int64_t row_phases;
  int64_t pairs_across;
  int64_t pairs_down;
  int sharers;
  int64_t columns;
  int64_t strips;
  int64_t places;

  explicit PhaseGrid(const Problem& problem) : ChannelLanes(problem) {
    const Axis& y = problem.geometry.y;
    const Axis& x = problem.geometry.x;
    const int64_t all_phases = smaller(x.stride, x.kernel);
    phases = static_cast<int>(even_piece(all_phases, kDecimationThreads / lanes));
    phase_blocks = ceil_div(all_phases, phases);
    row_phases = smaller(y.stride, y.kernel);
    pairs_across = ceil_div(x.kernel, kTapPair * x.stride);
    pairs_down = ceil_div(y.kernel, kTapPair * y.stride);
    sharers = kDecimationThreads / (lanes * phases);
    columns = x.output + (x.kernel > x.stride ? 1 : 0);
    strips = ceil_div(y.output + (y.kernel > y.stride ? 1 : 0), gradient_rows(width));
    places = problem.geometry.batch * strips * columns;
  }

  int64_t workgroups(int64_t splits) const {
    return splits * blocks * phase_blocks * row_phases * pairs_across * pairs_down;
  }
};

}  // namespace convkit::gpu
