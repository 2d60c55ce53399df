// Weight gradients. Here the cells are the depth of the product. Its rows are the taps and features
// of a chunk of the input, and its columns a panel of the output's channels. A workgroup keeps its
// sums in registers from box to box.
#include "gpu/cell_gemm/job.h"
#include "gpu/device/transposed_loads.h"

namespace convkit::gpu {
namespace {

struct GradientJob : CellJob {
  int64_t split_stride;
  int boxes;
  Divider by_stripe;
  Divider by_panel;
  Divider by_split;
  Divider by_stacked;
  Divider by_team;

  GradientJob(const Problem& problem, const CellLayout& of, const PartialSums& partial)
      : CellJob(Cells(problem), of, with_slices(problem, partial.sums)),
        split_stride(partial.split_stride),
        boxes(static_cast<int>(of.boxes)),
        by_stripe(of.stripes),
        by_panel(of.panels),
        by_split(partial.splits),
        by_stacked(of.stacked),
        by_team(of.config.teams) {}

  static Strided with_slices(const Problem& problem, Strided stacked) {
    stacked.slice = problem.geometry.y.kernel * stacked.row;
    return stacked;
  }

  CONVKIT_DEVICE float* totals() const {
    return &shared_at<float>(shared_start() + layout.source.values);
  }
};

// One wavefront's sums.
template <class Element>
class GradientSums {
 public:
  static constexpr int kHeight = kLeastCellHeight;
  static constexpr int kBlockBytes = kBlockSide * sizeof(Element);  // in one cell
  using Loads = TransposedLoads<Element>;

  CONVKIT_DEVICE GradientSums(const GradientJob& job, int first_row)
      : job_(job), layout_(job.layout), share_(own_wavefront()) {
    row_ = job.by_stacked.take_small_digit(share_) * kHeight * kBlockSide;
    column_ = job.by_team.take_small_digit(share_) * layout_.config.width * kBlockSide;
    static_for<kHeight>([&](int i) CONVKIT_FLATTENED {
      const int byte = (first_row + row_) * static_cast<int>(sizeof(Element)) + i * kBlockBytes +
                       Loads::template byte<false>();
      shifts_[i] = job.shift_of(byte / kVectorBytes) + byte % kVectorBytes;
    });
  }

  CONVKIT_DEVICE void add_box() {
    if (share_ >= layout_.shares) return;
    with_constant(std::integer_sequence<int, 1, 2, 3, kMostCellWidth>{}, layout_.config.width,
                  [&](auto width) CONVKIT_FLATTENED { add_steps<decltype(width)::value>(); });
  }

  // All wavefronts call it, once the boxes' room is free. A barrier ends it.
  CONVKIT_DEVICE void add_to_totals() const {
#pragma unroll 1
    for (int share = 0; share < layout_.shares; ++share) {
      static_for<kMostCellBlocks>([&](int block) CONVKIT_FLATTENED {
        if (share != share_ || block / kHeight >= layout_.config.width) return;
        static_for<2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
          const int row = row_ + block % kHeight * kBlockSide + Loads::feature(line_of(i / 2));
          const int column =
              column_ + block / kHeight * kBlockSide + Loads::feature(depth_of(i / 2) + i % 2);
          float& total = job_.totals()[column * layout_.totals_pitch + row];
          total = share == 0 ? sums_[block].at[i] : total + sums_[block].at[i];
        });
      });
      __syncthreads();
    }
  }

 private:
  template <int kWidth>
  CONVKIT_DEVICE void add_steps() {
    const int pitch = layout_.result.pitch;
    const SharedAddress* const sources =
        &shared_at<SharedAddress>(shared_start() + layout_.shifts) + Loads::template row<false>();
    const SharedAddress gradients = shared_start() + layout_.result.values +
                                    Loads::template row<true>() * pitch +
                                    column_ * sizeof(Element) + Loads::template byte<true>();
#pragma unroll 2
    for (int cell = share_ * Loads::kRows; cell < layout_.result.cells;
         cell += layout_.shares * Loads::kRows) {
      Block left[kHeight];
      Block right[kWidth];
      static_for<kWidth>([&](int j) CONVKIT_FLATTENED {
        right[j] = Loads::template load<true>([&](int row) CONVKIT_FLATTENED {
          return gradients + (cell + row) * pitch + j * kBlockBytes;
        });
      });
      SharedAddress rows[Loads::kLaneRows];
      static_for<Loads::kLaneRows>([&](int row)
                                       CONVKIT_FLATTENED { rows[row] = sources[cell + row]; });
      static_for<kHeight>([&](int i) CONVKIT_FLATTENED {
        left[i] = Loads::template load<false>(
            [&](int row) CONVKIT_FLATTENED { return rows[row] + shifts_[i]; });
      });
      static_for<kHeight * kWidth>([&](int i) CONVKIT_FLATTENED {
        multiply<Element>(sums_[i], left[i % kHeight], right[i / kHeight]);
      });
    }
  }

  const GradientJob& job_;
  const CellLayout& layout_;
  int share_;
  // Among the workgroup's sums.
  int row_;
  int column_;
  int shifts_[kHeight];
  BlockSums sums_[kMostCellBlocks] = {};  // column by column
};

template <class Element>
CONVKIT_KERNEL(kCellThreads, kCellWorkgroups)
cell_gradients(CONVKIT_PARAMETERS(GradientJob) job, int64_t first_workgroup) {
  constexpr int kPacketFeatures = kVectorBytes / sizeof(Element);
  const CellLayout& layout = job.layout;
  auto group = static_cast<int>(workgroup_index(first_workgroup));
  const int first_row = job.by_stripe.take_digit(group) * layout.stripe_rows();
  const int first_input = job.by_chunk.take_digit(group) * layout.config.chunk * kPacketFeatures;
  const int first_output = job.by_panel.take_digit(group) * layout.panel_features();
  const int split = job.by_split.take_digit(group);
  job.source.list_features(first_input);
  job.result.list_features(first_output);
#pragma unroll 1
  for (int i = thread_index(); i < layout.result.cells; i += workgroup_size())
    (&shared_at<SharedAddress>(shared_start() + layout.shifts))[i] = job.first_source(i);
  GradientSums<Element> sums(job, first_row);
  // Workgroups that run together take neighbouring boxes, whose halos are then in the cache.
#pragma unroll 1
  for (int box = split; box < job.boxes; box += static_cast<int>(job.by_split.divisor)) {
    int index = box;
    CellPlace first = job.take_box(index);
    first.group = group;
    job.list_cells(first);
    __syncthreads();
    job.source.move<Element, true>(first_input);
    job.result.move<Element, true>(first_output);
    CellJob::await_boxes();
    if (index = box + static_cast<int>(job.by_split.divisor);
        index < job.boxes && first_row == 0 && is_last_wavefront()) {
      first = job.take_box(index);
      first.group = group;
      if (first_output == 0) job.source.prefetch(job.source_box_of(first), first_input);
      if (first_input == 0) job.result.prefetch(first, first_output);
    }
    sums.add_box();
  }
  __syncthreads();
  sums.add_to_totals();

  int column = thread_index();
  const int row = take_digit(column, layout.stripe_rows());
  const int columns_at_once = workgroup_size() / layout.stripe_rows();
  int tap = (first_row + row) / kPacketFeatures;
  if (tap >= layout.depth || column >= columns_at_once) return;
  const int packet = job.by_packet.take_small_digit(tap);
  float* weights = job.weight_of<float>(
      job.source.feature_at(first_input + packet * kPacketFeatures + row % kPacketFeatures),
      job.tap_at(tap));
  if (weights == nullptr) return;
  const int outputs = job.result.tensor.channels;
  weights += split * job.split_stride + (group * outputs + first_output) * job.output_stride;
#pragma unroll 4
  for (; column < smaller(layout.panel_features(), outputs - first_output);
       column += columns_at_once)
    weights[column * job.output_stride] = job.totals()[column * layout.totals_pitch + row];
}

}  // namespace

void launch_cell_gradient(const Problem& problem, const CellLayout& layout, char* workspace,
                          const Queue& queue) {
  const PartialSums partial = layout.partial_sums(problem, workspace);
  with_cell_element(problem.dtype, [&](auto element) {
    launch(
        cell_gradients<decltype(element)>,
        {problem.geometry.groups * partial.splits * layout.panels * layout.chunks * layout.stripes,
         layout.config.wavefronts * queue.device.wavefront_size, layout.bytes},
        queue, GradientJob(problem, layout, partial));
  });
  add_partial_sums(with_stacked_slices(problem), partial, queue);
}

}  // namespace convkit::gpu
