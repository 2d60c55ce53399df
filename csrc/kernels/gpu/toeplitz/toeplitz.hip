// Outputs and input gradients. A workgroup stages its filters; then for each of its boxes it stages
// the source, multiplies, and writes the results.
#include "gpu/device/parameters.h"
#include "gpu/toeplitz/non_finite.h"

namespace convkit::gpu {
namespace {

// Where this lane's taps lie, for one step of a window and the first row of a phase.
struct Band {
  SharedAddress taps[2 * kBlockWords];

  // `position` is that of the step's first source, seen from the cell's first result.
  CONVKIT_DEVICE static Band of_step(const ToeplitzJob& job, int position, SharedAddress filter) {
    const BandAxis& x = job.layout.x;
    int columns[2 * kBlockWords];
    static_for<2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
      columns[i] = static_cast<int>(smaller<unsigned>(
          position + (depth_of(i / 2) + i % 2) * x.source_step - line_of(i / 2) * x.result_step,
          x.taps * x.tap_step));
    });
    if (x.tap_step > 1) {
      for (int& column : columns)
        column = job.by_dilation.take_small_digit(column) == 0 ? column : x.taps;
    }
    Band band;
    static_for<2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
      band.taps[i] = filter + columns[i] * job.layout.filter.column_pitch;
    });
    return band;
  }

  CONVKIT_DEVICE void advance(int bytes) {
    for (SharedAddress& tap : taps) tap += bytes;
  }

  CONVKIT_DEVICE Block row(int index) const {
    const auto tap = [&](int i)
                         CONVKIT_FLATTENED { return (&shared_at<uint16_t>(taps[i]))[index]; };
    Block block{};
    static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
      if (line_of(w) < kPacketPixels) block.words[w] = joined(tap(2 * w), 0, tap(2 * w + 1), 0);
    });
    return block;
  }
};

// Sixteen cells of one class. What is worked out for them holds in every channel.
template <class Element>
class Task {
 public:
  CONVKIT_DEVICE Task(const ToeplitzJob& job, const Box& box, int index)
      : job_(job), layout_(job.layout), staged_(box.source), zeros_(BoxJob::zeros()) {
    const BandAxis& x = layout_.x;
    const BandAxis& y = layout_.y;
    const Cell cell = job.own_cell(job.by_task.take_small_digit(index));
    int packet = cell.block;
    int row = cell.strip * layout_.strip_rows();
    int slice = cell.slice;
    int top = box.row_origin;
    position_ = x.offset - layout_.box.lead * x.source_step;
    passes_ = zeros_ + layout_.pass_table;
    if (job.geometries > layout_.tasks) {
      const int column_class = job.by_column_class.take_small_digit(index);
      int row_class = job.by_row_class.take_small_digit(index);
      packet = packet * x.source_step + column_class;
      row += row_class;
      slice = slice * layout_.z.source_step + index;
      position_ -= column_class * kPacketPixels;
      const int list = index * y.source_step + job.rows.by_source_step.take_small_digit(row_class);
      passes_ += list * job.passes * kVectorBytes;
      top += row_class * y.result_step;
    }
    const bool exists =
        both(both(cell.sample < box.result.samples.count, packet < box.result.packets),
             both(row < box.result.rows.count, slice < box.result.slices.count));
    const BoxLayout& result = layout_.result;
    const int offset = cell.sample * result.sample_pitch + slice * result.slice_pitch +
                       row * result.row_pitch + packet * kVectorBytes;
    static_for<kLaneLines>([&](int line) CONVKIT_FLATTENED {
      result_offsets_[line] = from_lane(exists ? offset : INT32_MIN, line_of(line)) +
                              depth_of(0) * static_cast<int>(sizeof(Element));
    });

    const int packets_on = cell.block * x.result_step;
    const int rows_on = cell.strip * kCellRows * y.source_period;
    end_step_ = layout_.window;
    if (job.skips_padding) {
      constexpr int kFar = 1 << 16;
      const auto most = [&](int value) CONVKIT_FLATTENED {
        return static_cast<int>(largest_of_lanes(exists ? kFar + value : 0)) - kFar;
      };
      first_step_ = larger(-box.packet_origin - most(packets_on), 0);
      end_step_ = smaller(staged_.packets - box.packet_origin + most(-packets_on), end_step_);
      const int lowest = top + most(rows_on) + job.lowest_pass;
      first_row_ = larger(job.by_source_period.multiples_below(-lowest) - (kCellRows - 1), 0);
      end_row_ = job.by_source_period.multiples_below(staged_.rows.count - top + most(-rows_on));
    }

    const BoxLayout& source = layout_.source;
    packet_ = box.packet_origin + packets_on + own_half();
    row_ = top + rows_on + first_row_ * y.source_period;
    slice_ = box.slice_origin + cell.slice * layout_.z.result_step;
    offset_ = cell.sample * source.sample_pitch +
              static_cast<unsigned>(slice_) * source.slice_pitch +
              static_cast<unsigned>(row_) * source.row_pitch + packet_ * kVectorBytes;
    if (!exists) packet_ = INT32_MIN;
  }

  // Adds a NaN to `nothing` if a result is not finite.
  CONVKIT_DEVICE void run(int channel, float& nothing) {
    const ChannelEntry entry =
        shared_at<ChannelEntry>(zeros_ + layout_.channel_table + channel * kVectorBytes);
    for (BlockSums& row : sums_) {
      for (float& sum : row.at) sum = entry.bias;
    }
    // A step past the end meets no staged packet, or no tap.
    int step = first_step_;
#pragma unroll 1
    do {
      const Band band = Band::of_step(job_, position_ + step * layout_.block_columns(),
                                      entry.filter + first_row_ * sizeof(Element));
      const int rows = is_within(packet_ + step, staged_.packets) ? staged_.rows.count : 0;
      const SharedAddress top = entry.sources + offset_ + step * kVectorBytes;
      int index = 0;
#pragma unroll 1
      do {
        const PassEntry pass = shared_at<PassEntry>(passes_ + index * kVectorBytes);
        const int count = smaller<int>(pass.taps, end_row_) - first_row_;
        if (count <= 0) continue;
        Band own = band;
        own.advance(pass.filter_offset);
        add_rows(own,
                 {row_ + pass.row, is_within(slice_ + pass.slice, staged_.slices.count) ? rows : 0,
                  top + pass.source_offset, layout_.y.source_period, job_.source_pitch, zeros_},
                 count);
      } while (++index < job_.passes);
      step += kStepPackets;
    } while (step < end_step_);
    store(entry.results, nothing);
  }

 private:
  // Row i of the filter meets the rows i to i + kCellRows - 1 of the walk, which stay in a ring.
  CONVKIT_DEVICE void add_rows(Band band, RowWalk walk, int count) {
    Block filter = band.row(0);
    Block rows[kCellRows];
    static_for<kCellRows - 1>([&](int i) CONVKIT_FLATTENED { rows[i] = load_block(walk.next()); });
#pragma unroll 1
    for (int first = 1;; count -= kCellRows, first += kCellRows) {
#pragma unroll
      for (int turn = 0; turn < kCellRows; ++turn) {
        rows[(turn + kCellRows - 1) % kCellRows] = load_block(walk.next());
        const Block own = filter;
        filter = band.row(first + turn);
        static_for<kCellRows>([&](int row) CONVKIT_FLATTENED {
          multiply<Element, kPacketPixels>(sums_[row], rows[(turn + row) % kCellRows], own);
        });
        if (count == turn + 1) return;
      }
    }
  }

  CONVKIT_DEVICE void store(SharedAddress plane, float& nothing) const {
    static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
      const int offset = result_offsets_[w % kLaneLines];
      if (depth_of(w) >= kPacketPixels) return;
      SharedAddress address = plane + offset + (depth_of(w) - depth_of(0)) * sizeof(Element);
      static_for<kCellRows>([&](int row) CONVKIT_FLATTENED {
        const float* const pair = sums_[row].at + 2 * w;
        // A non-finite sample meets all columns of its cell, if only through zeros.
        nothing += pair[0] * 0;
        const uint32_t word = pair_of<Element>(pair[0], pair[1]);
        if (offset >= 0) shared_at<uint32_t>(address) = word;
        address += job_.result_pitch;
      });
    });
  }

  const ToeplitzJob& job_;
  const ToeplitzLayout& layout_;
  const BoxPlace& staged_;
  // The same in all lanes.
  SharedAddress zeros_;
  SharedAddress passes_;
  int position_;  // of a window's first source, seen from the cell's first result
  int first_step_ = 0;
  int end_step_;
  int first_row_ = 0;  // of one phase of the filter
  int end_row_ = INT32_MAX;
  // Of the first source that this lane loads. Its packet is far off if the lane has no cell.
  int packet_;
  int row_;
  int slice_;
  SharedAddress offset_;
  int result_offsets_[kLaneLines];  // negative where there is no cell
  BlockSums sums_[kCellRows];
};

// A wavefront's tasks follow one another, and channels count first. Returns whether all its results
// are finite.
template <class Element>
CONVKIT_DEVICE bool run_tasks(const ToeplitzJob& job, const Box& box) {
  int index = own_wavefront() * job.tasks_each;
  int channel = job.by_channel.take_small_digit(index);
  float nothing = 0;
#pragma unroll 1
  for (int left = job.tasks_each; left > 0 && index < job.geometries; ++index) {
    const int end = smaller(channel + left, box.result.channels.count);
    left -= job.layout.result.channels - channel;
    Task<Element> task(job, box, index);
#pragma unroll 1
    for (; channel < end; ++channel) task.run(channel, nothing);
    channel = 0;
  }
  return nothing == 0;
}

template <class Element>
CONVKIT_KERNEL(kToeplitzThreads, kToeplitzWorkgroups)
toeplitz_products(CONVKIT_PARAMETERS(ToeplitzJob) job, int64_t first_workgroup) {
  auto split = static_cast<int>(workgroup_index(first_workgroup));
  const Span groups = job.take_groups(split);
  const Span turns = BoxJob::piece(split, job.layout.box.turns, job.boxes);
  auto& troubled_turns = shared_at<unsigned>(shared_start() + ToeplitzLayout::kFlag);
  BoxJob::clear_head();
#pragma unroll 1
  for (int turn = 0; turn < turns.count; ++turn) {
    const Box box = read_late(job).box_at(groups, turns.first + turn);
    read_late(job).source.load(box.source);
    if (turn == 0) read_late(job).fill_tables<Element>(groups);
    BoxJob::await_boxes();
    read_late(job).template prefetch_after<false>(
        static_cast<int>(workgroup_index(first_workgroup)), turn);
    if (!run_tasks<Element>(read_late(job), box)) atomicOr(&troubled_turns, 1U << turn);
    __syncthreads();
    if (any_lane((troubled_turns >> turn) != 0)) {
      redo_non_finite<Element>(read_late(job), box);
      __syncthreads();
    }
    read_late(job).result.store(box.result);
  }
}

}  // namespace

void Toeplitz::run(const Problem& problem, const Config& config, char* workspace,
                   const Queue& queue) {
  const ToeplitzLayout layout(problem, Bands(problem), config);
  if (problem.result == Role::kWeight)
    return launch_toeplitz_weight(problem, layout, workspace, queue);
  const Geometry& geometry = problem.geometry;
  launch(
      problem.dtype == DType::kFloat16 ? toeplitz_products<Float16> : toeplitz_products<BFloat16>,
      {ceil_div(geometry.groups, config.groups) * layout.splits(geometry),
       config.wavefronts * queue.device.wavefront_size, layout.bytes},
      queue, ToeplitzJob(problem, layout, queue.device));
}

}  // namespace convkit::gpu
