// Outputs and input gradients: a workgroup stages a box of the source and its filters, multiplies,
// and writes the box of results.
#include "gpu/toeplitz/boxes.h"

namespace convkit::gpu {
namespace {

struct ToeplitzJob : BoxJob {
  BoxMover filter;
  int filter_stride;  // from one output of the layer to the next
  int outputs;
  // In shared memory, from one channel of a group to the next.
  int source_filter_pitch;
  int target_filter_pitch;
  const void* bias;
  Divider by_task;
  Divider by_column_class;
  Divider by_row_class;
  Divider by_slice_class;
  Divider by_target;

  ToeplitzJob(const Problem& problem, const ToeplitzLayout& of)
      : BoxJob(problem, of),
        filter(filters_of(problem), of.x.taps, of.filter, {}),
        filter_stride(static_cast<int>(problem.weight.outer)),
        outputs(static_cast<int>(problem.geometry.outputs)),
        source_filter_pitch(problem.transposed() ? output_pitch() : of.filter.sample_pitch),
        target_filter_pitch(problem.transposed() ? of.filter.sample_pitch : output_pitch()),
        bias(problem.bias),
        by_task(of.tasks),
        by_column_class(of.x.source_step),
        by_row_class(of.y.result_period),
        by_slice_class(of.z.source_step),
        by_target(of.targets) {}

  CONVKIT_INLINE int output_pitch() const {
    return layout.filter.channels * layout.filter.channel_pitch;
  }

  CONVKIT_DEVICE SharedAddress filter_of(int group, int target, int source, int slice) const {
    return plane_of(layout.filter, group, 0, slice) + target * target_filter_pitch +
           source * source_filter_pitch;
  }

 private:
  // As a tensor whose channels are the groups, with the taps in the order of the bands.
  static Strided filters_of(const Problem& problem) {
    const Strided& weight = problem.weight;
    const Geometry& geometry = problem.geometry;
    const int64_t last = (geometry.z.kernel - 1) * weight.slice +
                         (geometry.y.kernel - 1) * weight.row +
                         (geometry.x.kernel - 1) * weight.column;
    const int sign = problem.transposed() ? -1 : 1;
    return {advanced(weight.data, problem.transposed() ? last : 0, problem.dtype),
            weight.channel,
            problem.weight_group_stride(),
            sign * weight.row,
            sign * weight.column,
            sign * weight.slice};
  }
};

// Which taps of a row of the filter this lane holds, in one step of a window.
class Band {
 public:
  // `position` is that of the step's first source, seen from the cell's first result.
  CONVKIT_DEVICE Band(const BandAxis& x, int position) {
    static_for<2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
      const int tap = sample_index(position + (depth_of(i / 2) + i % 2) * x.source_step -
                                       line_of(i / 2) * x.result_step,
                                   x.tap_step);
      offsets_[i] = smaller<unsigned>(tap, x.taps) * sizeof(uint16_t);
    });
  }

  CONVKIT_DEVICE Block of(SharedAddress row) const {
    Block block{};
    static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
      if (line_of(w) >= kPacketPixels) return;
      block.words[w] = joined(shared_at<uint16_t>(row + offsets_[2 * w]), 0,
                              shared_at<uint16_t>(row + offsets_[2 * w + 1]), 0);
    });
    return block;
  }

 private:
  SharedAddress offsets_[2 * kBlockWords];
};

template <class Element>
class Task {
 public:
  CONVKIT_DEVICE Task(const ToeplitzJob& job, const Box& box, int index)
      : job_(job), layout_(job.layout), box_(box), cell_(job.own_cell(job.by_task.take_digit(index))) {
    if (layout_.classes() > 1) {
      column_class_ = job.by_column_class.take_digit(index);
      row_class_ = job.by_row_class.take_digit(index);
      slice_class_ = job.by_slice_class.take_digit(index);
    }
    channel_ = index;
    cell_.row += row_class_;
    cell_.slice += slice_class_;
    exists_ = both(both(cell_.sample < box.result.samples.count, packet() < box.result.packets),
                   both(cell_.row < box.result.rows.count, cell_.slice < box.result.slices.count));
    const float bias =
        shared_at<float>(shared_start() + ToeplitzLayout::kBiases + channel_ * sizeof(float));
    for (BlockSums& row : sums_) {
      for (float& sum : row.at) sum = bias;
    }
  }

  CONVKIT_DEVICE void multiply() {
    const BandAxis& x = layout_.x;
    const int first = cell_.block * x.result_step - box_.skipped_packets;
#pragma unroll 1
    for (int step = 0; step < layout_.window; step += kStepPackets) {
      // Padding is not multiplied, if it is that for all cells.
      while (step < layout_.window &&
             !any_lane(both(exists_, is_within(first + step, box_.source.packets))))
        ++step;
      if (step == layout_.window) return;
      const int source = step * kPacketPixels - layout_.box.lead;
      const Band band(x, source * x.source_step - x.position(column_class_ * kPacketPixels, 0));
      add_step(band, first + step + own_half());
    }
  }

  // Returns whether all results are finite.
  CONVKIT_DEVICE bool store() const {
    const BoxLayout& box = layout_.result;
    const SharedAddress top = BoxJob::plane_of(box, channel_, cell_.sample, cell_.slice) +
                              cell_.row * box.row_pitch + packet() * kVectorBytes;
    const int rows = exists_ ? box_.result.rows.count - cell_.row : 0;
    const int period = layout_.y.result_period;
    float nothing = 0;
    static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
      const SharedAddress address = from_lane(top, line_of(w)) + depth_of(w) * sizeof(Element);
      const int own_rows = from_lane(rows, line_of(w));
      if (depth_of(w) >= kPacketPixels) return;
      static_for<kCellRows>([&](int row) CONVKIT_FLATTENED {
        const float* const pair = sums_[row].at + 2 * w;
        // A non-finite sample meets all columns of its cell, if only through zeros.
        nothing += pair[0] * 0;
        const uint32_t word = pair_of<Element>(pair[0], pair[1]);
        if (row * period < own_rows) shared_at<uint32_t>(address + row * period * box.row_pitch) = word;
      });
    });
    return nothing == 0;
  }

 private:
  CONVKIT_DEVICE int packet() const { return cell_.block * layout_.x.source_step + column_class_; }

  // The source that a result of the first cell reads through `tap`; false if it falls between two.
  CONVKIT_DEVICE static bool finds(const BandAxis& axis, int result, int tap, int& source) {
    source = axis.position(result, tap);
    if (axis.source_step == 1) return true;
    const int position = source;
    source /= axis.source_step;
    return source * axis.source_step == position;
  }

  CONVKIT_DEVICE void add_step(const Band& band, int packet) {
    const BandAxis& z = layout_.z;
    const BandAxis& y = layout_.y;
    const BoxPlace& staged = box_.source;
    int group = channel_;
    const int target = job_.by_target.take_digit(group);
    const bool has_columns = both(exists_, is_within(packet, staged.packets));
#pragma unroll 1
    for (int source = 0; source < layout_.sources; ++source) {
#pragma unroll 1
      for (int tap_z = 0; tap_z < z.taps; ++tap_z) {
        int slice;
        if (!finds(z, box_.result.slices.first + cell_.slice, tap_z, slice)) continue;
        slice -= staged.slices.first;
        const int rows =
            both(has_columns, is_within(slice, staged.slices.count)) ? staged.rows.count : 0;
        const SharedAddress top =
            BoxJob::plane_of(layout_.source, group * layout_.sources + source, cell_.sample, slice) +
            packet * kVectorBytes;
#pragma unroll 1
        for (int tap_y = 0; tap_y < layout_.row_phases(); ++tap_y) {
          int row;
          if (!finds(y, box_.result.rows.first + cell_.row, tap_y, row)) continue;
          add_rows(band,
                   {row - staged.rows.first, rows, top, y.source_period, layout_.source.row_pitch},
                   job_.filter_of(group, target, source, tap_z) + tap_y * layout_.filter.row_pitch,
                   multiples_below(y.taps - tap_y, y.tap_period));
        }
      }
    }
  }

  // Row i of the filter meets the rows i to i + kCellRows - 1 of the walk, which stay in a ring.
  CONVKIT_DEVICE void add_rows(const Band& band, RowWalk walk, SharedAddress taps, int count) {
    const auto is_useful = [&](int tap) CONVKIT_FLATTENED {
      return any_lane(walk.meets(tap, tap + kCellRows - 1));
    };
    int first = 0;
    while (first < count && !is_useful(first)) ++first;
    if (first == count) return;
    while (!is_useful(count - 1)) --count;
    const int pitch = layout_.y.tap_period * layout_.filter.row_pitch;
    taps += first * pitch;
    count -= first;
    walk.skip(first);
    Block rows[kCellRows];
    static_for<kCellRows - 1>([&](int i) CONVKIT_FLATTENED { rows[i] = load_block(walk.next()); });
    Block filter = band.of(taps);
#pragma unroll 1
    while (true) {
#pragma unroll
      for (int turn = 0; turn < kCellRows; ++turn) {
        rows[(turn + kCellRows - 1) % kCellRows] = load_block(walk.next());
        const Block own = filter;
        --count;
        taps += count > 0 ? pitch : 0;
        filter = band.of(taps);
        static_for<kCellRows>([&](int row) CONVKIT_FLATTENED {
          gpu::multiply<Element, kPacketPixels>(sums_[row], rows[(turn + row) % kCellRows], own);
        });
        if (count == 0) return;
      }
    }
  }

  const ToeplitzJob& job_;
  const ToeplitzLayout& layout_;
  const Box& box_;
  Cell cell_;
  int column_class_ = 0;
  int row_class_ = 0;
  int slice_class_ = 0;
  int channel_;
  bool exists_;
  BlockSums sums_[kCellRows];
};

// The taps that `result` reads from the staged `sources`: the first, its source, and how many.
struct Terms {
  int tap;
  int source;
  int count = 0;

  CONVKIT_DEVICE Terms(const BandAxis& axis, int result, const Span& sources) {
    const int start = axis.position(result, 0) - sources.first * axis.source_step;
    const int end = smaller(
        multiples_below((sources.count - 1) * axis.source_step + 1 - start, axis.tap_step), axis.taps);
    for (tap = multiples_below(-start, axis.tap_step); tap < end; ++tap) {
      source = sample_index(start + tap * axis.tap_step, axis.source_step);
      if (source < 0) continue;
      count = multiples_below(end - tap, axis.source_step == 1 ? 1 : axis.tap_period);
      return;
    }
  }
};

// A band's zeros spread a non-finite sample over its cell. So such results are summed again, plainly.
template <class Element>
CONVKIT_DEVICE void redo_non_finite(const ToeplitzJob& job, const Box& box) {
  const ToeplitzLayout& layout = job.layout;
  const BoxPlace& place = box.result;
  const auto taps_apart = [](const BandAxis& axis) CONVKIT_FLATTENED {
    return axis.source_step == 1 ? 1 : axis.tap_period;
  };
  const auto sources_apart = [](const BandAxis& axis) CONVKIT_FLATTENED {
    return axis.source_step == 1 ? axis.tap_step : axis.source_period;
  };
  const int columns = place.packets * kPacketPixels;
  const int count =
      place.channels.count * place.samples.count * place.slices.count * place.rows.count * columns;
#pragma unroll 1
  for (int index = thread_index(); index < count; index += kToeplitzThreads) {
    int channel = index;
    const int x = take_digit(channel, columns);
    const int y = take_digit(channel, place.rows.count);
    const int z = take_digit(channel, place.slices.count);
    const int sample = take_digit(channel, place.samples.count);
    Element& result = shared_at<Element>(BoxJob::plane_of(layout.result, channel, sample, z) +
                                         y * layout.result.row_pitch + x * sizeof(Element));
    if (is_finite(widen(result))) continue;
    float sum = shared_at<float>(shared_start() + ToeplitzLayout::kBiases + channel * sizeof(float));
    const int target = job.by_target.take_digit(channel);
    const Terms deep(layout.z, place.slices.first + z, box.source.slices);
    const Terms down(layout.y, place.rows.first + y, box.source.rows);
    const int left = larger(box.source.first_column, 0);
    const int right =
        smaller(box.source.first_column + box.source.packets * kPacketPixels, layout.x.sources);
    const Terms across(layout.x, place.first_column + x, {left, right - left});
    const int rows = across.count == 0 ? 0 : layout.sources * deep.count * down.count;
#pragma unroll 1
    for (int row = 0; row < rows && !__builtin_isnan(sum); ++row) {
      int source = row;
      const int i = take_digit(source, down.count);
      const int j = take_digit(source, deep.count);
      const Element* const samples =
          &shared_at<Element>(BoxJob::plane_of(layout.source, channel * layout.sources + source, sample,
                                               deep.source + j * sources_apart(layout.z)) +
                              (down.source + i * sources_apart(layout.y)) * layout.source.row_pitch) +
          (left - box.source.first_column + across.source);
      const Element* const taps =
          &shared_at<Element>(job.filter_of(channel, target, source, deep.tap + j * taps_apart(layout.z)) +
                              (down.tap + i * taps_apart(layout.y)) * layout.filter.row_pitch) +
          across.tap;
#pragma unroll 2
      for (int k = 0; k < across.count; ++k)
        sum += widen(samples[k * sources_apart(layout.x)]) * widen(taps[k * taps_apart(layout.x)]);
    }
    narrow(sum, result);
  }
}

template <class Element>
CONVKIT_KERNEL(kToeplitzThreads, kToeplitzWorkgroups)
toeplitz_products(CONVKIT_PARAMETERS(ToeplitzJob) job, int64_t first_workgroup) {
  const ToeplitzLayout& layout = job.layout;
  auto workgroup = static_cast<int>(workgroup_index(first_workgroup));
  const Span groups = job.take_groups(workgroup);
  const Box box = job.box_at(groups, workgroup);
  job.source.load(box.source);
  const BoxLayout& filter = layout.filter;
#pragma unroll 1
  for (int output = 0; output < job.outputs; ++output) {
    job.filter.load_singly(
        {groups, {0, filter.samples}, {0, filter.slices}, {0, filter.rows}, 0, filter.packets},
        output * job.filter_stride, output * job.output_pitch());
  }
#pragma unroll 1
  for (int i = thread_index(); i < box.result.channels.count; i += kToeplitzThreads) {
    shared_at<float>(shared_start() + ToeplitzLayout::kBiases + i * sizeof(float)) =
        job.bias == nullptr
            ? 0
            : widen(static_cast<const Element*>(job.bias)[box.result.channels.first + i]);
  }
  BoxJob::clear_head();
  BoxJob::await_boxes();

  int& has_non_finite = shared_at<int>(shared_start() + ToeplitzLayout::kFlag);
  const int tasks = box.result.channels.count * layout.classes() * layout.tasks;
  // Taken from one lane, the compiler knows that all lanes share it.
#pragma unroll 1
  for (int index = from_lane(wavefront_index(), 0); index < tasks; index += kToeplitzWavefronts) {
    Task<Element> task(job, box, index);
    task.multiply();
    if (!task.store()) atomicOr(&has_non_finite, 1);
  }
  __syncthreads();
  if (has_non_finite != 0) {
    redo_non_finite<Element>(job, box);
    __syncthreads();
  }
  job.result.store(box.result);
}

}  // namespace

void Toeplitz::run(const Problem& problem, const Config& config, char* workspace,
                   const Queue& queue) {
  const ToeplitzLayout layout(problem, Bands(problem), config,
                              kToeplitzThreads / queue.device.wavefront_size);
  if (problem.result == Role::kWeight)
    return launch_toeplitz_weight(problem, layout, workspace, queue);
  const Geometry& geometry = problem.geometry;
  launch(problem.dtype == DType::kFloat16 ? toeplitz_products<Float16> : toeplitz_products<BFloat16>,
         {ceil_div(geometry.groups, config.groups) * layout.boxes(geometry), kToeplitzThreads,
          layout.bytes},
         queue, ToeplitzJob(problem, layout));
}

}  // namespace convkit::gpu
