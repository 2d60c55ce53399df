// Direct sums with vectors along the output channels, or along the groups of a depthwise layer.
#pragma once

#include <cstdlib>

#include "core/running_sum.h"
#include "cpu/shared/bands.h"
#include "cpu/shared/isa.h"
#include "cpu/shared/threads.h"

namespace convkit::cpu {

struct ChannelDirect {
  static constexpr Traits kTraits{"direct", "channel_lanes", Sums::kDirect};

  struct Config {
    Band band;
    Split threads;  // over panels and bands

    Choices choices() const { return band.choices() | choices_of(threads); }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  template <Isa>
  static void run(const Problem& problem, const Config& config, char* workspace, const Pool& pool);
};

// The kernel multiplies blocks of a few pixels (for a weight gradient, terms) by a panel of
// this many vectors. The sums fill three quarters of the registers.
constexpr int panel_vectors(int vector_bytes) { return vector_bytes > kAvx2VectorBytes ? 4 : 2; }

// The weights of this many terms stay in the second-level cache while all pixels use them.
constexpr int64_t kPanelTerms = 1024;

// The source of one axis that a band's cells read.
struct SourceWindow {
  int64_t lowest;  // for cell 0
  int64_t size;

  SourceWindow(const BandAxis& axis, int64_t cells) {
    const int64_t first = axis.source_of(0);
    const int64_t last = axis.source_of(axis.taps.count - 1);
    lowest = smaller(first, last);
    size = (cells - 1) * axis.phases.cell_step + std::abs(last - first) + 1;
  }
};

// A band's source is copied pixel by pixel, with its padding. A unit is a group, whose targets are
// the lanes; in a depthwise layer it is a vector of groups. Sizes and pitches count vectors.
struct ChannelBandLayout {
  BandAxis y;
  BandAxis x;
  Band band;
  bool is_depthwise;
  int lanes;
  int64_t units;
  int64_t terms;
  int64_t source_vectors;  // of a pixel
  int64_t target_vectors;
  int64_t panel_width;
  int64_t panels;
  SourceWindow down;
  SourceWindow across;
  int64_t pixel_pitch;  // odd, so that pixels fall into all cache sets
  int64_t source_size;
  int64_t panel_size;  // of the band's targets
  int64_t unit_weights;

  // For a problem that has useful taps.
  ChannelBandLayout(const Problem& problem, const Band& size, int vector_bytes)
      : y(problem.geometry.y, problem.transposed()),
        x(problem.geometry.x, problem.transposed()),
        band(size),
        is_depthwise(problem.sources() == 1 && problem.targets() == 1),
        lanes(vector_bytes / element_bytes(arithmetic_type(problem.dtype))),
        units(ceil_div(problem.geometry.groups, is_depthwise ? lanes : 1)),
        terms(problem.sources() * y.taps.count * x.taps.count),
        source_vectors(ceil_div(problem.sources(), lanes)),
        target_vectors(ceil_div(problem.targets(), lanes)),
        panel_width(even_piece(target_vectors, panel_vectors(vector_bytes))),
        panels(ceil_div(target_vectors, panel_width)),
        down(y, band.rows),
        across(x, band.columns),
        pixel_pitch(source_vectors | 1),
        source_size(band.samples * down.size * across.size * pixel_pitch),
        panel_size(cells() * y.phases.period * x.phases.period * panel_width),
        unit_weights(terms * target_vectors) {}

  int64_t cells() const { return band.samples * band.rows * band.columns; }
  int64_t bands(int64_t batch) const { return count_bands(y, x, band, batch); }

  // The workspace starts with the packed weights; or, for each split, the sums of a gradient and
  // their folded totals. Then come each thread's source, panel and the panel's folded totals.
  int64_t split_size(const Problem& problem, int64_t splits) const {
    const bool folds = problem.result == Role::kWeight &&
                       needs_folds(ceil_div(bands(problem.geometry.batch), splits));
    return units * unit_weights * (folds ? 2 : 1);
  }
  // The workspace ends where the buffers of one more thread would start.
  int64_t buffers_offset(const Problem& problem, Split threads, int64_t thread) const {
    return shared_size(problem, threads.columns) + thread * thread_size();
  }
  int64_t shared_size(const Problem& problem, int64_t splits) const {
    return split_size(problem, splits) * (problem.result == Role::kWeight ? splits : 1);
  }
  int64_t thread_size() const {
    return source_size + panel_size * (needs_folds(ceil_div(terms, kPanelTerms)) ? 2 : 1);
  }
};

// How threads share the packing of the weights, or the writing of their gradient. They take runs of
// sources that fill several cache lines, as channels-last weights hold many sources in one.
struct WeightShares {
  static constexpr int64_t kLeastRunBytes = 4 * kCacheLineBytes;

  int64_t panels;
  int64_t run;
  int64_t runs;
  Split threads;  // over panels and runs

  WeightShares(const Problem& problem, const ChannelBandLayout& layout, int64_t most_threads)
      : panels(layout.units * layout.panels),
        run(ceil_div(kLeastRunBytes / element_bytes(problem.dtype),
                     larger(problem.weight_source_stride(), 1))),
        runs(ceil_div(problem.sources(), run)),
        threads(split_2d(most_threads, panels, runs)) {}
};

}  // namespace convkit::cpu
