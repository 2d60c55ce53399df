// Sizes and layout, for the planner and the kernel.
//
// A tile is a packed real line (spectral/fft.h) of kLineRadix x middle radix x kLineRadix complex
// values. Each thread of its team has kLineRadix of them in the first pass and in the last. A
// workgroup is two teams, and shared memory holds their lines and one spectrum.
//
// The same transform takes a complex line of half the length, as its packed values.
#pragma once

#include "gpu/fused_lines/algorithm.h"

namespace convkit::gpu {

constexpr int kLineRadix = 32;
using LineMiddleRadices = std::integer_sequence<int, 1, 2, 3, 4, 6, 8>;
// Between the threads' values of the first pass. Being odd, it starts them in different banks.
constexpr int kMemberPitch = kLineRadix + 1;
constexpr int kLineTeams = 2;
constexpr int kMostLineThreads =
    kLineTeams * kLineRadix * 8;  // all that a processor's registers hold
constexpr int kShortestFusedLine = 2 * kLineRadix * kLineRadix;

struct FusedLineShape {
  int middle;   // radix
  int members;  // of a team
  int line_bytes;

  constexpr explicit FusedLineShape(int width)
      : middle(width / kShortestFusedLine),
        members(middle * kLineRadix),
        line_bytes(members * kMemberPitch * 2 * static_cast<int>(sizeof(float))) {}

  constexpr int threads() const { return kLineTeams * members; }
  CONVKIT_INLINE constexpr int flag() const { return (kLineTeams + 1) * line_bytes; }
  constexpr int bytes() const { return flag() + static_cast<int>(sizeof(int)); }
};

// The real values of one sample of a tile.
inline int parts_of(const Problem& problem) { return problem.is_complex != 0 ? kComplexParts : 1; }

// A complex filter is one, though its matrices count as four.
inline int64_t line_filters(const Problem& problem) {
  return problem.is_complex != 0 ? problem.geometry.groups : problem.geometry.filters();
}

}  // namespace convkit::gpu
