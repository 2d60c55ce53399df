// One filter over the small planes of many samples, on the matrix cores; see toeplitz_layout.h.
// The shifted filters are mostly zeros, so non-finite samples are kept out as from a transform.
#include "common/toeplitz_layout.h"
#include "gpu/algorithms.h"
#include "gpu/divider.h"
#include "gpu/matrix_cores.h"
#include "gpu/non_finite.h"
#include "gpu/samples.h"

namespace convkit::gpu {
namespace {

// The planner sees that offsets into the tensors fit 32 bits.
struct ToeplitzJob {
  Correlation correlation;
  ToeplitzLayout layout;
  int64_t shares;
  Divider by_source_column;
  Divider by_source_row;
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
        corner + ((2 * (packet / 2 - pixel / kPacketPixels) + column % 2) * copy_pitch - column / 2) +
        (packet % 2 - fragment) * kPacketWords;
    return {{words[0], words[1], words[2], words[3]}};
  }
};

CONVKIT_DEVICE void stage_filter(const ToeplitzJob& job, int64_t group, int64_t column) {
  const ToeplitzLayout& layout = job.layout;
  const TileSet& filter = job.correlation.right;
  const uint16_t* const taps = static_cast<const uint16_t*>(filter.data) +
                               group * filter.group_stride + column * filter.major_stride;
  auto* const table = reinterpret_cast<uint16_t*>(shared_memory() + layout.plane_packets() * kVectorBytes);
#pragma unroll 4
  for (int tap = thread_index(); tap < filter.y.count * filter.x.count; tap += kToeplitzThreads) {
    int y = tap;
    const int x = job.by_tap_column.take_digit(y);
    const uint16_t value = load_global(taps + (y * static_cast<int>(filter.y.stride) +
                                               x * static_cast<int>(filter.x.stride)));
    const int place = (layout.y.margin + y * filter.y.step) * 4 * layout.copy_pitch +
                      layout.x.margin + x * filter.x.step;
    table[place] = value;
    table[place + 2 * layout.copy_pitch + 1] = value;
  }
}

// A thread takes one pixel of several samples.
CONVKIT_DEVICE void stage_planes(const ToeplitzJob& job, int64_t group, int64_t first_sample,
                                 int samples, int* flag) {
  constexpr int kInFlight = 16;
  const ToeplitzLayout& layout = job.layout;
  const TileSet& left = job.correlation.left;
  const uint32_t exponent = TopBits(left.dtype).exponent;
  char* const corner = static_cast<char*>(left.data) +
                       (group * left.group_stride + first_sample * left.major_stride +
                        layout.y.source.first * left.y.stride + layout.x.source.first * left.x.stride) *
                           sizeof(uint16_t);
  const int sample_bytes = static_cast<int>(left.major_stride * sizeof(uint16_t));
  const int items = layout.y.source.count * layout.x.source.count * ceil_div(samples, kInFlight);
#pragma unroll 1
  for (int item = thread_index(); item < items; item += kToeplitzThreads) {
    int first = item;
    const int x = job.by_source_column.take_digit(first);
    const int y = job.by_source_row.take_digit(first);
    first *= kInFlight;
    char* const pixel =
        stepped(corner, y * static_cast<int>(left.y.stride) + x * static_cast<int>(left.x.stride) +
                            first * static_cast<int>(left.major_stride),
                sizeof(uint16_t));
    uint32_t values[kInFlight] = {};
    static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
      const char* const address = stepped(pixel, i, sample_bytes);
      if (i < samples - first) values[i] = load_half_word(reinterpret_cast<const uint16_t*>(address));
    });
    uint32_t largest = 0;
    static_for<kInFlight>([&](int i) CONVKIT_FLATTENED { largest = larger(largest, values[i] & exponent); });
    if (largest == exponent) {
      atomicOr(flag, 1);
      static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
        if ((values[i] & exponent) == exponent) values[i] = 0;
      });
    }
    uint16_t* const place =
        reinterpret_cast<uint16_t*>(shared_memory()) + x % kPacketPixels +
        (first * layout.plane_pitch + x / kPacketPixels * layout.y.padded + y) * kPacketPixels;
    static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
      place[i * layout.plane_pitch * kPacketPixels] = static_cast<uint16_t>(values[i]);
    });
  }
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
    for (int x = across.first; x < across.first + across.count * kBlockColumns; x += kBlockColumns) {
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

  CONVKIT_DEVICE void store(const TileSet& result, char* corner, int samples) const {
#pragma unroll
    for (int j = 0; j < Fragment::kResults; ++j) {
      const int y = top + Fragment::row(j) / kPacketPixels;
      static_for<kFragments>([&](int i) CONVKIT_FLATTENED {
        const int x = left + i % kAcross * kPacketPixels + Fragment::row(j) % kPacketPixels;
        const int sample = first + i / kAcross * kFragmentSide + Fragment::column(j);
        const int offset = sample * static_cast<int>(result.major_stride) +
                           y * static_cast<int>(result.y.stride) +
                           x * static_cast<int>(result.x.stride);
        auto* const address = reinterpret_cast<Element*>(stepped(corner, offset, sizeof(Element)));
        const auto value = narrowed<Element>(sums[i][j]);
        if (both(sample < samples, both(y < result.y.count, x < result.x.count)))
          store_global(address, value);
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

  auto* const packets = reinterpret_cast<Packet*>(shared_memory());
  int* const flag = reinterpret_cast<int*>(packets + layout.packets());
  for (int i = thread_index(); i < layout.packets(); i += kToeplitzThreads) packets[i] = {};
  if (thread_index() == 0) *flag = 0;
  const float bias = bias_of<float>(correlation.bias, group, column);
  __syncthreads();
  stage_filter(job, group, column);
  stage_planes(job, group, first_sample, samples, flag);
  __syncthreads();

  const TileSet& result = correlation.result;
  char* const corner =
      static_cast<char*>(result.data) + (group * result.group_stride + column * result.minor_stride +
                                         first_sample * result.major_stride) *
                                            sizeof(Element);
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
    block.store(result, corner, samples);
  }

  if (*flag != 0) {
    __syncthreads();
    mark_tiles(correlation, group, first_sample, samples, column);
  }
}

}  // namespace

void run_toeplitz_gemm(const Problem& problem, const Plan& plan, char* /*workspace*/,
                       const Queue& queue) {
  const Correlation correlation = whole_planes(problem);
  const ToeplitzLayout layout(correlation, plan.slots);
  const ToeplitzJob job{correlation,
                        layout,
                        plan.splits,
                        Divider(layout.x.source.count),
                        Divider(layout.y.source.count),
                        Divider(correlation.right.x.count),
                        Divider(ceil_div(layout.x.results, kBlockColumns)),
                        Divider(ceil_div(layout.y.results, kBlockRows))};
  launch(problem.dtype == DType::kFloat16 ? toeplitz_gemm<Float16> : toeplitz_gemm<BFloat16>,
         {correlation.extents.groups * correlation.extents.columns * plan.splits, kToeplitzThreads,
          layout.shared_bytes()},
         queue, job);
}

}  // namespace convkit::gpu
