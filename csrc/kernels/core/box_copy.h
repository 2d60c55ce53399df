// A copy between two strided boxes of elements, which each back end runs in one launch.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "core/problem.h"

namespace convkit {

struct BoxCopy {
  static constexpr int kMostDims = 7;

  // What a step along it adds to the two offsets, and to the depth that is read.
  struct Dim {
    int64_t count = 1;
    int64_t from = 0;
    int64_t to = 0;
    int64_t depth = 0;
  };

  const void* from;
  DType from_type;
  void* to;
  DType to_type;      // with the same arithmetic type
  int64_t first = 0;  // the offset of the first element that is read
  // Elements whose depth is outside [0, depths) are not read, and count as zero.
  int64_t first_depth = 0;
  int64_t depths = 1;
  // If not null, the elements are parts of sums (running_sum.h), in the arithmetic type.
  void* carries = nullptr;
  bool is_first_part = false;
  Dim dims[kMostDims] = {};  // the one that is densest in the target first

  BoxCopy(const void* source, DType source_type, void* target, DType target_type,
          std::initializer_list<Dim> unordered)
      : from(source), from_type(source_type), to(target), to_type(target_type) {
    Dim* const stop = std::copy_if(unordered.begin(), unordered.end(), dims,
                                   [](const Dim& dim) { return dim.count > 1; });
    std::sort(dims, stop, [](const Dim& a, const Dim& b) { return a.to < b.to; });
    Dim* last = dims;
    for (Dim* next = dims + 1; next < stop; ++next) {
      const Dim dim = std::exchange(*next, {});
      if (dim.from == last->count * last->from && dim.to == last->count * last->to &&
          dim.depth == last->count * last->depth) {
        last->count *= dim.count;
      } else {
        *++last = dim;
      }
    }
  }

  bool moves_bits() const { return from_type == to_type && carries == nullptr; }
  bool has_dense_rows() const { return dims[0].from == 1 && dims[0].to == 1 && dims[0].depth == 0; }

  // A row runs along the first dimension.
  int64_t rows() const {
    int64_t count = 1;
    for (int dim = 1; dim < kMostDims; ++dim) count *= dims[dim].count;
    return count;
  }

  struct Place {
    int64_t from;
    int64_t to;
    int64_t depth;
  };

  // Of a row's first element. It removes the row's digits from `index`.
  CONVKIT_INLINE Place take_row(int64_t& index) const {
    Place place{first, 0, first_depth};
    static_for<kMostDims - 1>([&](int i) CONVKIT_FLATTENED {
      place = moved(place, dims[i + 1], take_digit(index, dims[i + 1].count));
    });
    return place;
  }

  CONVKIT_INLINE static Place moved(const Place& place, const Dim& dim, int64_t steps) {
    return {place.from + steps * dim.from, place.to + steps * dim.to,
            place.depth + steps * dim.depth};
  }

  CONVKIT_INLINE bool is_read(const Place& place) const {
    return static_cast<uint64_t>(place.depth) < static_cast<uint64_t>(depths);
  }
};

}  // namespace convkit
