// A band of the image is copied so that each tap lies at a fixed offset. The sums are then a matrix
// product with vectors along the pixels. It takes any problem.
#pragma once

#include "core/running_sum.h"
#include "core/workspace.h"
#include "cpu/shared/bands.h"
#include "cpu/shared/isa.h"
#include "cpu/shared/threads.h"

namespace convkit::cpu {

struct Direct {
  static constexpr Traits kTraits{"direct", "plain", Sums::kDirect};

  struct Config {
    Band band;
    Split threads;  // over groups and bands

    Choices choices() const { return band.choices() | choices_of(threads); }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  template <Isa>
  static void run(const Problem& problem, const Config& config, char* workspace, const Pool& pool);
};

// Channels-last rows go a cache line of channels at a time, so that they are read once.
constexpr int64_t kChannelsAtOnce = 16;

// The source vectors of this many terms stay in the first-level cache while all targets use them.
constexpr int64_t kBandTerms = 96;

// A band is a few samples, rows and columns of cells, read as one flat run of positions. Results
// at positions in the halo are computed and thrown away. Pitches count real values.
struct BandLayout {
  BandAxis y;
  BandAxis x;
  Band band;
  int64_t row_pitch;
  int64_t sample_pitch;
  int64_t copy_pitch;
  int64_t channel_pitch;  // of the source
  int64_t target_pitch;
  int64_t sources;
  int64_t targets;
  int64_t terms;
  int64_t weight_pitch;
  int64_t weights_per_group;

  int64_t weight_bytes;  // packed weights, or one partial sum of their gradient
  int64_t source_offset;
  int64_t target_offset;
  int64_t thread_bytes;

  BandLayout(const Problem& problem, const Band& size, int vector_bytes)
      : y(problem.geometry.y, problem.transposed()),
        x(problem.geometry.x, problem.transposed()),
        band(size) {
    const int real_bytes = element_bytes(arithmetic_type(problem.dtype));
    // An odd count of cache lines, so that planes fall into different cache sets.
    const auto spread = [&](int64_t values) {
      return (ceil_div(values * real_bytes, kCacheLineBytes) | 1) * kCacheLineBytes / real_bytes;
    };
    row_pitch = band.columns + x.halo;
    sample_pitch = (band.rows + y.halo) * row_pitch;
    copy_pitch = band.samples * sample_pitch;
    channel_pitch = spread(y.copies * x.copies * copy_pitch + vector_bytes / real_bytes);
    target_pitch = spread(positions(band));
    sources = problem.sources();
    targets = problem.targets();
    terms = sources * y.taps.count * x.taps.count;
    weight_pitch = targets * real_bytes > kCacheLineBytes ? spread(targets) : targets;
    weights_per_group = terms * weight_pitch;
    // A gradient adds up any number of bands, so it keeps each sum's rounding error.
    const int weight_size = (problem.result == Role::kWeight ? 2 : 1) * real_bytes;
    weight_bytes =
        round_up(problem.geometry.groups * weights_per_group * weight_size, kWorkspaceAlignment);
    Sections sections;
    source_offset = sections.add(sources * channel_pitch * real_bytes);
    // The sums, and for a long one their folded totals.
    const bool folds = problem.result != Role::kWeight && needs_folds(ceil_div(terms, kBandTerms));
    target_offset = sections.add((folds ? 2 : 1) * targets * target_pitch * real_bytes);
    thread_bytes = sections.total();
  }

  int64_t positions(const Band& size) const {
    return (size.samples - 1) * sample_pitch + (size.rows - 1) * row_pitch + size.columns;
  }

  int64_t bands(int64_t batch) const { return count_bands(y, x, band, batch); }

  // The workspace holds the packed weights, or a gradient for each split; then each thread's
  // buffers. It ends where those of one more thread would start.
  int64_t buffers_offset(const Problem& problem, Split threads, int64_t thread) const {
    return weight_bytes * (problem.result == Role::kWeight ? threads.columns : 1) +
           thread * thread_bytes;
  }
};

}  // namespace convkit::cpu
