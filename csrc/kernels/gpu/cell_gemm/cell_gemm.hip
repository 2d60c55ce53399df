// Outputs and input gradients, from packed weights. A workgroup takes a box, and each wavefront
// some of its cells with all features of a panel.
#include "gpu/cell_gemm/job.h"
#include "gpu/device/parameters.h"

namespace convkit::gpu {
namespace {

// Which of the chunks a launch adds up.
enum class Stage : int { kAll, kPart, kSumOfParts };

struct ProductJob : CellJob {
  Stage stage = Stage::kAll;
  char* parts;
  char* packed;
  const void* bias;
  int all_taps;
  bool has_zero_taps;
  Divider by_turns;
  Divider by_part;
  int resident = 0;  // workgroups, on all processors

  ProductJob(const Problem& problem, const Cells& cells, const CellLayout& of, char* workspace)
      : CellJob(cells, of, problem.weight),
        parts(workspace + of.packed_bytes(problem.geometry)),
        packed(workspace),
        bias(problem.bias),
        all_taps(cells.all_taps),
        has_zero_taps(cells.has_zero_taps()),
        by_turns(ceil_div(of.panels, of.config.turns)) {}

  template <class Element>
  CONVKIT_DEVICE float bias_of(int group, const Feature& feature) const {
    if (bias == nullptr || !feature.exists) return 0;
    return widen(
        static_cast<const Element*>(bias)[group * result.tensor.channels + feature.channel]);
  }

  template <class Element>
  CONVKIT_DEVICE void list_results(int group, int first_feature) const {
    result.list_features(first_feature);
    if (bias == nullptr || thread_index() >= layout.panel_features()) return;
    (&shared_at<float>(shared_start() + layout.biases))[thread_index()] =
        bias_of<Element>(group, result.feature_at(first_feature + thread_index()));
  }
};

// The zeros that fill up a filter spread a non-finite value too far. So such results of a
// wavefront's cells are summed again, plainly.
template <class Element>
CONVKIT_COLD_DEVICE void redo_non_finite(const ProductJob& job, int box, int first_cell,
                                         int first_feature) {
  const CellLayout& layout = job.layout;
  const CellTensor& source = job.source.tensor;
  const int weight_step = job.is_transposed ? job.output_stride : job.input_stride;
  const int phase_step = source.is_interleaved ? source.channels : 1;
  const int phases = source.axes[0].phases * source.axes[1].phases * source.axes[2].phases;
  const int cells =
      smaller(layout.config.height * kBlockSide, layout.config.box.cells() - first_cell);
  CellPlace first = job.take_box(box);
  first.group = box;
#pragma unroll 1
  for (int index = own_lane(); index < cells * layout.panel_features(); index += kWavefrontSize) {
    int cell = index;
    const int feature = take_digit(cell, layout.panel_features());
    cell += first_cell;
    Element& result = (&shared_at<Element>(shared_start() + layout.result.values +
                                           cell * layout.result.pitch))[feature];
    if (is_finite(widen(result))) continue;
    const CellPlace place = job.result.cell_at(first, cell);
    const Feature to = job.result.feature_at(first_feature + feature);
    float sum = job.bias_of<Element>(first.group, to);
#pragma unroll 1
    for (int term = 0; term < job.all_taps * phases && !__builtin_isnan(sum); ++term) {
      const Tap tap = job.tap_at(term / phases);
      const Feature from = job.source.feature_at(term % phases * phase_step);
      const Element* const weights = job.weight_between<Element>(first.group, from, to, tap);
      const Spot at = job.source.spot_of(job.source_of(place, tap));
      const Spot within = job.source.spot_of(from);
      if (weights == nullptr || !at.has(within)) continue;
      const Element* const values =
          job.source.at<Element>(at.offset + within.offset, sizeof(Element));
#pragma unroll 4
      for (int channel = 0; channel < source.channels; ++channel)
        sum += widen(values[channel * source.channel]) * widen(weights[channel * weight_step]);
    }
    narrow(sum, result);
  }
}

// One wavefront's sums.
template <class Element>
class Panel {
 public:
  // `sources` are this lane's first, for each row of blocks.
  CONVKIT_DEVICE Panel(const CellLayout& layout, const SharedAddress (&sources)[kMostCellHeight])
      : layout_(layout), sources_(sources) {}

  CONVKIT_DEVICE void add_chunk() {
    with_shape([&](auto height, auto width) CONVKIT_FLATTENED {
      constexpr int kHeight = decltype(height)::value;
      constexpr int kWidth = decltype(width)::value;
      const int* const shifts = &shared_at<int>(shared_start() + layout_.shifts) + own_half();
      SharedAddress weights =
          shared_start() + layout_.weights +
          (own_half(crossed_lane()) * kBlockSide + own_line(crossed_lane())) * kVectorBytes;
      int shift = shifts[0];
#pragma unroll 2
      for (int step = 0; step < layout_.steps; ++step, weights += kWidth * kCellBlockBytes) {
        Block left[kHeight];
        Block right[kWidth];
        static_for<kHeight>([&](int i)
                                CONVKIT_FLATTENED { left[i] = load_block(sources_[i] + shift); });
        static_for<kWidth>([&](int j) CONVKIT_FLATTENED {
          right[j] = uncrossed(load_block(weights + j * kCellBlockBytes));
        });
        shift = shifts[2 * step + 2];
        static_for<kHeight * kWidth>([&](int i) CONVKIT_FLATTENED {
          const int row = i % kHeight;
          const int column = i / kHeight;
          multiply<Element>(sums_[(row / kPair * kPair + column) * kPair + row % kPair], left[row],
                            right[column]);
        });
      }
    });
  }

  CONVKIT_DEVICE void add_biases() {
    const float* const biases = &shared_at<float>(shared_start() + layout_.biases) + depth_of(0);
    for_blocks([&](int i, int /*row*/, int column) CONVKIT_FLATTENED {
      static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
        const auto& pair =
            *reinterpret_cast<const Values<float, 2>*>(biases + column + depth_of(w) - depth_of(0));
        sums_[i].at[2 * w] += pair.at[0];
        sums_[i].at[2 * w + 1] += pair.at[1];
      });
    });
  }

  // Into the box of results.
  CONVKIT_DEVICE void write(int first_cell) const {
    const int pitch = layout_.result.pitch;
    const SharedAddress corner = shared_start() + layout_.result.values + first_cell * pitch;
    for_blocks([&](int i, int row, int column) CONVKIT_FLATTENED {
      if (first_cell + row < layout_.result.cells)
        store_sums<Element>(corner + row * pitch + column * sizeof(Element), pitch, sums_[i]);
    });
  }

  CONVKIT_DEVICE bool is_finite() const {
    float nothing[2] = {};
    for_blocks([&](int block, int /*row*/, int /*column*/) CONVKIT_FLATTENED {
      static_for<2 * kBlockWords>(
          [&](int i) CONVKIT_FLATTENED { nothing[i % 2] += sums_[block].at[i] * 0; });
    });
    return nothing[0] + nothing[1] == 0;
  }

  // Writes the sums to a workgroup's part, or adds that to them.
  template <bool kAdds>
  CONVKIT_DEVICE void exchange(char* part) {
    constexpr int kWidth = kVectorBytes / sizeof(float);
    constexpr int kVectors = 2 * kBlockWords / kWidth;
    using Vector = Values<uint32_t, kWidth>;
    Vector* const own = reinterpret_cast<Vector*>(part) + own_lane() +
                        wavefront_index() * kMostCellBlocks * kVectors * kWavefrontSize;
    for_blocks([&](int block, int /*row*/, int /*column*/) CONVKIT_FLATTENED {
      static_for<kVectors>([&](int i) CONVKIT_FLATTENED {
        Vector* const place = own + (block * kVectors + i) * kWavefrontSize;
        Vector vector = kAdds ? load_whole(place) : Vector{};
        static_for<kWidth>([&](int j) CONVKIT_FLATTENED {
          float& sum = sums_[block].at[i * kWidth + j];
          if (kAdds) sum += same_bits<float>(vector.at[j]);
          vector.at[j] = same_bits<uint32_t>(sum);
        });
        if (!kAdds) store_to_global(place, vector);
      });
    });
  }

 private:
  template <class Body>
  CONVKIT_DEVICE void with_shape(const Body& body) const {
    const int width = layout_.config.width;
    if (layout_.config.height == kLeastCellHeight) {
      with_constant(std::integer_sequence<int, 1, 2, 3, kMostCellWidth>{}, width,
                    [&](auto count) CONVKIT_FLATTENED {
                      body(std::integral_constant<int, kLeastCellHeight>{}, count);
                    });
    } else {
      with_constant(std::integer_sequence<int, 1, kMostCellWidth / 2>{}, width,
                    [&](auto count) CONVKIT_FLATTENED {
                      body(std::integral_constant<int, kMostCellHeight>{}, count);
                    });
    }
  }

  // Calls visit(index, first cell, first feature).
  template <class Visit>
  CONVKIT_DEVICE void for_blocks(const Visit& visit) const {
    const bool is_tall = layout_.config.height > kPair;
    static_for<kMostCellWidth>([&](int pair) CONVKIT_FLATTENED {
      const int column = is_tall ? pair % kPair : pair;
      const int row = is_tall ? pair - column : 0;
      if (column >= layout_.config.width) return;
      static_for<kPair>([&](int i) CONVKIT_FLATTENED {
        visit(pair * kPair + i, (row + i) * kBlockSide, column * kBlockSide);
      });
    });
  }

  // The sums come in pairs, one above the other. A tall panel has its last two pairs below the
  // first two. So only the products need code for each shape.
  static constexpr int kPair = kLeastCellHeight;

  const CellLayout& layout_;
  const SharedAddress (&sources_)[kMostCellHeight];
  BlockSums sums_[kMostCellBlocks] = {};
};

CONVKIT_DEVICE void load_weights(const ProductJob& job, int group, int panel, int chunk) {
  const CellLayout& layout = job.layout;
  const char* const from = job.packed + ((group * layout.panels + panel) * layout.chunks + chunk) *
                                            layout.weight_bytes();
#pragma unroll 2
  for (int place = thread_index() * kVectorBytes; place < layout.weight_bytes();
       place += workgroup_size() * kVectorBytes)
    copy_packet(shared_memory() + layout.weights + place, from + place, true);
}

// What a workgroup has to do, and this wavefront's part in it.
struct Share {
  int box;  // with its group
  int group;
  Span chunks;
  Span panels;
  int first_cell;
  bool has_cells;
  SharedAddress sources[kMostCellHeight] = {};

  // It also fills the tables that hold for all panels.
  CONVKIT_DEVICE Share(const ProductJob& job, int workgroup) : box(workgroup) {
    const CellLayout& layout = job.layout;
    const auto piece = [](int index, int size, int total) CONVKIT_FLATTENED {
      return Span{index * size, smaller(size, total - index * size)};
    };
    chunks = piece(job.by_part.take_digit(box), layout.part_chunks(), layout.chunks);
    if (job.stage == Stage::kSumOfParts) chunks.count = 1;
    panels = piece(job.by_turns.take_digit(box), layout.config.turns, layout.panels);
    group = box;
    CellPlace first = job.take_box(group);
    first.group = group;
    job.list_cells(first);
    // The product looks one step ahead.
#pragma unroll 1
    for (int i = thread_index(); i < 2 * layout.steps + 2; i += workgroup_size())
      (&shared_at<int>(shared_start() + layout.shifts))[i] = job.shift_of(i);
    first_cell = own_wavefront() * layout.config.height * kBlockSide;
    has_cells = first_cell < layout.result.cells;
    static_for<kMostCellHeight>([&](int i) CONVKIT_FLATTENED {
      if (i < kLeastCellHeight || layout.config.height > kLeastCellHeight)
        sources[i] = job.first_source(first_cell + i * kBlockSide + own_line());
    });
  }
};

// Loads what is not there yet: a lone chunk of the source serves all panels, and a later panel's
// first weights are already under way.
template <class Element>
CONVKIT_DEVICE void stage_chunk(const ProductJob& job, const Share& share, int panel, int chunk) {
  const CellLayout& layout = job.layout;
  const bool multiplies = job.stage != Stage::kSumOfParts;
  const bool is_first_panel = panel == share.panels.first;
  const bool loads_source = multiplies && (is_first_panel || layout.chunks > 1);
  const int first_source =
      chunk * layout.config.chunk * static_cast<int>(kVectorBytes / sizeof(Element));
  if (loads_source) job.source.list_features(first_source);
  __syncthreads();
  if (loads_source) job.source.move<Element, true>(first_source);
  if (multiplies && (is_first_panel || chunk > 0)) {
    await_previous_launch();
    load_weights(job, share.group, panel, chunk);
  }
  if (chunk == share.chunks.first)
    job.list_results<Element>(share.group, panel * layout.panel_features());
  CellJob::await_boxes();
}

// The workgroup's next chunk, or else the first of the one that will take its place. Of those that
// share a box, the first asks for it.
template <class Element>
CONVKIT_DEVICE void prefetch_after(const ProductJob& job, int workgroup, int chunk, bool is_last) {
  if (job.stage != Stage::kAll || !is_last_wavefront()) return;
  int group = workgroup + (is_last ? job.resident : 0);
  if (group >= static_cast<int>(gridDim.x) || job.by_turns.take_digit(group) > 0) return;
  CellPlace first = job.take_box(group);
  first.group = group;
  job.source.prefetch(job.source_box_of(first),
                      is_last ? 0
                              : (chunk + 1) * job.layout.config.chunk *
                                    static_cast<int>(kVectorBytes / sizeof(Element)));
}

template <class Element>
CONVKIT_DEVICE void finish_panel(const ProductJob& job, const Share& share, int panel,
                                 int64_t workgroup, Panel<Element>& sums) {
  const CellLayout& layout = job.layout;
  const int first_feature = panel * layout.panel_features();
  if (job.stage == Stage::kPart) {
    if (share.has_cells) sums.template exchange<false>(job.parts + workgroup * layout.part_bytes());
    return;
  }
  if (job.stage == Stage::kSumOfParts && share.has_cells) {
    char* part = job.parts + workgroup * layout.config.parts * layout.part_bytes();
#pragma unroll 1
    for (int i = 0; i < layout.config.parts; ++i, part += layout.part_bytes())
      sums.template exchange<true>(part);
  }
  if (layout.source.values == layout.result.values) __syncthreads();
  if (share.has_cells) {
    if (job.bias != nullptr) sums.add_biases();
    sums.write(share.first_cell);
    if (job.has_zero_taps && any_lane(!sums.is_finite())) {
      sync_wavefront();
      redo_non_finite<Element>(read_late(job), share.box, share.first_cell, first_feature);
    }
  }
  __syncthreads();
  if (panel + 1 < share.panels.first + share.panels.count)
    load_weights(job, share.group, panel + 1, 0);
  job.result.move<Element, false>(first_feature);
}

template <class Element>
CONVKIT_KERNEL(kCellThreads, kCellWorkgroups)
cell_products(CONVKIT_PARAMETERS(ProductJob) job, int64_t first_workgroup) {
  const int64_t workgroup = workgroup_index(first_workgroup);
  const Share share(read_late(job), static_cast<int>(workgroup));
#pragma unroll 1
  for (int panel = share.panels.first; panel < share.panels.first + share.panels.count; ++panel) {
    Panel<Element> sums(job.layout, share.sources);
#pragma unroll 1
    for (int i = 0; i < share.chunks.count; ++i) {
      stage_chunk<Element>(read_late(job), share, panel, share.chunks.first + i);
      if (kPrefetchesRuns && panel == share.panels.first)
        prefetch_after<Element>(read_late(job), static_cast<int>(workgroup), i,
                                i + 1 == share.chunks.count);
      if (share.has_cells && job.stage != Stage::kSumOfParts) sums.add_chunk();
    }
    finish_panel(read_late(job), share, panel, workgroup, sums);
  }
}

}  // namespace

void CellGemm::run(const Problem& problem, const Config& config, char* workspace,
                   const Queue& queue) {
  const bool is_weight = problem.result == Role::kWeight;
  const CellLayout layout(Cells(problem.without_data()), is_weight, config);
  if (is_weight) return launch_cell_gradient(problem, layout, workspace, queue);
  const Cells cells(problem);
  ProductJob job(problem, cells, layout, workspace);
  pack_cell_weights(problem, cells, job, workspace, queue);
  job.resident = queue.device.processors * layout.resident(queue.device);
  with_cell_element(problem.dtype, [&](auto element) {
    const auto multiply = [&](Stage stage, Start start) {
      job.stage = stage;
      job.by_part = Divider(stage == Stage::kPart ? config.parts : 1);
      launch(cell_products<decltype(element)>,
             {problem.geometry.groups * layout.boxes * job.by_turns.divisor * job.by_part.divisor,
              config.wavefronts * queue.device.wavefront_size, layout.bytes, start},
             queue, job);
    };
    multiply(config.parts == 1 ? Stage::kAll : Stage::kPart, Start::kEarly);
    if (config.parts > 1) multiply(Stage::kSumOfParts, Start::kInTurn);
  });
}

}  // namespace convkit::gpu
