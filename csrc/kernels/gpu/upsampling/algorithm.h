// Depthwise upsampling by any stride, with at most four taps along each axis for a result. A thread
// keeps the taps of one vector of results, and walks down the rows that have the same taps.
#pragma once

#include "gpu/device/queue.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

struct Upsampling {
  static constexpr Traits kTraits{"direct", "upsampling", Sums::kDirect};

  struct Config {
    int rows;  // of one thread

    Choices choices() const { return {{"thread_rows", rows}}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

// Of a result, along one axis: those of bilinear and of bicubic filters.
constexpr int kFewTerms = 2;
constexpr int kMostTerms = 4;
constexpr int kUpsamplingWidth = 4;  // of a vector: pixels, or in channels_last channels
constexpr int kUpsamplingThreads = 128;

inline bool has_terms(const Geometry& geometry, int most) {
  return geometry.y.kernel <= most * geometry.y.stride &&
         geometry.x.kernel <= most * geometry.x.stride;
}

// Whether every row of a planar result is made of aligned vectors.
inline bool has_whole_row_vectors(const Problem& problem) {
  const Strided& to = problem.target();
  return (to.outer | to.channel | to.row | problem.geometry.x.input) % kUpsamplingWidth == 0;
}

struct UpsamplingGrid {
  int64_t pixel_threads;
  int64_t row_threads;  // of one of those
  int64_t phases;
  int64_t strips;
  int64_t planes;
  int64_t threads;

  UpsamplingGrid(const Problem& problem, const Upsampling::Config& config) {
    const Geometry& geometry = problem.geometry;
    const bool by_channels = problem.target().channels_last();
    pixel_threads = by_channels ? geometry.filters() / kUpsamplingWidth : 1;
    row_threads = ceil_div(geometry.x.input, by_channels ? 1 : kUpsamplingWidth);
    phases = smaller(geometry.y.stride, geometry.y.input);
    strips = ceil_div(geometry.y.input, geometry.y.stride * config.rows);
    planes = by_channels ? 1 : geometry.filters();
    threads = pixel_threads * row_threads * phases * strips * planes * geometry.batch;
  }
};

}  // namespace convkit::gpu
