// Weight gradients. The products pair each pixel of the cells' windows with each of their own, and
// a tap's gradient is the sum of the four such pairs that lie that far apart.
#include "gpu/channel_pairs/boxes.h"
#include "gpu/device/parameters.h"

namespace convkit::gpu {
namespace {

constexpr int kPatchPixels = kPatchSide * kPatchSide;
constexpr int kSquareHalves = 2;

struct GradientJob : PairsJob {
  float* partial_sums;
  int patches;
  int unit_patches;
  Divider by_patch_column;
  Divider by_patch_row;
  Divider by_tap_column;
  Divider by_tap_row;
  Divider by_tap_slice;

  GradientJob(const Problem& problem, const PairsLayout& of, char* workspace)
      : PairsJob(problem, of),
        partial_sums(reinterpret_cast<float*>(workspace)),
        patches(z.taps * of.down * of.across),
        unit_patches(ceil_div(patches, of.shares)),
        by_patch_column(of.across),
        by_patch_row(of.down),
        by_tap_column(x.taps),
        by_tap_row(y.taps),
        by_tap_slice(z.taps) {}

  // Column by column of the product.
  CONVKIT_DEVICE float* sums_of(int pair, int patch) const {
    return &shared_at<float>(slot(0)) + (pair * patches + patch) * kPatchSums;
  }

  CONVKIT_DEVICE void write_split(int split, int first_channel) const {
    const int taps = z.taps * y.taps * x.taps;
    const int count = smaller(layout.box.octets * kOctet, source.channels - first_channel) * taps;
    float* const sums = partial_sums + (int64_t{split} * source.channels + first_channel) * taps;
#pragma unroll 1
    for (int item = thread_index(); item < count; item += workgroup_size()) {
      int channel = item;
      const unsigned left = by_tap_column.take_small_digit(channel);
      const unsigned top = by_tap_row.take_small_digit(channel);
      const int slice = by_tap_slice.take_small_digit(channel);
      float sum = 0;
      static_for<kCellSide * kCellSide>([&](int pixel) CONVKIT_FLATTENED {
        const unsigned row = top + pixel / kCellSide;
        const unsigned column = left + pixel % kCellSide;
        const int patch =
            (slice * layout.down + static_cast<int>(row / kPatchSide)) * layout.across +
            static_cast<int>(column / kPatchSide);
        sum += sums_of(channel / 2, patch)[(2 * pixel + channel % 2) * kPatchPixels +
                                           row % kPatchSide * kPatchSide + column % kPatchSide];
      });
      const unsigned screened =
          (&shared_at<unsigned>(shared_start() + PairsLayout::kOctetFlags))[channel / kOctet];
      sums[item] = (screened >> channel % kOctet) % 2 == 0 ? sum : __builtin_nanf("");
    }
  }
};

// Of the cell that a depth stands for, in its half of a square.
CONVKIT_DEVICE constexpr int cell_row(int depth) { return depth / kSquareSide * kCellSide; }
CONVKIT_DEVICE constexpr int cell_column(int depth) { return depth % kSquareSide; }

// The patches of one octet that a wavefront sums.
template <class Element>
class Unit {
 public:
  CONVKIT_DEVICE explicit Unit(const GradientJob& job) : first_(own_wavefront()) {
    octet_ = job.by_octet.take_small_digit(first_);
    first_ *= job.unit_patches;
    count_ = smaller(job.unit_patches, job.patches - first_);
    static_for<kUnitPatches>([&](int i) CONVKIT_FLATTENED {
      Patch& patch = patches_[i];
      patch.slice = first_ + i;
      patch.column = job.by_patch_column.take_small_digit(patch.slice) * kPatchSide;
      patch.row = job.by_patch_row.take_small_digit(patch.slice) * kPatchSide;
    });
  }

  CONVKIT_DEVICE void add_box(const GradientJob& job, const PairBox box, SharedAddress slot) {
    const OctetPlanes& source = job.layout.source;
    const OctetPlanes& result = job.layout.result;
#pragma unroll 1
    for (int sample = 0; sample < box.result.samples; ++sample) {
      const SharedAddress sources =
          slot + octet_ * source.octet_pitch + sample * source.sample_pitch;
      SharedAddress gradients =
          slot + source.bytes + octet_ * result.octet_pitch + sample * result.sample_pitch;
#pragma unroll 1
      for (int z = 0; z < box.result.slices; ++z, gradients += result.slice_pitch) {
#pragma unroll 1
        for (int x = 0; x < box.result.columns; x += kSquareSide) {
#pragma unroll 1
          for (int y = 0; y < box.result.rows; y += kSquareSide)
            add_square(job.layout, box, sources, gradients, z, y, x);
        }
      }
    }
  }

  // A zero of the other channel's gradient spreads a non-finite source to that channel.
  CONVKIT_DEVICE bool is_clean() const {
    float total = 0;
    for_sums([&](int patch, int pair, int i)
                 CONVKIT_FLATTENED { total += sums_[patch][pair].at[i]; });
    return is_finite(total);
  }

  CONVKIT_DEVICE void write(const GradientJob& job) const {
    for_sums([&](int patch, int pair, int i) CONVKIT_FLATTENED {
      float* const sums = job.sums_of(octet_ * kOctetPairs + pair, first_ + patch);
      sums[(depth_of(i / 2) + i % 2) * kPatchPixels + line_of(i / 2)] = sums_[patch][pair].at[i];
    });
  }

 private:
  struct Patch {
    int slice;
    int row;
    int column;
  };

  template <class Visit>
  CONVKIT_DEVICE void for_sums(const Visit& visit) const {
    static_for<kUnitPatches>([&](int patch) CONVKIT_FLATTENED {
      if (patch >= count_ || depth_of(0) >= kOctet) return;
      static_for<kOctetPairs * 2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
        if (depths_on(i / kOctetPairs / 2) < kOctet) visit(patch, i % kOctetPairs, i / kOctetPairs);
      });
    });
  }

  // Of one half of a square, whose lane's first pixel is at `row` and `column` of `plane`. Further
  // lines lie in the rows of a patch.
  CONVKIT_DEVICE static void load(Block (&blocks)[kOctetPairs], SharedAddress plane, int pitch,
                                  const PixelBox& box, int row, int column, uint32_t mask) {
    static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
      const int y = row + (cell_row(depths_on(w)) + lines_on(w) / kPatchSide);
      const int x = column + cell_column(depths_on(w));
      const OctetWords pixel = StagedColumn(plane + static_cast<unsigned>(x) * kVectorBytes, pitch,
                                            is_within(x, box.columns))
                                   .at(y, box.rows);
      static_for<kOctetPairs>(
          [&](int pair) CONVKIT_FLATTENED { blocks[pair].words[w] = pixel.at[pair] & mask; });
    });
  }

  CONVKIT_DEVICE void add_square(const PairsLayout& layout, const PairBox& box,
                                 SharedAddress sources, SharedAddress gradients, int z, int y,
                                 int x) {
    constexpr int kHalfRows = kSquareSide / kSquareHalves;
    y += cell_row(depth_of(0));
    x += cell_column(depth_of(0));
    const int pixel = line_of(0) % kOctet / 2;
    Block factors[kSquareHalves][kOctetPairs];
    static_for<kSquareHalves>([&](int half) CONVKIT_FLATTENED {
      load(factors[half], gradients, layout.result.row_pitch, box.result,
           y + pixel / kCellSide + half * kHalfRows, x + pixel % kCellSide, own_channel_mask());
    });
    y += box.top + line_of(0) / kPatchSide;
    x += box.left + line_of(0) % kPatchSide;
    static_for<kUnitPatches>([&](int i) CONVKIT_FLATTENED {
      const Patch& patch = patches_[i];
      const int slice = box.front + z + patch.slice;
      if (i >= count_ || !is_within(slice, box.source.slices)) return;
      static_for<kSquareHalves>([&](int half) CONVKIT_FLATTENED {
        Block pixels[kOctetPairs];
        load(pixels, sources + slice * layout.source.slice_pitch, layout.source.row_pitch,
             box.source, y + patch.row + half * kHalfRows, x + patch.column, ~0U);
        static_for<kOctetPairs>([&](int pair) CONVKIT_FLATTENED {
          multiply<Element, kOctet>(sums_[i][pair], pixels[pair], factors[half][pair]);
        });
      });
    });
  }

  int octet_;
  int first_;
  int count_;
  Patch patches_[kUnitPatches];
  BlockSums sums_[kUnitPatches][kOctetPairs] = {};
};

template <class Element>
CONVKIT_KERNEL(kPairGradientThreads, 1)
pair_gradient(CONVKIT_PARAMETERS(GradientJob) job, int64_t first_workgroup) {
  const ChannelPairs::Config& config = job.layout.box;
  auto split = static_cast<int>(workgroup_index(first_workgroup));
  const int first_channel = job.by_block.take_digit(split) * config.octets * kOctet;
  const int turns = job.begin(split);
  const int lead = config.slots - 1;
  // A second round goes without the non-finite sources, and notes their channels.
#pragma unroll 1
  for (bool screens = false;; screens = true) {
    Unit<Element> unit(job);
#pragma unroll 1
    for (int turn = -lead; turn < turns; ++turn) {
      await_copies<0>();
      __syncthreads();
      if (turn + lead < turns) {
        const PairBox& ahead = PairsJob::box_of(turn + lead);
        const SharedAddress slot = job.slot(turn + lead);
        read_late(job).source.load(ahead.source, first_channel, slot);
        read_late(job).result.load(ahead.result, first_channel, slot + job.layout.source.bytes);
        close_copies();
      }
      if (turn < 0) continue;
      const PairBox& box = PairsJob::box_of(turn);
      if (lead == 0) {
        await_copies<0>();
        __syncthreads();
      }
      if (screens) {
        read_late(job).source.template screen<Element>(box.source, job.slot(turn));
        __syncthreads();
      }
      unit.add_box(read_late(job), box, job.slot(turn));
    }
    if (!screens && !unit.is_clean()) atomicOr(&PairsJob::flag(), 1U);
    __syncthreads();
    if (!screens && any_lane(PairsJob::flag() != 0)) continue;
    unit.write(read_late(job));
    break;
  }
  __syncthreads();
  read_late(job).write_split(split, first_channel);
}

}  // namespace

void launch_pair_gradient(const Problem& problem, const PairsLayout& layout, char* workspace,
                          const Queue& queue) {
  launch(problem.dtype == DType::kFloat16 ? pair_gradient<Float16> : pair_gradient<BFloat16>,
         {layout.channel_blocks(problem.geometry) * layout.splits(),
          layout.wavefronts() * queue.device.wavefront_size, layout.bytes},
         queue, GradientJob(problem, layout, workspace));
  add_partial_sums(with_stacked_slices(problem), layout.partial_sums(problem, workspace), queue);
}

}  // namespace convkit::gpu
