// One filter over the small planes of many samples, on the matrix cores; see toeplitz_layout.h.
// The shifted filters are mostly zeros, so non-finite samples are kept out as from a transform.
#include "gpu/device/matrix_cores.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/mending.h"
#include "gpu/shared/samples.h"
#include "gpu/toeplitz/algorithm.h"
#include "gpu/toeplitz/layout.h"

namespace convkit::gpu {
namespace {

// A workgroup's planes of one tensor, which it moves a pixel at a time or, where they are aligned,
// two. The planner sees that offsets fit 32 bits.
struct PlaneWalk {
  static constexpr int kInFlight = 16;  // samples of one thread

  int64_t first;  // element of the tensor
  int width;      // of one move, in pixels
  Divider by_move;
  Divider by_row;
  int sample_bytes;
  int row_bytes;
  int column_bytes;

  PlaneWalk(const TileSet& set, const Run& rows, const Run& columns)
      : first(rows.first * set.y.stride + columns.first * set.x.stride),
        by_row(rows.count),
        sample_bytes(static_cast<int>(set.major_stride * sizeof(uint16_t))),
        row_bytes(static_cast<int>(set.y.stride * sizeof(uint16_t))),
        column_bytes(static_cast<int>(set.x.stride * sizeof(uint16_t))) {
    const auto address =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(set.data) / sizeof(uint16_t));
    const int64_t odd = (address + first) | columns.count | set.y.stride | set.major_stride |
                        set.minor_stride | set.group_stride;
    width = set.x.stride == 1 && odd % 2 == 0 ? 2 : 1;
    by_move = Divider(columns.count / width);
    moves_ = rows.count * columns.count / width;
  }

  // Calls visit(Bits{}, sample, row, column, address there) for this thread's runs of samples.
  template <class Visit>
  CONVKIT_DEVICE void walk(char* corner, int samples, const Visit& visit) const {
#pragma unroll 1
    for (int item = thread_index(); item < moves_ * ceil_div(samples, kInFlight);
         item += kToeplitzThreads) {
      int sample = item;
      const int x = by_move.take_digit(sample) * width;
      const int y = by_row.take_digit(sample);
      sample *= kInFlight;
      char* const pixel = corner + (sample * sample_bytes + y * row_bytes + x * column_bytes);
      if (width == 1) {
        visit(uint16_t{}, sample, y, x, pixel);
      } else {
        visit(uint32_t{}, sample, y, x, pixel);
      }
    }
  }

 private:
  int moves_;
};

struct ToeplitzJob : MendingPlan {
  ToeplitzLayout layout;
  int64_t shares;
  PlaneWalk sources;
  PlaneWalk results;
  Divider by_tap_column;
  Divider by_block_column;
  Divider by_block_row;
};

// These two stand in for operand tiles. A step's packets are two for each of its rows.
struct Planes {
  const Packet* corner;
  int plane_pitch;
  int column_pitch;

  CONVKIT_DEVICE const Packet& at(int sample, int packet) const {
    return corner[sample * plane_pitch + packet % 2 * column_pitch + packet / 2];
  }
};

// A fragment's pixels are two rows of a packet's width.
struct ShiftedFilters {
  static constexpr int kPacketWords = kPacketSize<uint32_t>;

  const uint32_t* corner;
  int copy_pitch;
  int fragment;  // along the block's rows

  CONVKIT_DEVICE Packet at(int pixel, int packet) const {
    const int column = pixel % kPacketPixels;
    const uint32_t* const words =
        corner +
        ((2 * (packet / 2 - pixel / kPacketPixels) + column % 2) * copy_pitch - column / 2) +
        (packet % 2 - fragment) * kPacketWords;
    return {{words[0], words[1], words[2], words[3]}};
  }
};

CONVKIT_DEVICE void stage_filter(const ToeplitzJob& job, int64_t group, int64_t column) {
  const ToeplitzLayout& layout = job.layout;
  const TileSet& filter = job.correlation.right;
  const uint16_t* const taps = static_cast<const uint16_t*>(filter.data) +
                               group * filter.group_stride + column * filter.major_stride;
  auto* const table =
      reinterpret_cast<uint16_t*>(shared_memory() + layout.plane_packets() * kVectorBytes);
#pragma unroll 4
  for (int tap = thread_index(); tap < filter.y.count * filter.x.count; tap += kToeplitzThreads) {
    int y = tap;
    const int x = job.by_tap_column.take_digit(y);
    const uint16_t value = load_global(
        taps + (y * static_cast<int>(filter.y.stride) + x * static_cast<int>(filter.x.stride)));
    const int place = (layout.y.margin + y * filter.y.step) * 4 * layout.copy_pitch +
                      layout.x.margin + x * filter.x.step;
    table[place] = value;
    table[place + 2 * layout.copy_pitch + 1] = value;
  }
}

template <class Bits>
CONVKIT_DEVICE void stage_pixels(const ToeplitzJob& job, char* pixel, int samples, char* place,
                                 int* flag) {
  constexpr int kInFlight = PlaneWalk::kInFlight;
  uint32_t values[kInFlight] = {};
  static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
    const auto* const address =
        reinterpret_cast<Bits*>(stepped(pixel, i, job.sources.sample_bytes));
    if (i < samples) values[i] = load_word(address);
  });
  // An exponent of all ones carries into the sign, in either half of a word.
  constexpr uint32_t kBothHalves = 0x10001;
  constexpr uint32_t kSign = 0x8000;
  constexpr uint32_t kSigns = kSign * kBothHalves;
  const uint32_t exponents = TopBits(job.correlation.left.dtype).exponent * kBothHalves;
  const auto carried = [&](uint32_t word)
                           CONVKIT_FLATTENED { return (word & exponents) + (kSigns - exponents); };
  uint32_t any = 0;
  static_for<kInFlight>([&](int i) CONVKIT_FLATTENED { any |= carried(values[i]); });
  if ((any & kSigns) != 0) {
    atomicOr(flag, kNonFinite);
    static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
      const uint32_t signs = carried(values[i]) & kSigns;
      values[i] &= ~(signs - signs / kSign);
    });
  }
  static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
    *reinterpret_cast<Bits*>(place + i * job.layout.plane_pitch * kVectorBytes) =
        static_cast<Bits>(values[i]);
  });
}

template <class Bits>
CONVKIT_DEVICE void write_pixels(const ToeplitzJob& job, const char* place, int samples,
                                 char* pixel) {
  static_for<PlaneWalk::kInFlight>([&](int i) CONVKIT_FLATTENED {
    const Bits value = *reinterpret_cast<const Bits*>(
        place + i * job.layout.result_pitch * static_cast<int>(sizeof(uint32_t)));
    auto* const address = reinterpret_cast<Bits*>(stepped(pixel, i, job.results.sample_bytes));
    if (i < samples) store_global(address, value);
  });
}

// One wavefront's block of results, which starts at (top, left) of the staged sample `first`.
template <class Element>
struct Block {
  using Fragment = CoreFragment<Element>;
  static constexpr int kAcross = kBlockColumns / kPacketPixels;
  static constexpr int kFragments = kAcross * kBlockSamples / kFragmentSide;

  int top;
  int left;
  int first;
  float sums[kFragments][Fragment::kResults];

  CONVKIT_DEVICE void multiply(const ToeplitzLayout& layout) {
    const ToeplitzAxis::Steps down = layout.steps_down(top);
    const ToeplitzAxis::Steps across = layout.steps_across(left);
    const auto* const packets = reinterpret_cast<const Packet*>(shared_memory());
#pragma unroll 1
    for (int x = across.first; x < across.first + across.count * kBlockColumns;
         x += kBlockColumns) {
      const Packet* planes =
          packets + first * layout.plane_pitch + x / kPacketPixels * layout.y.padded + down.first;
      const uint32_t* taps =
          reinterpret_cast<const uint32_t*>(packets + layout.plane_packets()) +
          (layout.y.margin + layout.y.source.position + down.first - top) * 2 * layout.copy_pitch +
          (layout.x.margin + layout.x.source.position + x - left) / 2;
#pragma unroll 1
      for (int step = 0; step < down.count; ++step) {
#pragma unroll
        for (int part = 0; part < Fragment::kParts; ++part) {
          static_for<kFragments>([&](int i) CONVKIT_FLATTENED {
            const ShiftedFilters filters{taps, layout.copy_pitch, i % kAcross};
            const Planes samples{planes + i / kAcross * kFragmentSide * layout.plane_pitch,
                                 layout.plane_pitch, layout.y.padded};
            Fragment::multiply(sums[i], Fragment::left(filters, part),
                               Fragment::right(samples, part));
          });
        }
        planes += kStepRows;
        taps += kStepRows * 2 * layout.copy_pitch;
      }
    }
  }

  // Calls visit(sample, row, column, result).
  template <class Visit>
  CONVKIT_DEVICE void for_each(const Visit& visit) const {
#pragma unroll
    for (int j = 0; j < Fragment::kResults; ++j) {
      static_for<kFragments>([&](int i) CONVKIT_FLATTENED {
        visit(first + i / kAcross * kFragmentSide + Fragment::column(j),
              top + Fragment::row(j) / kPacketPixels,
              left + i % kAcross * kPacketPixels + Fragment::row(j) % kPacketPixels,
              narrowed<Element>(sums[i][j]));
      });
    }
  }
};

template <class Element>
CONVKIT_KERNEL(kToeplitzThreads, kToeplitzWorkgroups)
toeplitz_gemm(CONVKIT_PARAMETERS(ToeplitzJob) job, int64_t first_workgroup) {
  const Correlation& correlation = job.correlation;
  const ToeplitzLayout& layout = job.layout;
  int64_t group = workgroup_index(first_workgroup);
  const int64_t column = take_digit(group, correlation.extents.columns);
  const int64_t first_sample = take_digit(group, job.shares) * layout.samples;
  const auto samples = static_cast<int>(smaller(correlation.batch - first_sample, layout.samples));

  const auto corner_of = [&](const TileSet& set, int64_t first) CONVKIT_FLATTENED {
    return static_cast<char*>(set.data) +
           (group * set.group_stride + first_sample * set.major_stride + first) * sizeof(Element);
  };
  char* const sources = corner_of(correlation.left, job.sources.first);
  // The planes are on their way while the filter is staged.
  constexpr int kFetchingLanes = 8;
  for (int sample = thread_index() / kFetchingLanes; sample < samples;
       sample += kToeplitzThreads / kFetchingLanes) {
    prefetch(sources + sample * job.sources.sample_bytes +
             thread_index() % kFetchingLanes * layout.y.source.count / kFetchingLanes *
                 job.sources.row_bytes);
  }
  auto* const packets = reinterpret_cast<Packet*>(shared_memory());
  int* const flag = reinterpret_cast<int*>(shared_memory() + layout.flag_offset());
  for (int i = thread_index(); i < layout.packets(); i += kToeplitzThreads) packets[i] = {};
  if (thread_index() == 0) *flag = 0;
  const float bias = bias_of<float>(correlation.bias, group, column);
  __syncthreads();
  stage_filter(job, group, column);
  job.sources.walk(
      sources, samples, [&](auto bits, int sample, int y, int x, char* pixel) CONVKIT_FLATTENED {
        char* const place = reinterpret_cast<char*>(packets + sample * layout.plane_pitch +
                                                    x / kPacketPixels * layout.y.padded + y);
        stage_pixels<decltype(bits)>(job, pixel, samples - sample,
                                     place + x % kPacketPixels * sizeof(Element), flag);
      });
  __syncthreads();

  char* const results = corner_of(correlation.result, column * correlation.result.minor_stride);
  const auto staged = [&](int sample, int y, int x) CONVKIT_FLATTENED {
    return reinterpret_cast<Element*>(packets + layout.packets()) +
           (2 * sample * layout.result_pitch + y * layout.result_width + x);
  };
#pragma unroll 1
  for (int task = wavefront_index();; task += kToeplitzThreads / kWavefrontSize) {
    Block<Element> block;
    block.first = task;
    block.left = job.by_block_column.take_digit(block.first) * kBlockColumns;
    block.top = job.by_block_row.take_digit(block.first) * kBlockRows;
    block.first *= kBlockSamples;
    if (block.first >= samples) break;
    for (auto& sums : block.sums) {
      for (float& sum : sums) sum = bias;
    }
    block.multiply(layout);
    if (layout.result_pitch > 0) {
      block.for_each([&](int sample, int y, int x, Element value)
                         CONVKIT_FLATTENED { *staged(sample, y, x) = value; });
      continue;
    }
    block.for_each([&](int sample, int y, int x, Element value) CONVKIT_FLATTENED {
      const PlaneWalk& walk = job.results;
      char* const address =
          results + (sample * walk.sample_bytes + y * walk.row_bytes + x * walk.column_bytes);
      if (both(sample < samples, both(y < layout.y.results, x < layout.x.results)))
        store_global(reinterpret_cast<Element*>(address), value);
    });
  }
  if (layout.result_pitch > 0) {
    __syncthreads();
    job.results.walk(
        results, samples, [&](auto bits, int sample, int y, int x, char* pixel) CONVKIT_FLATTENED {
          write_pixels<decltype(bits)>(job, reinterpret_cast<char*>(staged(sample, y, x)),
                                       samples - sample, pixel);
        });
  }

  if (*flag != 0) {
    __syncthreads();
    mend_tiles(job, kNonFinite, {group, first_sample, column, 0, samples, {0, 1}});
  }
}

}  // namespace

void Toeplitz::run(const Problem& problem, const Config& config, char* /*workspace*/,
                   const Queue& queue) {
  const Correlation correlation = whole_planes(problem);
  const ToeplitzLayout layout(correlation, config.slots);
  const int64_t splits = ceil_div(problem.geometry.batch, config.slots);
  const ToeplitzJob job{MendingPlan::of_tiles(correlation, config.slots, kToeplitzThreads,
                                              layout.flag_offset(), queue.device),
                        layout,
                        splits,
                        PlaneWalk(correlation.left, layout.y.source, layout.x.source),
                        PlaneWalk(correlation.result, correlation.result.y.in_tile(0),
                                  correlation.result.x.in_tile(0)),
                        Divider(correlation.right.x.count),
                        Divider(ceil_div(layout.x.results, kBlockColumns)),
                        Divider(ceil_div(layout.y.results, kBlockRows))};
  launch(problem.dtype == DType::kFloat16 ? toeplitz_gemm<Float16> : toeplitz_gemm<BFloat16>,
         {correlation.extents.groups * correlation.extents.columns * splits, kToeplitzThreads,
          layout.shared_bytes()},
         queue, job);
}

}  // namespace convkit::gpu
