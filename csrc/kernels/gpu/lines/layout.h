// How lines are cut into segments and laid into shared memory, for the planner and the kernels.
#pragma once

#include "gpu/shared/along_rows.h"

namespace convkit::gpu {

constexpr int kLineThreads = 256;
constexpr int kLineWorkgroups = 4;        // that a processor's registers hold
constexpr int kLineWeightWorkgroups = 3;  // likewise
// Neighbouring results of one thread. An odd count keeps the lanes in different banks, and this one
// makes segments a little longer than the powers of two that lines tend to have.
constexpr int kLineResults = 17;
constexpr int kTapsAtOnce = 8;
constexpr int kBanks = 32;

// Whether neighbouring lanes had better take neighbouring lines than neighbouring samples.
CONVKIT_INLINE bool lies_across(const Strided& tensor) {
  return tensor.column != 1 && (tensor.channel == 1 || tensor.row == 1);
}

// Stride and dilation split the work into dense correlations. A thread's results lie `phases`
// apart, and the sources of neighbouring results and taps `source_step` apart. With a stride, the
// taps fall into `tap_rows` residues: a convolution sums over those, and a transposed one has a
// phase for each.
struct LineLayout {
  int team;
  int lines;  // of a workgroup
  int taps;
  int tap_rows;
  int row_taps;  // of the longest
  int tap_pitch;
  bool upsamples;
  int phases;
  int source_step;
  int blocks;  // threads of a team that have results
  int segment;
  int segment_sources;  // by which the next segment's sources lie further on
  int span;             // the sources that a segment reads
  int first_target;
  int first_source;
  int64_t segments;

  // In floats.
  int pitch;
  int second_pitch;  // of a line's taps; for a weight gradient, of its output

  // `problem` is along_rows(). A team has at least phases_of() threads.
  LineLayout(const Problem& problem, int team_threads)
      : team(team_threads), lines(kLineThreads / team), phases(phases_of(problem)) {
    const Axis& axis = problem.geometry.x;
    const auto stride = static_cast<int>(axis.stride);
    const auto padding = static_cast<int>(axis.padding);
    const auto reach = static_cast<int>(axis.reach());
    taps = static_cast<int>(axis.kernel);
    tap_rows = stride;
    row_taps = ceil_div(taps, stride);
    tap_pitch = round_up(row_taps, kTapsAtOnce);
    upsamples = problem.transposed() && stride > 1;
    source_step = upsamples ? 1 : stride * static_cast<int>(axis.dilation);
    blocks = team / phases * phases;
    segment = blocks * kLineResults;
    if (upsamples) {
      segment_sources = segment / stride;
      span = segment_sources + row_taps - 1;
      first_target = -(padding % stride);
      first_source = padding / stride - (row_taps - 1);
    } else {
      segment_sources = segment * stride;
      span = segment_sources - stride + reach;
      first_target = 0;
      first_source = problem.transposed() ? padding + 1 - reach : -padding;
    }
    segments = ceil_div(problem.target_size(axis) - first_target, segment);

    // The lines of one wavefront start in the banks that those before them leave free.
    const int shift = lies_across(problem.source()) ? larger(kBanks / lines, 1) : team;
    const auto spaced = [&](int size) { return round_up(size, kBanks) + shift % kBanks; };
    if (problem.result == Role::kWeight) {
      // A thread takes whole chunks of taps, and finally keeps its sums here.
      pitch = spaced(larger(span + kTapsAtOnce * source_step, team * kTapsAtOnce));
      second_pitch = spaced(segment);
    } else {
      pitch = spaced(larger(span, segment));
      second_pitch = tap_rows * tap_pitch + kTapsAtOnce / 2;
    }
  }

  static int phases_of(const Problem& problem) {
    const Axis& axis = problem.geometry.x;
    return static_cast<int>(problem.transposed() ? axis.stride * axis.dilation : axis.dilation);
  }

  // Of taps, which the threads of a weight gradient's team share out.
  CONVKIT_INLINE int chunks() const { return tap_rows * tap_pitch / kTapsAtOnce; }

  CONVKIT_INLINE int second_offset() const { return round_up(lines * pitch, kTapsAtOnce); }
  int shared_bytes() const {
    return (second_offset() + lines * second_pitch) * static_cast<int>(sizeof(float));
  }
};

// A weight gradient's team goes through its share of these for one filter.
inline int64_t filter_segments(const Problem& problem, const LineLayout& layout) {
  return problem.geometry.batch * problem.geometry.y.output * layout.segments;
}

}  // namespace convkit::gpu
