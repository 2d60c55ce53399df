// What an algorithm shows the rest of the library. Its folder's algorithm.h has a struct with:
//
//   kTraits                          its names, and how it works
//   Config                           all that its launcher needs to know of a plan
//   supports(search)                 whether it takes the problem at all
//   offer(search)                    gives the search its configs, each with an estimated time
//   needs(problem, device, config)   the launches, and the size of the launcher's workspace layout
//   run(problem, config, ...)        the launcher
//
// A plan finds its algorithm by the type of its Config. So a variant that shares a launcher
// inherits all but kTraits, supports() and offer().
#pragma once

#include <map>
#include <string>

#include "core/device.h"
#include "spectral/correlation.h"
#include "spectral/tiling.h"

namespace convkit {

class Search;

enum class Sums { kDirect, kByTransform };

// One that goes by planes may be given planar copies of channels-last tensors.
enum class Reading { kAnyLayout, kByPlanes };

// One for images, which lines are too, also serves a volume whose depth is unfolded (unfolding/).
enum class Takes { kImages, kVolumes };

// Some also take a float32 weight beside 16-bit images.
enum class Weights { kLikeImages, kAlsoWide };

// Some follow a boundary themselves (spectral/echoes.h): in their loads, or also in the stores of
// an input's gradient. The others leave it to the plans of boundaries/.
enum class Follows { kZeros, kEchoesInLoads, kAllEchoes };

// Some can make an output and a weight gradient of the same input in one pass, by their run_both().
enum class Gradients { kApart, kAlsoInOnePass };

// Some also take complex values as they lie (Problem::is_complex).
enum class Numbers { kReal, kAlsoComplex };

struct Traits {
  const char* name;     // as `explain` shows it
  const char* variant;  // "plain", or the name of other kernels for the same steps
  Sums sums;
  Reading reading = Reading::kAnyLayout;
  Takes takes = Takes::kImages;
  Weights weights = Weights::kLikeImages;
  Follows follows = Follows::kZeros;
  Gradients gradients = Gradients::kApart;
  Numbers numbers = Numbers::kReal;

  // For one other than zeros.
  constexpr bool follows_boundary(Role result, Boundary boundary) const {
    return follows >=
           (folds_margins(result, boundary) ? Follows::kAllEchoes : Follows::kEchoesInLoads);
  }

  constexpr Traits with(Follows own) const {
    Traits traits = *this;
    traits.follows = own;
    return traits;
  }
  constexpr Traits with(Numbers own) const {
    Traits traits = *this;
    traits.numbers = own;
    return traits;
  }
  constexpr Traits with(Gradients own) const {
    Traits traits = *this;
    traits.gradients = own;
    return traits;
  }
};

struct Needs {
  int64_t launches;  // on a CPU, parallel steps
  int64_t workspace_bytes = 0;
};

// Config::choices() gives these: what tells a config from the others of the same problem. They
// describe a plan, and force one. A choice that a config does not name counts as zero.
using Choices = std::map<std::string, int64_t>;

inline Choices operator|(Choices first, const Choices& second) {
  first.insert(second.begin(), second.end());
  return first;
}

inline Choices choices_of(Tile tile) {
  return {{"tile_height", tile.height}, {"tile_width", tile.width}};
}

inline Choices choices_of(const Tiling& tiling) {
  return choices_of(tiling.tile) |
         Choices{{"wound_height", tiling.wound.height}, {"wound_width", tiling.wound.width}};
}

inline Choices choices_of(const Extents& chunk) {
  return {{"chunk_groups", chunk.groups},
          {"chunk_rows", chunk.rows},
          {"chunk_columns", chunk.columns},
          {"chunk_terms", chunk.terms}};
}

}  // namespace convkit
