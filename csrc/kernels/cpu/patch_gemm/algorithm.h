// A layer as one matrix product. Its three matrices are the weight, [output channel][term], the
// output, [output channel][pixel], and the input's patches, [pixel][term]. A term is an input
// channel and a tap, and a pixel is one of the output.
#pragma once

#include "core/running_sum.h"
#include "core/workspace.h"
#include "cpu/shared/isa.h"
#include "cpu/shared/threads.h"

namespace convkit::cpu {

struct PatchGemm {
  static constexpr Traits kTraits{"implicit_gemm", "patches", Sums::kDirect};

  // A task makes one block of the product. For the input, it makes the targets of some cells, a
  // cell being one step of the stride each way, from all the pixels whose patches reach them.
  struct Config {
    int64_t rows;      // of the block, or of the cells
    int64_t columns;   // likewise
    int64_t channels;  // of the input
    int64_t threads;

    Choices choices() const {
      return {{"rows", rows}, {"columns", columns}, {"channels", channels}, {"threads", threads}};
    }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  template <Isa>
  static void run(const Problem& problem, const Config& config, char* workspace, const Pool& pool);
};

// Registers hold up to this many rows of the product, of this many vectors each.
constexpr int kMostProductRows = 8;
constexpr int kProductVectors = 3;
// A multiple of those vectors under every instruction set.
constexpr int64_t kWidestProductBlock = 288;

// The cells of one axis that hold targets, counted from the start of the padding.
struct CellAxis {
  int64_t first;
  int64_t count;
  int64_t halo;  // further cells that a patch reaches

  explicit CellAxis(const Axis& axis)
      : first(axis.padding / axis.stride),
        count((axis.padding + axis.input - 1) / axis.stride + 1 - first),
        halo(ceil_div(axis.kernel, axis.stride) - 1) {}
};

// Whether a filter's terms lie evenly spaced in memory.
inline bool has_even_terms(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const Strided& weight = problem.weight;
  const int64_t row = geometry.x.kernel * weight.column;
  return (geometry.y.kernel == 1 || weight.row == row) &&
         (geometry.inputs == 1 || weight.channel == geometry.y.kernel * row);
}

inline bool reads_filters_in_place(const Problem& problem) {
  return problem.result == Role::kOutput && problem.dtype == arithmetic_type(problem.dtype) &&
         has_even_terms(problem) && problem.weight.column == 1;
}

// Pitches and sections count values of the arithmetic type, and bytes.
struct PatchGemmLayout {
  int64_t pixels;
  int64_t terms;
  // The most that one product of blocks has, and the length of its sums.
  int64_t rows;
  int64_t columns;
  int64_t depth;
  // A group's tasks.
  int64_t down;
  int64_t across;
  int64_t layers = 1;  // for the input: samples, times blocks of channels
  // For the input, the targets of a task and those that its patches also reach.
  int64_t sheet_rows = 0;
  int64_t sheet_columns = 0;

  int64_t left_pitch;
  int64_t pitch;  // of the right operand and the product
  int64_t left;
  int64_t right;
  int64_t sums;
  int64_t totals;
  int64_t sheets;  // or, for the output, one vector's patches before they are transposed
  int64_t thread_bytes;

  PatchGemmLayout(const Problem& problem, const PatchGemm::Config& config)
      : pixels(problem.geometry.batch * problem.geometry.y.output * problem.geometry.x.output),
        terms(problem.geometry.inputs * problem.geometry.taps()),
        rows(config.rows),
        columns(config.columns),
        depth(problem.result == Role::kOutput ? terms : pixels) {
    const Geometry& geometry = problem.geometry;
    if (problem.transposed()) {
      const CellAxis y(geometry.y);
      const CellAxis x(geometry.x);
      rows = smaller(config.rows + y.halo, geometry.y.output) *
             smaller(config.columns + x.halo, geometry.x.output);
      columns = smaller(config.channels * geometry.taps(), kWidestProductBlock);
      depth = geometry.outputs;
      down = ceil_div(y.count, config.rows);
      across = ceil_div(x.count, config.columns);
      layers = geometry.batch * ceil_div(geometry.inputs, config.channels);
      sheet_rows = (config.rows + 2 * y.halo) * geometry.y.stride;
      sheet_columns = (config.columns + 2 * x.halo) * geometry.x.stride;
    } else {
      down = ceil_div(geometry.outputs, rows);
      across = ceil_div(problem.result == Role::kOutput ? pixels : terms, columns);
    }
    const int64_t value_bytes = element_bytes(arithmetic_type(problem.dtype));
    const int64_t line = kCacheLineBytes / value_bytes;
    // An odd count of cache lines spreads a column over all sets of the cache.
    const auto odd_lines = [&](int64_t values) { return (ceil_div(values, line) | 1) * line; };
    const int64_t whole_rows = round_up(rows, kMostProductRows);
    const int64_t part = round_up(smaller(depth, kLongestPlainSum), line);
    left_pitch = odd_lines(problem.transposed() ? whole_rows : part);
    pitch = odd_lines(columns);
    Sections sections;
    left = sections.add((problem.transposed() ? part : whole_rows) * left_pitch * value_bytes);
    right = sections.add(part * pitch * value_bytes);
    sums = sections.add(whole_rows * pitch * value_bytes);
    totals = sections.add(needs_folds(parts()) ? whole_rows * pitch * value_bytes : 0);
    sheets = sections.add(value_bytes * (problem.transposed()
                                             ? config.channels * sheet_rows * sheet_columns
                                             : line * left_pitch));
    thread_bytes = sections.total();
  }

  int64_t parts() const { return ceil_div(depth, kLongestPlainSum); }
  int64_t group_tasks() const { return layers * down * across; }
};

}  // namespace convkit::cpu
