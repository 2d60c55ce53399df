#include <array>

#include "cpu/patch_gemm/algorithm.h"
#include "cpu/shared/costs.h"

namespace convkit::cpu {
namespace {

const Cost kProductCycles{"cpu.patch_gemm.product_cycles", 0.55};
const Cost kSumCycles{"cpu.patch_gemm.sum_cycles", 2};  // for a vector, after each part
// To move a run of neighbours between a tensor and a block, and each of its vectors.
const Cost kRunCycles{"cpu.patch_gemm.run_cycles", 8};
const Cost kVectorCycles{"cpu.patch_gemm.vector_cycles", 3};
const Cost kValueCycles{"cpu.patch_gemm.value_cycles", 1.2};  // one that fills no vector
const Cost kLineCycles{"cpu.patch_gemm.line_cycles", 1};      // for each cache line that those meet
const Cost kTransposeCycles{"cpu.patch_gemm.transpose_cycles", 4};
// Of the time to copy filters, what remains where the products read them in place.
constexpr double kInPlaceShare = 0.4;

// Blocks of these sizes stay in a core's cache.
constexpr int64_t kTallestBlock = 256;
constexpr int64_t kMostPatches = 400;
constexpr int64_t kMostSheetValues = 1 << 19;
// Smaller ones are for a tight workspace limit.
constexpr std::array<int64_t, 2> kShrinkings{1, 3};

class Estimate {
 public:
  explicit Estimate(const Search& search)
      : search_(search),
        costs_(search.costs),
        problem_(search.problem),
        geometry_(search.problem.geometry),
        lanes_(lanes_of(search)) {}

  double task_cycles(const PatchGemm::Config& config, const PatchGemmLayout& layout) const {
    const double rows = product(layout.rows);
    const double columns = problem_.transposed() ? product(config.channels, geometry_.taps())
                                                 : product(layout.columns);
    const double depth = product(layout.depth);
    const double vectors =
        product(round_up(layout.rows, kMostProductRows / 2)) * std::ceil(columns / product(lanes_));
    const double arithmetic =
        vectors * (depth * costs_[kProductCycles] + product(layout.parts(), costs_[kSumCycles]));

    const int64_t filter_run = has_even_terms(problem_) ? layout.terms : geometry_.x.kernel;
    const double weight = move_cycles(problem_.weight.column, filter_run);
    const double output = move_cycles(problem_.output.column, geometry_.x.output);
    const double patch = move_cycles(problem_.input.column, geometry_.x.kernel);
    if (problem_.result == Role::kWeight)
      return arithmetic + depth * (rows * output + columns * patch) + rows * columns * weight;
    if (problem_.result == Role::kOutput) {
      const double transposed = patch + costs_[kTransposeCycles] / product(lanes_);
      const double packed = reads_filters_in_place(problem_) ? weight * kInPlaceShare : weight;
      return arithmetic + depth * (rows * packed + columns * transposed) + rows * columns * output;
    }
    const double readings = layout.parts() > 1 ? std::ceil(columns / product(layout.columns)) : 1;
    const double sheets = product(config.channels, layout.sheet_rows, layout.sheet_columns);
    return arithmetic + depth * (readings * rows * output + columns * weight) +
           rows * columns * move_cycles(1, geometry_.x.kernel) +
           sheets * move_cycles(problem_.input.column, layout.sheet_columns);
  }

 private:
  // For each value, in runs of `count` that lie `step` apart.
  double move_cycles(int64_t step, int64_t count) const {
    const int64_t run = smaller(count, kLongestPlainSum);
    const int64_t vectors = step == 1 ? run / lanes_ : 0;
    const double lines = line_share(search_, step);
    return (costs_[kRunCycles] +
            product(vectors, costs_[kVectorCycles] + conversion_cycles(search_)) +
            product(run - vectors * lanes_, costs_[kValueCycles] + lines * costs_[kLineCycles])) /
           product(run);
  }

  const Search& search_;
  const CostTable& costs_;
  const Problem& problem_;
  const Geometry& geometry_;
  int64_t lanes_;
};

void offer_config(Search& search, int64_t rows, int64_t columns, int64_t channels) {
  PatchGemm::Config config{rows, columns, channels, 1};
  const PatchGemmLayout layout(search.problem, config);
  const int64_t tasks = search.problem.geometry.groups * layout.group_tasks();
  config.threads = smaller(tasks, search.device.processors);
  const int64_t sharing_inputs = ceil_div(config.threads, ceil_div(tasks, layout.across));
  const double cycles =
      product(ceil_div(tasks, config.threads), Estimate(search).task_cycles(config, layout)) +
      product(layout.thread_bytes) / search.costs[kSharedCacheBytesPerCycle] +
      fresh_workspace_cycles(search.costs, config.threads * layout.thread_bytes) +
      weight_sharing(search, sharing_inputs).cycles_by_planes(search.costs) +
      step_cycles(search.costs, config.threads);
  search.offer<PatchGemm>(config, cycles * search.costs[kCycleSeconds]);
}

// Calls body(size) for the largest pieces of at most `most`, and for smaller ones that may divide
// among the threads more evenly. A size is a multiple of `unit`, or the whole.
template <class Body>
void for_each_piece(const Search& search, int64_t total, int64_t most, int64_t unit,
                    const Body& body) {
  const int64_t fewest = ceil_div(total, most);
  const int64_t threads = search.device.processors;
  int64_t last = 0;
  for (const int64_t pieces : {fewest, smaller(2 * fewest, round_up(fewest, threads)),
                               round_up(fewest, threads), round_up(4 * fewest, threads)}) {
    const int64_t size = smaller(round_up(ceil_div(total, pieces), unit), total);
    if (size != last) body(size);
    last = size;
  }
}

void offer_sheets(Search& search, int64_t shrinking) {
  const Geometry& geometry = search.problem.geometry;
  const int64_t height = CellAxis(geometry.y).count;
  const int64_t width = CellAxis(geometry.x).count;
  const int64_t cell = geometry.y.stride * geometry.x.stride;
  const int64_t most_channels = larger(kWidestProductBlock / shrinking / geometry.taps(), 1);
  for_each_piece(search, geometry.inputs, most_channels, 1, [&](int64_t channels) {
    const int64_t cells =
        larger(smaller(kMostPatches, kMostSheetValues / (channels * cell)) / shrinking, 1);
    if (height == 1) {
      return for_each_piece(search, width, cells, 1,
                            [&](int64_t columns) { offer_config(search, 1, columns, channels); });
    }
    // About a square, which has the least halo.
    const auto side = static_cast<int64_t>(std::sqrt(product(cells)));
    const int64_t columns = even_piece(width, larger(2 * side, cells / height));
    for_each_piece(search, height, larger(cells / columns, 1), 1,
                   [&](int64_t rows) { offer_config(search, rows, columns, channels); });
  });
}

void offer_blocks(Search& search, int64_t shrinking) {
  const Geometry& geometry = search.problem.geometry;
  const int64_t width = search.problem.result == Role::kOutput
                            ? geometry.batch * geometry.y.output * geometry.x.output
                            : geometry.inputs * geometry.taps();
  for_each_piece(search, geometry.outputs, kTallestBlock / shrinking, kMostProductRows,
                 [&](int64_t rows) {
                   for_each_piece(search, width, kWidestProductBlock / shrinking, lanes_of(search),
                                  [&](int64_t columns) { offer_config(search, rows, columns, 1); });
                 });
}

}  // namespace

bool PatchGemm::supports(const Search& search) {
  const Geometry& geometry = search.problem.geometry;
  const Axis& y = geometry.y;
  const Axis& x = geometry.x;
  if (geometry.outputs == 1 || larger(y.dilation, x.dilation) > 1 || !search.fits_32_bits())
    return false;
  // Overlapping patches are added plainly.
  return !search.problem.transposed() ||
         (smaller(y.padding, x.padding) >= 0 && product(y.stride, x.stride) <= kMostSheetValues &&
          product(ceil_div(y.kernel, y.stride), ceil_div(x.kernel, x.stride)) <= kLongestPlainSum);
}

void PatchGemm::offer(Search& search) {
  for (const int64_t shrinking : kShrinkings)
    (search.problem.transposed() ? offer_sheets : offer_blocks)(search, shrinking);
}

Needs PatchGemm::needs(const Problem& problem, const DeviceLimits& /*device*/,
                       const Config& config) {
  return {1, config.threads * PatchGemmLayout(problem, config).thread_bytes};
}

}  // namespace convkit::cpu
