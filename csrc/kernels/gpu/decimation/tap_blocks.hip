// A step takes the rows of a block that lie within one stride. They end the window of one result,
// and begin that of the next.
#include "gpu/decimation/block_windows.h"
#include "gpu/decimation/shared_sums.h"

namespace convkit::gpu {
namespace {

// Sharers gather the parts of results in two tables, which they use in turn. The pitch is odd, to
// spread the steps over the banks.
constexpr int kTableValues = 16;  // of a thread
constexpr int kTablePitch = kBlockThreads + 1;
constexpr int kSharedBytes = 2 * kTableValues * kTablePitch * sizeof(float);

template <class Element, bool kByWords, bool kOutput, bool kWeight>
class TapBlock {
 public:
  using Windows = BlockWindows<Element, kByWords, kWeight>;
  static constexpr int kChannels = Windows::kChannels;
  static constexpr int kResident = block_workgroups(kOutput && kWeight ? 2 * kChannels : kChannels);

  CONVKIT_DEVICE TapBlock(const BlockJob& job, const BlockSeat& seat)
      : job_(job),
        seat_(seat),
        ending_rows_(opaque(int{seat.has_row(job, 1, 0)} + int{seat.has_row(job, 1, 1)})) {
    if (!kOutput || !seat.exists) return;
    const BlockTensor& weight = job.weight;
    const Element* const filter = weight.at<Element>(weight.data, seat.channel, 0, 0, 0);
    seat.for_taps(job, [&](int i, int row, int column) CONVKIT_FLATTENED {
      static_for<kChannels>([&](int c) CONVKIT_FLATTENED {
        const int offset = c * weight.outer + row * weight.row + column * weight.column;
        taps_[i][c] = widen(filter[static_cast<unsigned>(offset)]);
      });
    });
    if (job.bias == nullptr || seat.sharer > 0) return;
    static_for<kChannels>([&](int c) CONVKIT_FLATTENED {
      biases_[c] = widen(static_cast<const Element*>(job.bias)[seat.channel + c]);
    });
  }

  // All threads of a workgroup call it.
  CONVKIT_DEVICE void walk(const BlockStrip& strip) {
    Windows windows(job_, seat_, strip);
    char* const output = strip.address<Element>(job_.output, seat_, strip.y, strip.x);
    Open open[kChannels] = {};
#pragma unroll 1
    for (int step = 0; step <= job_.rows; step += kSteps) {
      windows.ask_ahead();
      Sums ended[kSteps];
      const bool are_inside = windows.are_inside();
      static_for<kSteps>([&](int k) CONVKIT_FLATTENED {
        static_for<kChannels>(
            [&](int c) CONVKIT_FLATTENED { ended[k].at[c] = add_step(windows, k, c, open[c]); });
        if (are_inside) {
          windows.template load<true>(k);
        } else {
          windows.template load<false>(k);
        }
      });
      if constexpr (kOutput) store(ended, output, step, strip.rows);
    }
  }

  // Likewise.
  CONVKIT_DEVICE void store_gradient() {
    static_assert(sizeof(sums_) * kBlockThreads <= kSharedBytes);
    if constexpr (kOutput) __syncthreads();
    add_up_sharers<kBlockThreads>(sums_, seat_.place, job_.places, job_.lanes() * job_.sharers());
    if (seat_.place > 0 || !seat_.exists) return;
    const int taps = job_.y.kernel * job_.x.kernel;
    float* const sums =
        job_.partial_sums + (int64_t{seat_.split} * job_.channels + seat_.channel) * taps;
    seat_.for_taps(job_, [&](int i, int row, int column) CONVKIT_FLATTENED {
      static_for<kChannels>([&](int c) CONVKIT_FLATTENED {
        sums[static_cast<unsigned>(c * taps + row * job_.x.kernel + column)] = sums_[i][c];
      });
    });
  }

 private:
  static constexpr int kSteps = Windows::kSteps;
  static constexpr int kTermTaps = kBlockRows * kBlockColumns;
  using Sums = Values<float, kChannels>;

  // The result whose window the last step began.
  struct Open {
    float sum;
    float gradient;
  };

  // Returns the thread's part of the result that the step ends.
  CONVKIT_DEVICE float add_step(const Windows& windows, int step, int channel, Open& open) {
    Open ended = open;
    open = {biases_[channel], windows.gradient(step, channel)};
    static_for<kBlockRows>([&](int row) CONVKIT_FLATTENED {
      float sum = ended.sum;
      static_for<kBlockColumns>([&](int column) CONVKIT_FLATTENED {
        const int i = row * kBlockColumns + column;
        const float value = windows.value(step, i, channel);
        open.sum += value * taps_[i][channel];
        sum += value * taps_[kTermTaps + i][channel];
        sums_[i][channel] += value * open.gradient;
        sums_[kTermTaps + i][channel] += value * ended.gradient;
      });
      if (row < ending_rows_) ended.sum = sum;  // zero times NaN would spread it
    });
    return ended.sum;
  }

  // `parts` are of the rows from `step` - 1 on.
  CONVKIT_DEVICE void store(const Sums (&parts)[kSteps], char* first, int step, int rows) {
    const int row_bytes = job_.output.row_bytes;
    if (job_.sharers() == 1) {
      char* const to = stepped(first, step - 1, row_bytes);
      static_for<kSteps>([&](int k) CONVKIT_FLATTENED {
        store_result(parts[k], k == 0 ? to : stepped(to, k, row_bytes),
                     is_within(step - 1 + k, rows));
      });
      return;
    }
    constexpr int kTableSteps = kTableValues / kChannels;
    const int held = step & (kTableSteps - 1);
    Sums* const table = &shared_at<Sums>(shared_start()) + table_ * kTablePitch + thread_index();
    Sums* const own = table + held * kTablePitch;
    static_for<kSteps>([&](int k) CONVKIT_FLATTENED { own[k * kTablePitch] = parts[k]; });
    if (held + kSteps < kTableSteps && step + kSteps <= job_.rows) return;
    table_ ^= kTableSteps;
    __syncthreads();
    const int first_row = step - held - 1;
#pragma unroll 1
    for (int k = seat_.sharer; k < smaller(kTableSteps, rows - first_row); k += job_.sharers()) {
      const Sums total = add_parts(table + k * kTablePitch - seat_.sharer * job_.lanes());
      store_result(total, stepped(first, first_row + k, row_bytes), first_row + k >= 0);
    }
  }

  CONVKIT_DEVICE Sums add_parts(const Sums* part) const {
    constexpr int kAtOnce = 4;
    Sums total{};
#pragma unroll 1
    for (int left = job_.sharers(); left > 0; left -= kAtOnce) {
      static_for<kAtOnce>([&](int i) CONVKIT_FLATTENED {
        const Sums other = i < left ? *part : Sums{};
        static_for<kChannels>([&](int c) CONVKIT_FLATTENED { total.at[c] += other.at[c]; });
        part += job_.lanes();
      });
    }
    return total;
  }

  CONVKIT_DEVICE static void store_result(const Sums& sums, char* to, bool exists) {
    Values<Element, kChannels> done;
    static_for<kChannels>([&](int c) CONVKIT_FLATTENED { narrow(sums.at[c], done.at[c]); });
    if (exists) store_to_global(reinterpret_cast<decltype(done)*>(to), done);
  }

  const BlockJob& job_;
  const BlockSeat& seat_;
  int ending_rows_;  // those of the second term that the filter has
  int table_ = 0;
  float biases_[kChannels] = {};  // of the first sharer
  float taps_[kBlockTaps][kChannels] = {};
  float sums_[kBlockTaps][kChannels] = {};
};

template <class Element, bool kByWords, bool kOutput, bool kWeight>
CONVKIT_KERNEL(kBlockThreads, (TapBlock<Element, kByWords, kOutput, kWeight>::kResident))
walk_tap_blocks(CONVKIT_PARAMETERS(BlockJob) job, int64_t first_workgroup) {
  using Block = TapBlock<Element, kByWords, kOutput, kWeight>;
  const BlockSeat seat(job, static_cast<int>(workgroup_index(first_workgroup)), Block::kChannels);
  Block block(job, seat);
#pragma unroll 1
  for (int turn = 0; turn < job.turns; ++turn) block.walk(BlockStrip(job, seat, turn));
  if constexpr (kWeight) block.store_gradient();
}

template <bool kOutput, bool kWeight>
void walk(const Problem& of_output, const Problem& of_weight, const TapBlocks::Config& config,
          char* workspace, const Queue& queue) {
  const Geometry& geometry = of_output.geometry;
  const DType dtype = of_output.dtype;
  // Tensors that lie askew go channel by channel.
  const bool by_words = BlockGrid::has_words(of_output) && BlockGrid::has_words(of_weight);
  const BlockGrid grid(of_output, config, by_words);
  const BlockTensor input(of_output.input, dtype);
  const BlockJob job{BlockAxis(geometry.y),
                     BlockAxis(geometry.x),
                     input,
                     BlockTensor(of_output.weight, dtype),
                     BlockTensor(of_output.output, dtype),
                     BlockTensor(of_weight.output, dtype),
                     of_output.bias,
                     reinterpret_cast<float*>(workspace),
                     static_cast<int>(geometry.y.stride * input.row_bytes),
                     static_cast<int>(geometry.batch),
                     static_cast<int>(geometry.groups),
                     config.rows,
                     config.turns,
                     grid.places,
                     Divider(config.lanes),
                     Divider(grid.sharers.count),
                     Divider(grid.sharers.across),
                     Divider(grid.sharers.row_pairs),
                     Divider(geometry.x.output),
                     Divider(grid.strips),
                     Divider(grid.channel_blocks)};
  with_element<float>(dtype, [&](auto element) {
    using Element = decltype(element);
    const bool needs_tables = kWeight || grid.sharers.count > 1;
    launch(by_words ? walk_tap_blocks<Element, true, kOutput, kWeight>
                    : walk_tap_blocks<Element, false, kOutput, kWeight>,
           {grid.workgroups(), kBlockThreads, needs_tables ? kSharedBytes : 0}, queue, job);
  });
  if (kWeight) add_partial_sums(of_weight, grid.partial_sums(geometry, workspace), queue);
}

}  // namespace

void TapBlocks::run(const Problem& problem, const Config& config, char* workspace,
                    const Queue& queue) {
  const auto alone = problem.result == Role::kWeight ? walk<false, true> : walk<true, false>;
  alone(problem, problem, config, workspace, queue);
}

void TapBlocks::run_both(const Problem& of_output, const Problem& of_weight, const Config& config,
                         char* workspace, const Queue& queue) {
  walk<true, true>(of_output, of_weight, config, workspace, queue);
}

}  // namespace convkit::gpu
