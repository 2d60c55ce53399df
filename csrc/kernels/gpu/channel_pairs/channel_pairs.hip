// Outputs and input gradients. A workgroup stages its filters; then for each of its boxes it stages
// the source, multiplies, and writes the results.
#include "gpu/channel_pairs/boxes.h"
#include "gpu/device/parameters.h"

namespace convkit::gpu {
namespace {

// Where a lane has one line, its sums take up to twice the registers.
constexpr bool kKeepsTaps = kLaneLines > 1;

struct ProductJob : PairsJob {
  Strided taps;
  int channel_step;
  const void* bias;
  Divider by_strip_column;
  Divider by_strip_row;
  Divider by_strip_slice;
  Divider by_filter_column;
  Divider by_filter_row;
  Divider by_filter_slice;

  ProductJob(const Problem& problem, const PairsLayout& of)
      : PairsJob(problem, of),
        taps(taps_in_source_order(problem)),
        channel_step(static_cast<int>(problem.weight.outer)),
        bias(problem.bias),
        by_strip_column(of.box.columns / kStripColumns),
        by_strip_row(of.box.rows / kStripRows),
        by_strip_slice(of.box.slices),
        by_filter_column(of.filter_row_pitch / kVectorBytes),
        by_filter_row(of.filter_slice_pitch / of.filter_row_pitch),
        by_filter_slice(problem.geometry.z.kernel) {}

  CONVKIT_DEVICE SharedAddress filter(int octet) const {
    return shared_start() + layout.filters + octet * layout.filter_pitch;
  }

  CONVKIT_DEVICE void stage_filters(int first_channel) const {
    const auto stage = [&](SharedAddress to, const void* values, int offset, int step, int octet,
                           bool exists) CONVKIT_FLATTENED {
      const int first = first_channel + octet * kOctet;
      uint32_t halves[kOctet] = {};
      static_for<kOctet>([&](int i) CONVKIT_FLATTENED {
        if (exists && first + i < source.channels)
          halves[i] =
              load_word(static_cast<const uint16_t*>(values) + (offset + (first + i) * step));
      });
      Packet packet;
      static_for<kOctetPairs>([&](int pair) CONVKIT_FLATTENED {
        packet.words[pair] = joined(halves[2 * pair], 0, halves[2 * pair + 1], 0);
      });
      shared_at<Packet>(to) = packet;
    };
    const int packets = layout.box.octets * (layout.filter_pitch / kVectorBytes - 1);
#pragma unroll 2
    for (int packet = thread_index(); packet < packets; packet += workgroup_size()) {
      int octet = packet;
      const int column = by_filter_column.take_small_digit(octet) - 1;
      const int row = by_filter_row.take_small_digit(octet) - 1;
      const int slice = by_filter_slice.take_small_digit(octet);
      stage(filter(0) + (packet + octet + 1) * kVectorBytes, taps.data,
            static_cast<int>(slice * taps.slice + row * taps.row + column * taps.column),
            channel_step, octet, both(is_within(row, y.taps), is_within(column, x.taps)));
    }
    if (const int octet = workgroup_size() - 1 - thread_index(); octet < layout.box.octets)
      stage(filter(octet), bias, 0, 1, octet, bias != nullptr);
  }
};

// The pixel that a depth stands for: in a term, or for the first eight depths in a cell. In this
// order, the right half of one cell's term is the left half of the next cell's.
CONVKIT_DEVICE constexpr int row_at(int depth) { return depth / 4 % 2; }
CONVKIT_DEVICE constexpr int column_at(int depth) { return depth / 2 % 2 + depth / 8 * kCellSide; }
// Of a line's cell, in its strip.
CONVKIT_DEVICE constexpr int cell_column(int line) { return line / kTaskStrips * kCellSide; }

// Of a word's pixel, from that of the lane's first word.
CONVKIT_DEVICE constexpr int rows_on(int word) { return row_at(depths_on(word)); }
CONVKIT_DEVICE constexpr int columns_on(int word) {
  return column_at(depths_on(word)) + cell_column(lines_on(word));
}

template <class Element, int kTerms>
class Task {
 public:
  CONVKIT_DEVICE explicit Task(const ProductJob& job) {
    int share = own_wavefront();
    octet_ = job.by_octet.take_small_digit(share);
    sample_ = share * kTaskStrips + line_of(0) % kTaskStrips;
    column_ = job.by_strip_column.take_small_digit(sample_) * kStripColumns +
              cell_column(line_of(0)) + column_at(depth_of(0));
    row_ = job.by_strip_row.take_small_digit(sample_) * kStripRows + row_at(depth_of(0));
    slice_ = job.by_strip_slice.take_small_digit(sample_);
  }

  // Returns whether all sources were finite; a zero of the filter spreads any other over its cell.
  CONVKIT_DEVICE bool sum(const ProductJob& job, const PairBox& box, SharedAddress slot) {
    const PairsLayout& layout = job.layout;
    const auto bias = load_shared_packet(job.filter(octet_));
    static_for<kStripCells * kOctetPairs>([&](int i) CONVKIT_FLATTENED {
      static_for<2 * kBlockWords>([&](int j) CONVKIT_FLATTENED {
        sums_[i / kOctetPairs][i % kOctetPairs].at[j] =
            half_of<Element>(bias.at[i % kOctetPairs], j % 2);
      });
    });
    const int result = line_of(0) % kOctet;
    SharedAddress filter = job.filter(octet_) +
                           (1 + row_at(depth_of(0)) - row_at(result)) * layout.filter_row_pitch +
                           (2 + column_at(depth_of(0)) - column_at(result)) * kVectorBytes;
    // Loops that could run no turn would cost a second copy of the sums' start.
    int z = 0;
#pragma unroll 1
    do {
      int x = 0;
#pragma unroll 1
      do {
        StagedColumn columns[kBlockWords];
        static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
          columns[w] = window_column(layout.source, box, slot, z, x + columns_on(w));
        });
        int y = 0;
#pragma unroll 1
        do {
          add_terms(layout, filter + y * layout.filter_row_pitch + x * kVectorBytes, columns,
                    box.top + row_ + y, box.source.rows);
          y += kTerms * kCellSide;
        } while (y < layout.down * kCellSide);
        x += kTermColumns;
      } while (x < layout.across * kTermColumns);
      filter += layout.filter_slice_pitch;
    } while (++z < job.z.taps);
    float totals[kOctetPairs] = {};
    for_pixels([&](int cell, int w) CONVKIT_FLATTENED {
      static_for<kOctetPairs>(
          [&](int pair) CONVKIT_FLATTENED { totals[pair] += sums_[cell][pair].at[2 * w]; });
    });
    return is_finite((totals[0] + totals[1]) + (totals[2] + totals[3]));
  }

  // For each word, a bit for each cell and channel whose window holds a non-finite source.
  CONVKIT_DEVICE void find_marks(const ProductJob& job, const PairBox& box, SharedAddress slot,
                                 uint32_t (&marks)[kBlockWords]) const {
    static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
      if (depths_on(w) >= kOctet) return;
#pragma unroll 1
      for (int z = 0; z < job.z.taps; ++z) {
#pragma unroll 1
        for (int y = rows_on(w); y < rows_on(w) + kStripRows - kCellSide + job.y.taps; ++y) {
          float nothing[kOctet] = {};
#pragma unroll 1
          for (int x = columns_on(w); x < columns_on(w) + job.x.taps; ++x) {
            const OctetWords pixel = window_column(job.layout.source, box, slot, z, x)
                                         .at(box.top + row_ + y, box.source.rows);
            static_for<kOctet>([&](int i) CONVKIT_FLATTENED {
              nothing[i] += half_of<Element>(pixel.at[i / 2], i % 2) * 0;
            });
          }
          uint32_t channels = 0;
          static_for<kOctet>([&](int i)
                                 CONVKIT_FLATTENED { channels |= nothing[i] == 0 ? 0 : 1U << i; });
          static_for<kStripCells>([&](int cell) CONVKIT_FLATTENED {
            if (is_within(y - rows_on(w) - cell * kCellSide, job.y.taps))
              marks[w] |= channels << cell * kOctet;
          });
        }
      }
    });
  }

  CONVKIT_DEVICE void write(const ProductJob& job, SharedAddress slot,
                            const uint32_t (&marks)[kBlockWords]) const {
    const OctetPlanes& planes = job.layout.result;
    if (sample_ >= job.layout.box.samples) return;
    const SharedAddress corner =
        slice_in(planes, slot) + row_ * planes.row_pitch + column_ * kVectorBytes;
    const auto pixel = [&](int cell, int w) CONVKIT_FLATTENED {
      return corner + (cell * kCellSide + rows_on(w)) * planes.row_pitch +
             columns_on(w) * kVectorBytes;
    };
    for_pixels([&](int cell, int w) CONVKIT_FLATTENED {
      Packet packet;
      static_for<kOctetPairs>([&](int pair) CONVKIT_FLATTENED {
        const float* const sums = sums_[cell][pair].at + 2 * w;
        packet.words[pair] = pair_of<Element>(sums[0], sums[1]);
      });
      shared_at<Packet>(pixel(cell, w)) = packet;
    });
    static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
      if (marks[w] == 0 || depth_of(w) >= kOctet) return;
#pragma unroll 1
      for (int bit = 0; bit < kStripCells * kOctet; ++bit) {
        if ((marks[w] >> bit) % 2 != 0)
          (&shared_at<uint16_t>(pixel(bit / kOctet, w)))[bit % kOctet] = TopBits::kNan;
      }
    });
  }

 private:
  // Calls visit(cell, word) for this lane's results.
  template <class Visit>
  CONVKIT_DEVICE static void for_pixels(const Visit& visit) {
    static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
      if (depths_on(w) >= kOctet || depth_of(0) >= kOctet) return;
      static_for<kStripCells>([&](int cell) CONVKIT_FLATTENED { visit(cell, w); });
    });
  }

  CONVKIT_DEVICE SharedAddress slice_in(const OctetPlanes& planes, SharedAddress slot) const {
    return slot + octet_ * planes.octet_pitch + sample_ * planes.sample_pitch +
           slice_ * planes.slice_pitch;
  }

  CONVKIT_DEVICE StagedColumn window_column(const OctetPlanes& planes, const PairBox& box,
                                            SharedAddress slot, int z, int x) const {
    const int column = box.left + column_ + x;
    return {slice_in(planes, slot) + static_cast<unsigned>(box.front + z) * planes.slice_pitch +
                static_cast<unsigned>(column) * kVectorBytes,
            planes.row_pitch,
            both(is_within(column, box.source.columns),
                 both(sample_ < box.source.samples,
                      is_within(box.front + slice_ + z, box.source.slices)))};
  }

  // Step i of the walk down the window is term i - c of cell c.
  CONVKIT_DEVICE void add_terms(const PairsLayout& layout, SharedAddress filter,
                                const StagedColumn (&columns)[kBlockWords], int top, int rows) {
    Block taps[kTerms][kOctetPairs] = {};
    static_for<kTerms * kBlockWords>([&](int i) CONVKIT_FLATTENED {
      const int term = i / kBlockWords;
      const int w = i % kBlockWords;
      if (lines_on(w) != 0) return;
      const auto pixel =
          load_shared_packet(filter + (term * kCellSide + rows_on(w)) * layout.filter_row_pitch +
                             columns_on(w) * kVectorBytes);
      static_for<kOctetPairs>([&](int pair) CONVKIT_FLATTENED {
        taps[term][pair].words[w] = pixel.at[pair] & own_channel_mask();
      });
    });
    static_for<kTerms + kStripCells - 1>([&](int i) CONVKIT_FLATTENED {
      Block sources[kOctetPairs];
      static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
        const OctetWords pixel = columns[w].at(top + (i * kCellSide + rows_on(w)), rows);
        static_for<kOctetPairs>([&](int pair)
                                    CONVKIT_FLATTENED { sources[pair].words[w] = pixel.at[pair]; });
      });
      static_for<kOctetPairs * kTerms>([&](int j) CONVKIT_FLATTENED {
        const int pair = j / kTerms;
        const int term = j % kTerms;
        if (i >= term && i - term < kStripCells)
          multiply<Element, kOctet>(sums_[i - term][pair], gathered(sources[pair]),
                                    kKeepsTaps ? taps[term][pair] : gathered(taps[term][pair]));
      });
    });
  }

  int octet_;
  // In the box, of the lane's first word.
  int sample_;
  int slice_;
  int row_;
  int column_;
  BlockSums sums_[kStripCells][kOctetPairs];
};

template <class Element, int kTerms>
CONVKIT_KERNEL(kPairsThreads, 1)
pair_products(CONVKIT_PARAMETERS(ProductJob) job, int64_t first_workgroup) {
  const ChannelPairs::Config& config = job.layout.box;
  auto split = static_cast<int>(workgroup_index(first_workgroup));
  const int first_channel = job.by_block.take_digit(split) * config.octets * kOctet;
  const int turns = job.begin(split);
  const int lead = config.slots - 1;
  Task<Element, kTerms> task(job);
#pragma unroll 1
  for (int turn = -lead; turn < turns; ++turn) {
    await_copies<0>();
    __syncthreads();
    if (const int next = turn + lead; next < turns) {
      read_late(job).source.load(PairsJob::box_of(next).source, first_channel, job.slot(next));
      close_copies();
      if (next == 0) read_late(job).stage_filters(first_channel);
    }
    if (turn < 0) continue;
    if (lead == 0) {
      await_copies<0>();
      __syncthreads();
    }
    const PairBox& box = PairsJob::box_of(turn);

    // A second round without the non-finite sources gives the other channel of a pair its own bits.
    const SharedAddress slot = job.slot(turn);
    uint32_t marks[kBlockWords] = {};
#pragma unroll 1
    for (bool is_screened = false;; is_screened = true) {
      if (!task.sum(read_late(job), box, slot) && !is_screened)
        atomicOr(&PairsJob::flag(), 1U << turn);
      __syncthreads();
      if (is_screened || !any_lane((PairsJob::flag() >> turn) != 0)) break;
      task.find_marks(read_late(job), box, slot, marks);
      __syncthreads();
      read_late(job).source.template screen<Element>(box.source, slot);
      __syncthreads();
    }
    task.write(read_late(job), slot, marks);
    __syncthreads();
    read_late(job).result.store(box.result, first_channel, slot);
  }
}

}  // namespace

void ChannelPairs::run(const Problem& problem, const Config& config, char* workspace,
                       const Queue& queue) {
  const PairsLayout layout(problem, config);
  if (problem.result == Role::kWeight)
    return launch_pair_gradient(problem, layout, workspace, queue);
  with_constant(PassTerms{}, layout.pass_terms, [&](auto terms) {
    constexpr int kTerms = kKeepsTaps ? decltype(terms)::value : 1;
    launch(problem.dtype == DType::kFloat16 ? pair_products<Float16, kTerms>
                                            : pair_products<BFloat16, kTerms>,
           {layout.channel_blocks(problem.geometry) * layout.splits(),
            layout.wavefronts() * queue.device.wavefront_size, layout.bytes},
           queue, ProductJob(problem, layout));
  });
}

}  // namespace convkit::gpu
