// Weight gradients. Here the cells are the depth of the product, which pairs each column of their
// windows with each of their own. A tap's gradient is the sum of one diagonal of those pairs.
#include "gpu/toeplitz/boxes.h"

namespace convkit::gpu {
namespace {

struct GradientJob : BoxJob {
  Strided weight;
  float* partial_sums;  // null if one workgroup has the whole sum
  int boxes;
  int units;  // of a group
  int taps;   // of a group
  Divider by_share;
  Divider by_chunk;
  Divider by_phase;
  Divider by_tap_slice;
  Divider by_source;
  Divider by_target;

  GradientJob(const Problem& problem, const ToeplitzLayout& of, char* workspace)
      : BoxJob(problem, of),
        weight(problem.weight),
        partial_sums(of.splits(problem.geometry) > 1 ? reinterpret_cast<float*>(workspace) : nullptr),
        boxes(static_cast<int>(of.boxes(problem.geometry))),
        units(of.gradient_units() / of.box.groups),
        taps(of.box_taps() / of.box.groups),
        by_share(of.shares),
        by_chunk(of.row_chunks()),
        by_phase(of.row_phases()),
        by_tap_slice(of.z.taps),
        by_source(of.sources),
        by_target(of.targets) {}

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
      : job_(job), layout_(job.layout), box_(box), share_(job.by_share.take_digit(index)) {
    const BandAxis& y = layout_.y;
    tap_y_ = job.by_chunk.take_digit(index) * kGradientRows * y.tap_period;
    tap_y_ += job.by_phase.take_digit(index);
    rows_ = smaller(multiples_below(y.taps - tap_y_, y.tap_period), kGradientRows);
    totals_ = job.totals(share_) + (index * y.taps + tap_y_) * layout_.x.taps;
    tap_z_ = job.by_tap_slice.take_digit(index);
    source_ = job.by_source.take_digit(index);
    target_ = index;
    job.by_target.take_digit(index);
    source_ += index * layout_.sources;
  }

  CONVKIT_DEVICE void add() {
    if (rows_ == 0) return;
#pragma unroll 1
    for (int step = 0; step < layout_.window; step += kStepPackets) {
      BlockSums sums[kGradientRows] = {};
      bool has_sums = false;
#pragma unroll 1
      for (int task = share_; task < layout_.tasks; task += layout_.shares) {
        Cell cell = job_.own_cell(task);
#pragma unroll 1
        for (int row_class = 0; row_class < layout_.y.result_period; ++row_class, ++cell.row)
          has_sums |= multiply(cell, step, sums);
      }
      if (has_sums) add_diagonals(step, sums);
    }
  }

 private:
  // False if the cells meet only padding.
  CONVKIT_DEVICE bool multiply(const Cell& cell, int step, BlockSums (&sums)[kGradientRows]) const {
    const BandAxis& y = layout_.y;
    const BoxPlace& staged = box_.source;
    const BoxPlace& place = box_.result;
    const bool exists = both(both(cell.sample < place.samples.count, cell.block < place.packets),
                             both(cell.row < place.rows.count, cell.slice < place.slices.count));
    const int packet =
        cell.block * layout_.x.result_step - box_.skipped_packets + step + own_half();
    const int slice =
        layout_.z.position(place.slices.first + cell.slice, tap_z_) - staged.slices.first;
    const bool has_rows =
        both(exists, both(is_within(packet, staged.packets), is_within(slice, staged.slices.count)));
    RowWalk inputs(
        y.position(place.rows.first + cell.row, tap_y_) - staged.rows.first,
        has_rows ? staged.rows.count : 0,
        BoxJob::plane_of(layout_.source, source_, cell.sample, slice) + packet * kVectorBytes,
        y.source_period, layout_.source.row_pitch);
    if (!any_lane(inputs.meets(0, rows_ + kCellRows - 2))) return false;
    RowWalk outputs(cell.row, exists ? place.rows.count : 0,
                    BoxJob::plane_of(layout_.result, target_, cell.sample, cell.slice) +
                        cell.block * kVectorBytes,
                    y.result_period, layout_.result.row_pitch);
    Block gradients[kCellRows];
    for (Block& gradient : gradients)
      gradient = load_transposed<Element, kPacketPixels>(outputs.next());
    // Rows come in twos, so that small filters skip products without a branch for each.
    with_constant(std::integer_sequence<int, 1, 3, 5, kGradientRows>{}, rows_ | 1,
                  [&](auto count) CONVKIT_FLATTENED {
                    constexpr int kRows = decltype(count)::value;
                    static_for<kRows + kCellRows - 1>([&](int row) CONVKIT_FLATTENED {
                      const Block input = load_transposed<Element>(inputs.next());
                      static_for<kRows>([&](int tap) CONVKIT_FLATTENED {
                        if (row >= tap && row - tap < kCellRows)
                          gpu::multiply<Element, kPacketPixels>(sums[tap], input, gradients[row - tap]);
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
    const int first = multiples_below(position - (kPacketPixels - 1) * x.result_step, x.tap_step);
    const int end = smaller(multiples_below(position + kBlockSide, x.tap_step), x.taps);
    constexpr int kLanesPerRow = kWavefrontSize / kReducedRows;
    const int own_row = lane_index() / kLanesPerRow;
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
      for (int tap = first + lane_index() % kLanesPerRow; tap < end; tap += kLanesPerRow) {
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
  int source_;
  int target_;
  float* totals_;
};

template <class Element>
CONVKIT_KERNEL(kToeplitzThreads, kToeplitzWorkgroups)
toeplitz_weight(CONVKIT_PARAMETERS(GradientJob) job, int64_t first_workgroup) {
  const ToeplitzLayout& layout = job.layout;
  auto split = static_cast<int>(workgroup_index(first_workgroup));
  const Span groups = job.take_groups(split);
  BoxJob::clear_head();
  for (int i = thread_index(); i < layout.shares * layout.box_taps(); i += kToeplitzThreads)
    job.totals(0)[i] = 0;
  const Span turns = BoxJob::piece(split, layout.box.turns, job.boxes);
  const int units = groups.count * job.units * layout.shares;
#pragma unroll 1
  for (int turn = turns.first; turn < turns.first + turns.count; ++turn) {
    const Box box = job.box_at(groups, turn);
    job.source.load(box.source);
    job.result.load(box.result);
    BoxJob::await_boxes();
#pragma unroll 1
    for (int unit = from_lane(wavefront_index(), 0); unit < units; unit += kToeplitzWavefronts)
      Unit<Element>(job, box, unit).add();
    __syncthreads();
  }

#pragma unroll 1
  for (int i = thread_index(); i < groups.count * job.taps; i += kToeplitzThreads) {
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
         {ceil_div(geometry.groups, layout.box.groups) * splits, kToeplitzThreads, layout.bytes},
         queue, GradientJob(problem, layout, workspace));
  if (splits == 1) return;
  const Problem image = with_stacked_slices(problem);
  add_partial_sums(image, PartialSums::of_all_taps(workspace, image.geometry, splits), queue);
}

}  // namespace convkit::gpu
