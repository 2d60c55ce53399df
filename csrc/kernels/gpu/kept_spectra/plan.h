// Whole pictures and stacks under one kernel, whose spectrum is kept from call to call. Each sweep
// transforms all lines along one axis, in shared memory; boundaries are filled in and folded back
// there. Values are float32, or complex64. Two real rows are transformed as one complex line, and
// each gets half a spectrum.
//
// The spectrum of a slice lies by pairs of columns, and within those by pairs of rows. So a tile of
// columns is one run of memory, and a tile of rows has a few sectors in each.
#pragma once

#include <optional>

#include "spectral/kept_shape.h"
#include "spectral/line_fft.h"

namespace convkit::gpu {

// The last pass over a line has this radix, and those before it any of the others.
constexpr int kLastRadix = 16;
using OuterRadices = std::integer_sequence<int, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 18>;
// Registers hold these only without twiddles, so they serve columns of two passes. They have a
// kernel of their own, as their code slows the other down. Rows lose by them.
using LoneRadices = std::integer_sequence<int, 20, 24, 32>;
constexpr int kSweepThreads = 256;
// Many small workgroups overlap their waits best.
constexpr int kFewestSweepThreads = 128;
constexpr int kSmallTileValues = 4800;
constexpr int kSweepWorkgroups = 2;  // of the larger size, that a processor's registers hold
constexpr int kMostFingerprints = 128;

// An estimate of all the way through `shape.as_layer()`, with so many further passes over the
// images.
double seconds_by_layer(const KeptShape& shape, double plan_seconds, int passes);

// A workgroup's share of the lines along one axis.
struct SweepTile {
  int length = 1;  // in complex values
  Radices outer;
  int lines = 1;               // a power of two
  bool goes_by_pairs = false;  // of lines, in memory

  int threads() const {
    return lines * length <= kSmallTileValues ? kFewestSweepThreads : kSweepThreads;
  }
  int neighbours() const { return goes_by_pairs ? 2 : lines; }
  // One spare value after each block of the last pass spreads the blocks over the banks. So does
  // the rest with the lines.
  int pitch() const {
    return round_up(length + length / kLastRadix, kLastRadix) +
           larger(kLastRadix / neighbours(), 1);
  }
  // Each block of each pass has one. They follow the lines, and the last blocks' mirrors follow.
  int roots() const;
  int bytes() const {
    return (lines * pitch() + roots()) * static_cast<int>(sizeof(Complex<float>)) +
           length / kLastRadix * static_cast<int>(sizeof(int));
  }
  int resident(const DeviceLimits& device) const;
};

struct KeptPlan {
  KeptShape shape;
  std::array<SweepTile, 3> tiles;
  int64_t chunk;  // images at a time
  // Estimates: of one application, and of the kernel's transform.
  double seconds;
  double kernel_seconds;

  // Nothing if a line is too long, a margin as wide as the image, or an image too large for the
  // workspace. The lengths do not depend on the count of images.
  static std::optional<KeptPlan> of(const KeptShape& shape, const DeviceLimits& device,
                                    int64_t workspace_limit);

  // Of a spectrum. The last pair of a real one's holds the highest frequency twice.
  int columns() const { return shape.is_complex ? tiles[2].length : tiles[2].length / 2 + 2; }
  int row_lines(int rows) const { return shape.is_complex ? rows : ceil_div(rows, 2); }

  // What is kept: the kernel's fingerprints, then its spectrum.
  static constexpr int64_t kFingerprintBytes = kMostFingerprints * sizeof(uint64_t);
  int64_t bins() const { return int64_t{tiles[0].length} * tiles[1].length * columns(); }
  int64_t kept_bytes() const {
    return kFingerprintBytes + bins() * static_cast<int64_t>(sizeof(Complex<float>));
  }

  // The workspace: flags, fingerprints and which of them have changed; the kernel's unfinished
  // spectrum, if it has a room of its own; then the images' spectra. Later, those give way to what
  // mending needs.
  static constexpr int64_t kFingerprintsOffset = kWorkspaceAlignment;
  static constexpr int64_t kChangesOffset = kFingerprintsOffset + kFingerprintBytes;
  static constexpr int64_t kHeadBytes = kChangesOffset + kFingerprintBytes;
  // With one, the images need not wait for the kernel. That of a stack would be too large.
  bool has_kernel_room() const { return !shape.is_volume(); }
  int held_rows(bool of_kernel) const;  // of a slice of a spectrum
  int64_t held_values(bool of_kernel) const;
  int64_t images_offset() const;
  int64_t workspace_bytes() const;
};

struct KeptKernel {
  const float* taps;  // contiguous
  bool flips;
  bool conjugates;
  char* kept;
  // Tells this use of `kept` from all others. If it is zero, the kernel is transformed anew; else
  // only where it differs from what `kept` was made of.
  uint64_t identity;
};

// Steps of richardson_lucy, whose values are finite and far from the ends of the range.
struct SolverSteps {
  const float* observed;
  const float* start;
  float* estimate;
  const float* floors;    // one for each image
  const float* coverage;  // null for ones
  bool shares_coverage;   // among the images
  float least_coverage;
  const float* background;  // may be null
  int count;
};

}  // namespace convkit::gpu
