// The order in which the engines that keep spectra in the workspace go through their chunks.
#pragma once

#include "core/running_sum.h"
#include "spectral/correlation.h"

namespace convkit {

struct Chunk {
  Extents first;
  Extents size;
};

// `engine` has transform_right(chunk), transform_left(chunk), multiply(chunk) and invert(chunk).
// multiply() adds to what is there unless the chunk starts at the first term. Spectra that are
// still in the workspace are not made again.
template <class Engine>
void run_in_chunks(const Extents& whole, const Extents& most, Engine& engine) {
  const bool all_terms = most.terms >= whole.terms;
  const bool all_rows = most.rows >= whole.rows;
  Chunk chunk{};
  const auto along = [&](int64_t Extents::* extent, const auto& body) {
    for (chunk.first.*extent = 0; chunk.first.*extent < whole.*extent;
         chunk.first.*extent += most.*extent) {
      chunk.size.*extent = smaller(most.*extent, whole.*extent - chunk.first.*extent);
      body();
    }
  };
  along(&Extents::groups, [&] {
    along(&Extents::columns, [&] {
      along(&Extents::rows, [&] {
        along(&Extents::terms, [&] {
          if (!all_terms || chunk.first.rows == 0) engine.transform_right(chunk);
          if (!all_terms || !all_rows || chunk.first.columns == 0) engine.transform_left(chunk);
          engine.multiply(chunk);
        });
        engine.invert(chunk);
      });
    });
  });
}

inline bool needs_carries(const Extents& whole, const Extents& most) {
  return needs_folds(ceil_div(whole.terms, most.terms));
}

// How often run_in_chunks() takes each step, and how often it goes over each whole operand.
struct ChunkCounts {
  int64_t right_steps;
  int64_t left_steps;
  int64_t multiply_steps;
  int64_t invert_steps;
  int64_t right_passes;
  int64_t left_passes;
  int64_t result_passes;

  ChunkCounts(const Extents& whole, const Extents& most) {
    const int64_t groups = ceil_div(whole.groups, most.groups);
    const int64_t rows = ceil_div(whole.rows, most.rows);
    const int64_t columns = ceil_div(whole.columns, most.columns);
    result_passes = ceil_div(whole.terms, most.terms);
    right_passes = result_passes == 1 ? 1 : rows;
    left_passes = result_passes == 1 && rows == 1 ? 1 : columns;
    right_steps = groups * columns * result_passes * right_passes;
    left_steps = groups * rows * result_passes * left_passes;
    invert_steps = groups * rows * columns;
    multiply_steps = invert_steps * result_passes;
  }

  int64_t steps() const { return left_steps + right_steps + multiply_steps + invert_steps; }

  // Returns `launches`, which staged_tiles promises to keep within kMaxLaunchesPerChunk.
  int64_t within_stages(int64_t launches) const {
    if (launches > kMaxLaunchesPerChunk * multiply_steps)
      throw std::logic_error("torch_convkit: a staged plan has too many launches");
    return launches;
  }
};

// A box of tiles within a TileSet.
struct TileBox {
  int64_t first_group;
  int64_t first_major;
  int64_t first_minor;
  int64_t groups;
  int64_t majors;
  int64_t minors;

  CONVKIT_INLINE int64_t count() const { return groups * majors * minors; }

  struct Place {
    int64_t group;
    int64_t major;
    int64_t minor;
  };

  // Minors run fastest.
  CONVKIT_INLINE Place at(int64_t index) const {
    const int64_t minor = take_digit(index, minors);
    const int64_t major = take_digit(index, majors);
    return {first_group + index, first_major + major, first_minor + minor};
  }
};

inline TileBox box_of(const Chunk& chunk, int64_t Extents::* major, int64_t Extents::* minor) {
  return {chunk.first.groups, chunk.first.*major, chunk.first.*minor,
          chunk.size.groups,  chunk.size.*major,  chunk.size.*minor};
}
inline TileBox left_box(const Chunk& chunk) {
  return box_of(chunk, &Extents::rows, &Extents::terms);
}
inline TileBox right_box(const Chunk& chunk) {
  return box_of(chunk, &Extents::columns, &Extents::terms);
}
inline TileBox result_box(const Chunk& chunk) {
  return box_of(chunk, &Extents::rows, &Extents::columns);
}

}  // namespace convkit
