// Depthwise upsampling. Each sample of a row is repeated `stride` times, so that whole vectors go
// straight to the result.
#pragma once

#include "cpu/shared/bands.h"
#include "cpu/shared/isa.h"
#include "cpu/shared/threads.h"

namespace convkit::cpu {

struct Upsampling {
  static constexpr Traits kTraits{"direct", "upsampling", Sums::kDirect};

  struct Config {
    Band band;
    Split threads;  // over channels and bands

    Choices choices() const { return band.choices() | choices_of(threads); }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  template <Isa>
  static void run(const Problem& problem, const Config& config, char* workspace, const Pool& pool);
};

// Its band counts targets, and starts at a multiple of the stride. Pitches count values.
struct UpsamplingLayout {
  int64_t row_terms;  // the taps of one filter row that reach each target
  int64_t period;     // in vectors, after which the lanes take the same taps again
  int64_t weights;    // vectors
  int64_t sources;    // of a staged row
  int64_t row_pitch;
  int64_t thread_bytes;
  int64_t bands_across;
  int64_t bands;  // of a plane

  UpsamplingLayout(const Problem& problem, const Band& band, int vector_bytes) {
    const Axis& y = problem.geometry.y;
    const Axis& x = problem.geometry.x;
    const int value_bytes = element_bytes(arithmetic_type(problem.dtype));
    const int64_t lanes = vector_bytes / value_bytes;
    row_terms = x.kernel / x.stride;
    period = x.stride / common_divisor(x.stride, lanes);
    weights = y.kernel * row_terms * period;
    sources = ceil_div(round_up(band.columns, lanes), x.stride) + row_terms;
    row_pitch = round_up(sources * x.stride + lanes, lanes);
    const int64_t rows = ceil_div(band.rows + y.kernel - 1, y.stride);
    thread_bytes =
        round_up((weights * lanes + rows * row_pitch) * value_bytes, kWorkspaceAlignment);
    bands_across = ceil_div(x.input, band.columns);
    bands = ceil_div(y.input, band.rows) * bands_across;
  }
};

}  // namespace convkit::cpu
