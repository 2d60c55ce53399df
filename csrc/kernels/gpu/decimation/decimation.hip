// Outputs. A thread sums some columns of the windows of a strip of results, and a workgroup then
// adds up the sharers of each.
#include "core/running_sum.h"
#include "gpu/decimation/vectors.h"
#include "gpu/shared/box_copy.h"

namespace convkit::gpu {
namespace {

constexpr int kRows = kDecimationRows;
// Odd, so that the sums of different rows lie in different banks.
constexpr int kTablePitch = kDecimationThreads + 1;

struct DecimationJob {
  Problem problem;
  PixelSteps input;
  PixelSteps output;
  PixelSteps taps;
  float* packed;
  int places;
  Divider by_lane;
  Divider by_sharer;
  Divider by_column;
  Divider by_strip;
  Divider by_block;
};

struct Strip {
  int sample;
  int channel;
  int y;
  int x;
};

// A thread's sums, and its column of the workgroup's table.
template <int kWidth>
struct StripSums {
  using Row = Values<float, kWidth>;

  float recent[kRows][kWidth] = {};
  bool is_in_table = false;

  CONVKIT_DEVICE static Row* table() { return &shared_at<Row>(shared_start()) + thread_index(); }

  CONVKIT_DEVICE void move_to_table() {
    static_for<kRows>([&](int row) CONVKIT_FLATTENED {
      Row total = is_in_table ? table()[row * kTablePitch] : Row{};
      static_for<kWidth>([&](int i) CONVKIT_FLATTENED {
        total.at[i] = is_in_table ? total.at[i] + recent[row][i] : recent[row][i];
        recent[row][i] = 0;
      });
      table()[row * kTablePitch] = total;
    });
    is_in_table = true;
  }
};

template <class Element, int kWidth>
CONVKIT_DEVICE void add_columns(const DecimationJob& job, const Strip& strip, int sharer,
                                StripSums<kWidth>& sums) {
  const Axis& y = job.problem.geometry.y;
  const Axis& x = job.problem.geometry.x;
  const auto stride = static_cast<int>(y.stride);
  const auto rows = static_cast<int>(y.kernel);
  const int top = strip.y * stride - static_cast<int>(y.padding);
  const int left = strip.x * static_cast<int>(x.stride) - static_cast<int>(x.padding);
  unsigned turns = 0;
#pragma unroll 1
  for (int column = sharer; column < static_cast<int>(x.kernel);
       column += static_cast<int>(job.by_sharer.divisor)) {
    if (!is_within(left + column, static_cast<int>(x.input))) continue;
    const Element* const window = job.input.at<Element>(job.problem.input.data, strip.sample,
                                                        strip.channel, top, left + column);
    const float* const filter = job.taps.at<float>(job.packed, 0, strip.channel, 0, column);
    int phase = 0;
    int row = 0;
#pragma unroll 1
    do {
      const bool has_second = row + stride < rows;
      ChannelVector<float, kWidth> taps[kTapPair];
      ChannelVector<Element, kWidth> values[kRows + 1];
      static_for<kRows + 1>([&](int i) CONVKIT_FLATTENED {
        values[i].load(window + int64_t{row} * job.input.row, i, stride * job.input.row,
                       both(is_within(top + row + i * stride, static_cast<int>(y.input)),
                            i < kRows || has_second));
      });
      static_for<kTapPair>([&](int term) CONVKIT_FLATTENED {
        taps[term].load(filter + row * job.taps.row, term, stride * job.taps.row,
                        term == 0 || has_second);
      });
      static_for<kTapPair>([&](int term) CONVKIT_FLATTENED {
        if (term > 0 && !has_second) return;  // zero times NaN would spread it
        static_for<kRows * kWidth>([&](int i) CONVKIT_FLATTENED {
          sums.recent[i / kWidth][i % kWidth] +=
              values[i / kWidth + term][i % kWidth] * taps[term][i % kWidth];
        });
      });
      if (std::is_same_v<Element, float> && ++turns % (kLongestPlainSum / kTapPair) == 0)
        sums.move_to_table();
      row += kTapPair * stride;
      if (row >= rows) row = ++phase;
    } while (phase < smaller(stride, rows));
  }
}

template <class Element, int kWidth>
CONVKIT_KERNEL(kDecimationThreads, decimation_workgroups(kWidth))
decimate(CONVKIT_PARAMETERS(DecimationJob) job, int64_t first_workgroup) {
  const Geometry& geometry = job.problem.geometry;
  const auto lanes = static_cast<int>(job.by_lane.divisor);
  const auto sharers = static_cast<int>(job.by_sharer.divisor);
  int place = thread_index();
  const int lane = job.by_lane.take_small_digit(place);
  const int sharer = job.by_sharer.take_small_digit(place);
  Strip strip{static_cast<int>(workgroup_index(first_workgroup)) * job.places + place};
  strip.x = job.by_column.take_digit(strip.sample);
  strip.y = job.by_strip.take_digit(strip.sample) * kRows;
  strip.channel = (job.by_block.take_digit(strip.sample) * lanes + lane) * kWidth;
  const bool exists = both(place < job.places,
                           both(strip.sample < geometry.batch, strip.channel < geometry.groups));
  StripSums<kWidth> sums;
  if (exists) add_columns<Element>(job, strip, sharer, sums);
  sums.move_to_table();
  __syncthreads();
  if (!exists) return;
  float biases[kWidth] = {};
  if (const auto* const bias = static_cast<const Element*>(job.problem.bias))
    static_for<kWidth>([&](int i)
                           CONVKIT_FLATTENED { biases[i] = widen(bias[strip.channel + i]); });
  const int rows = smaller(kRows, static_cast<int>(geometry.y.output) - strip.y);
#pragma unroll 1
  for (int row = sharer; row < rows; row += sharers) {
    float totals[kWidth] = {};
#pragma unroll 2
    for (int other = 0; other < sharers; ++other) {
      const auto& part = sums.table()[row * kTablePitch + (other - sharer) * lanes];
      static_for<kWidth>([&](int i) CONVKIT_FLATTENED { totals[i] += part.at[i]; });
    }
    Values<Element, kWidth> done;
    static_for<kWidth>([&](int i) CONVKIT_FLATTENED { narrow(totals[i] + biases[i], done.at[i]); });
    store_to_global(
        reinterpret_cast<Values<Element, kWidth>*>(job.output.at<Element>(
            job.problem.output.data, strip.sample, strip.channel, strip.y + row, strip.x)),
        done);
  }
}

}  // namespace

void Decimation::run(const Problem& problem, const Config& config, char* workspace,
                     const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  const Strided& weight = problem.weight;
  const PackedTaps taps(problem);
  copy_box({weight.data,
            problem.dtype,
            workspace,
            DType::kFloat32,
            {{geometry.groups, weight.outer, taps.channel},
             {geometry.y.kernel, weight.row, taps.row},
             {geometry.x.kernel, weight.column, taps.column}}},
           queue);
  const DecimationGrid grid(problem, config);
  const DecimationJob job{problem,
                          PixelSteps(problem.input),
                          PixelSteps(problem.output),
                          PixelSteps({workspace, 0, taps.channel, taps.row, taps.column}),
                          reinterpret_cast<float*>(workspace),
                          grid.places,
                          Divider(grid.lanes),
                          Divider(grid.sharers),
                          Divider(geometry.x.output),
                          Divider(grid.strips),
                          Divider(grid.blocks)};
  with_vector(problem.dtype, grid.width, [&](auto element, auto width) {
    constexpr int kWidth = decltype(width)::value;
    launch(decimate<decltype(element), kWidth>,
           {grid.workgroups, kDecimationThreads, kRows * kTablePitch * kWidth * sizeof(float)},
           queue, job);
  });
}

}  // namespace convkit::gpu
