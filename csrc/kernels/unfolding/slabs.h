// How a volume's depth is unfolded. The slices that one slice of the result reads are laid side by
// side as channels, and so are the kernel's; the slices of a slab are then the samples of an image
// problem. With 3 taps, a padding of 1 and one channel:
//
//   sample of the image problem    0        1        2
//   its channels are slices        - 0 1    0 1 2    1 2 3
//
// A transposed layer goes phase by phase (core/phases.h), each with its own taps.
#pragma once

#include <optional>

#include "core/box_copy.h"
#include "core/phases.h"

namespace convkit {

// Either one sample, or all cells of a few.
struct Slab {
  int64_t samples;
  int64_t cells;
};

// All that tells the image problems of one volume apart.
struct SlabShape : Slab {
  int64_t taps;

  bool operator==(const SlabShape& other) const {
    return samples == other.samples && cells == other.cells && taps == other.taps;
  }
};

// One image problem.
struct SlabStep {
  int64_t phase;
  int64_t first_sample;
  int64_t first_cell;
  SlabShape shape;
};

// The copies and the image problems. The workspace holds the copies, then the inner plans' own.
class Slabs {
 public:
  // With no `workspace`, only sizes and strides are of use.
  Slabs(const Problem& problem, const Slab& size, char* workspace);

  int64_t bytes() const { return bytes_; }
  int64_t phases() const { return z_.period; }
  int64_t cells(int64_t phase) const;

  // The slab from this sample and cell on, which may be a short last one.
  SlabStep step(int64_t phase, int64_t sample, int64_t cell) const;
  Problem image_problem(const SlabStep& step) const;

  // Before a phase of an output or an input gradient; after all of a weight gradient.
  BoxCopy copy_of_taps(int64_t phase) const;
  // Before an image problem, unless it reads the source where it lies.
  std::optional<BoxCopy> copy_of_source(const SlabStep& step) const;
  // Of the other image, unless it is used where it lies: from the workspace if it is the result.
  std::optional<BoxCopy> copy_of_target(const SlabStep& step) const;
  // After an image problem that is one of several parts of a weight gradient.
  std::optional<BoxCopy> sum_of_parts(const SlabStep& step) const;

 private:
  // An image of the problem, whose cells lie `cell_step` slices apart.
  struct Image {
    Strided tensor;
    int64_t channels;
    int64_t height;
    int64_t width;
    int64_t cell_step;
    int64_t copy = -1;  // its offset in the workspace; negative if there is none
  };

  // A phase that no tap reaches has none, and gets one of zeros.
  Phases::Phase terms(int64_t phase) const;
  bool is_weight() const { return problem_.result == Role::kWeight; }
  char* section(int64_t offset) const;
  Strided as_samples(const Image& image, const SlabStep& step, int64_t first_slice,
                     int64_t taps) const;

  const Problem& problem_;
  Slab size_;
  char* workspace_;
  Phases z_;
  bool sums_parts_;
  DType dtype_;  // of the image problems
  Image source_;
  Image target_;
  int64_t weights_;  // the count of the image problems', at most
  int64_t taps_offset_;
  int64_t totals_offset_;
  int64_t carries_offset_;
  int64_t bytes_;
};

}  // namespace convkit
