// Weight gradients. Here the cells are the depth of the product, which pairs each column of their
// windows with each of their own. A tap's gradient is the sum of one diagonal of those pairs.
#include "gpu/toeplitz/boxes.h"

namespace convkit::gpu {
namespace {

struct GradientJob : BoxJob {
  Strided weight;
  float* partial_sums;  // null if one workgroup has the whole sum
  int units;            // of a group
  int taps;             // of a group
  Divider by_share;
  Divider by_chunk;
  Divider by_phase;
  Divider by_tap_slice;
  Divider by_source;
  Divider by_target;
  Divider by_tap_period;
  Divider by_dilation;

  GradientJob(const Problem& problem, const ToeplitzLayout& of, char* workspace,
              const DeviceLimits& device)
      : BoxJob(problem, of, device),
        weight(problem.weight),
        partial_sums(of.splits(problem.geometry) > 1 ? reinterpret_cast<float*>(workspace)
                                                     : nullptr),
        units(of.gradient_units() / of.box.groups),
        taps(of.box_taps() / of.box.groups),
        by_share(of.shares),
        by_chunk(of.row_chunks()),
        by_phase(of.row_phases()),
        by_tap_slice(of.z.taps),
        by_source(of.sources),
        by_target(of.targets),
        by_tap_period(of.y.tap_period),
        by_dilation(of.x.tap_step) {}

  CONVKIT_DEVICE float* totals(int share) const {
    return &shared_at<float>(shared_start() + layout.totals) + share * layout.box_taps();
  }
};

// A few rows of one slice of one filter, over a share of a box's tasks. A unit belongs to the same
// wavefront in each box.
template <class Element>
class Unit {
 public:
  CONVKIT_DEVICE Unit(const GradientJob& job, const Box& box, int index)
      : job_(job), layout_(job.layout), box_(box), share_(job.by_share.take_small_digit(index)) {
    const BandAxis& y = layout_.y;
    tap_y_ = job.by_chunk.take_small_digit(index) * kGradientRows * y.tap_period;
    tap_y_ += job.by_phase.take_small_digit(index);
    rows_ = smaller(job.by_tap_period.multiples_below(y.taps - tap_y_), kGradientRows);
    totals_ = job.totals(share_) + (index * y.taps + tap_y_) * layout_.x.taps;
    tap_z_ = job.by_tap_slice.take_small_digit(index);
    const int source = job.by_source.take_small_digit(index);
    gradients_ = zeros_ + layout_.result.channel_offset(index);
    job.by_target.take_small_digit(index);
    sources_ = zeros_ + layout_.source.channel_offset(index * layout_.sources + source);
  }

  CONVKIT_DEVICE void add() {
    if (rows_ == 0) return;
    int step = 0;
#pragma unroll 1
    do {
      BlockSums sums[kGradientRows] = {};
      bool has_sums = false;
      int task = share_;
#pragma unroll 1
      do {
        const Cell cell = job_.own_cell(task, crossed_lane());
        int row_class = 0;
#pragma unroll 1
        do {
          has_sums |= multiply(cell, cell.strip * layout_.strip_rows() + row_class, step, sums);
        } while (++row_class < layout_.y.result_period);
        task += layout_.shares;
      } while (task < layout_.tasks);
      if (has_sums) add_diagonals(step, sums);
      step += kStepPackets;
    } while (step < layout_.window);
  }

 private:
  // False if the cells meet only padding.
  CONVKIT_DEVICE bool multiply(const Cell& cell, int row, int step,
                               BlockSums (&sums)[kGradientRows]) const {
    const BandAxis& y = layout_.y;
    const BoxLayout& source = layout_.source;
    const BoxLayout& result = layout_.result;
    const BoxPlace& staged = box_.source;
    const BoxPlace& place = box_.result;
    const bool exists = both(both(cell.sample < place.samples.count, cell.block < place.packets),
                             both(row < place.rows.count, cell.slice < place.slices.count));
    const int packet =
        box_.packet_origin + cell.block * layout_.x.result_step + step + own_half(crossed_lane());
    const int slice =
        box_.slice_origin + cell.slice * layout_.z.result_step + tap_z_ * layout_.z.tap_step;
    const bool has_rows = both(
        exists, both(is_within(packet, staged.packets), is_within(slice, staged.slices.count)));
    const int top = box_.row_origin + row * y.result_step + tap_y_ * y.tap_step;
    RowWalk inputs{top,
                   has_rows ? staged.rows.count : 0,
                   sources_ + cell.sample * source.sample_pitch +
                       static_cast<unsigned>(slice) * source.slice_pitch +
                       static_cast<unsigned>(top) * source.row_pitch + packet * kVectorBytes,
                   y.source_period,
                   job_.source_pitch,
                   zeros_};
    const int lowest = inputs.row + (rows_ + kCellRows - 2) * y.source_period;
    if (!any_lane(both(has_rows, both(lowest >= 0, inputs.row < staged.rows.count)))) return false;
    const auto from_crossed = [](int value)
                                  CONVKIT_FLATTENED { return from_lane(value, crossed_lane()); };
    const int offset = cell.sample * result.sample_pitch + cell.slice * result.slice_pitch +
                       row * result.row_pitch + cell.block * kVectorBytes;
    RowWalk outputs{0,
                    from_crossed(exists ? larger(place.rows.count - row, 0) : 0),
                    gradients_ + from_crossed(offset),
                    y.result_period,
                    job_.result_pitch,
                    zeros_};
    Block gradients[kCellRows];
    for (Block& gradient : gradients)
      gradient = load_transposed<Element, kPacketPixels>(outputs.next());
    // Rows come in twos, so that small filters skip products without a branch for each.
    with_constant(std::integer_sequence<int, 1, 3, 5, kGradientRows>{}, rows_ | 1,
                  [&](auto count) CONVKIT_FLATTENED {
                    constexpr int kRows = decltype(count)::value;
                    static_for<kRows + kCellRows - 1>([&](int i) CONVKIT_FLATTENED {
                      const Block input = load_transposed<Element>(inputs.next());
                      static_for<kRows>([&](int tap) CONVKIT_FLATTENED {
                        if (i >= tap && i - tap < kCellRows)
                          gpu::multiply<Element, kPacketPixels>(sums[tap], input,
                                                                gradients[i - tap]);
                      });
                    });
                  });
    return true;
  }

  CONVKIT_DEVICE void add_diagonals(int step, const BlockSums (&sums)[kGradientRows]) const {
    using Scratch = DiagonalScratch;
    const BandAxis& x = layout_.x;
    float* const scratch =
        &shared_at<float>(shared_start() + layout_.scratch + wavefront_index() * Scratch::kBytes);
    // Of the step's first source, seen from the cell's first result.
    const int position = step * kPacketPixels - layout_.box.lead + x.offset;
    const int first =
        job_.by_dilation.multiples_below(position - (kPacketPixels - 1) * x.result_step);
    const int end = smaller(job_.by_dilation.multiples_below(position + kBlockSide), x.taps);
    constexpr int kLanesPerRow = kWavefrontSize / kReducedRows;
    const int own_row = own_lane() / kLanesPerRow;
    static_for<ceil_div(kGradientRows, kReducedRows)>([&](int round) CONVKIT_FLATTENED {
      const int first_row = round * kReducedRows;
      if (first_row >= rows_) return;
      sync_wavefront();
      static_for<kReducedRows * 2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
        const int row = i / (2 * kBlockWords);
        const int sum = i % (2 * kBlockWords);
        const int column = depth_of(sum / 2) + sum % 2;
        if (first_row + row < kGradientRows && column < kPacketPixels) {
          scratch[row * Scratch::kRowPitch + column * Scratch::kColumnPitch + line_of(sum / 2)] =
              sums[first_row + row].at[sum];
        }
      });
      sync_wavefront();
      if (first_row + own_row >= rows_) return;
#pragma unroll 1
      for (int tap = first + own_lane() % kLanesPerRow; tap < end; tap += kLanesPerRow) {
        float sum = 0;
        static_for<kPacketPixels>([&](int column) CONVKIT_FLATTENED {
          const int source = tap * x.tap_step - position + column * x.result_step;
          if (is_within(source, kBlockSide))
            sum += scratch[own_row * Scratch::kRowPitch + column * Scratch::kColumnPitch + source];
        });
        totals_[(first_row + own_row) * layout_.y.tap_period * x.taps + tap] += sum;
      }
    });
  }

  const GradientJob& job_;
  const ToeplitzLayout& layout_;
  const Box& box_;
  int share_;
  int tap_y_;
  int rows_;
  int tap_z_;
  SharedAddress zeros_ = BoxJob::zeros();
  SharedAddress sources_;
  SharedAddress gradients_;
  float* totals_;
};

template <class Element>
CONVKIT_KERNEL(kToeplitzThreads, kToeplitzWorkgroups)
toeplitz_weight(CONVKIT_PARAMETERS(GradientJob) job, int64_t first_workgroup) {
  const ToeplitzLayout& layout = job.layout;
  auto split = static_cast<int>(workgroup_index(first_workgroup));
  const Span groups = job.take_groups(split);
  BoxJob::clear_head();
  for (int i = thread_index(); i < layout.shares * layout.box_taps(); i += workgroup_size())
    job.totals(0)[i] = 0;
  const Span turns = BoxJob::piece(split, layout.box.turns, job.boxes);
  const int units = groups.count * job.units * layout.shares;
#pragma unroll 1
  for (int turn = turns.first; turn < turns.first + turns.count; ++turn) {
    const Box box = job.box_at(groups, turn);
    job.source.load(box.source);
    job.result.load(box.result);
    BoxJob::await_boxes();
    job.prefetch_after<true>(static_cast<int>(workgroup_index(first_workgroup)),
                             turn - turns.first);
#pragma unroll 1
    for (int unit = own_wavefront(); unit < units; unit += layout.box.wavefronts)
      Unit<Element>(job, box, unit).add();
    __syncthreads();
  }

#pragma unroll 1
  for (int i = thread_index(); i < groups.count * job.taps; i += workgroup_size()) {
    float sum = 0;
    for (int share = 0; share < layout.shares; ++share) sum += job.totals(share)[i];
    int output = groups.first * job.taps + i;
    if (job.partial_sums != nullptr) {
      job.partial_sums[int64_t{split} * job.groups * job.taps + output] = sum;
      continue;
    }
    const Strided& weight = job.weight;
    int64_t offset = take_digit(output, layout.x.taps) * weight.column;
    offset += take_digit(output, layout.y.taps) * weight.row;
    offset += take_digit(output, layout.z.taps) * weight.slice;
    offset += take_digit(output, layout.sources) * weight.channel;
    narrow(sum, static_cast<Element*>(weight.data)[offset + output * weight.outer]);
  }
}

}  // namespace

void launch_toeplitz_weight(const Problem& problem, const ToeplitzLayout& layout, char* workspace,
                            const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  const int64_t splits = layout.splits(geometry);
  launch(problem.dtype == DType::kFloat16 ? toeplitz_weight<Float16> : toeplitz_weight<BFloat16>,
         {ceil_div(geometry.groups, layout.box.groups) * splits,
          layout.box.wavefronts * queue.device.wavefront_size, layout.bytes},
         queue, GradientJob(problem, layout, workspace, queue.device));
  if (splits == 1) return;
  const Problem image = with_stacked_slices(problem);
  add_partial_sums(image, PartialSums::of_all_taps(workspace, image.geometry, splits), queue);
}

}  // namespace convkit::gpu
