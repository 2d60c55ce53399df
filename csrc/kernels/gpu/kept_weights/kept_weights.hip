// Results go from the registers to the target. So a panel's columns are packed in the order that
// gives each lane runs of neighbouring features.
#include "gpu/device/word_pairs.h"
#include "gpu/kept_weights/lane_sums.h"
#include "gpu/kept_weights/pixel_stream.h"

namespace convkit::gpu {
namespace {

constexpr int kAxes = 3;  // x, y and z

struct PackingJob {
  Problem problem;
  PanelSizes sizes;
  char* packed;
  Divider by_step;
  Divider by_channel;
  Divider by_phase[kAxes];
};

// A workgroup packs one step of a panel, and a thread one packet.
template <class Element>
CONVKIT_KERNEL(kStageBytes / kVectorBytes, 1)
pack_panels(CONVKIT_PARAMETERS(PackingJob) job, int64_t first_workgroup) {
  allow_early_launch();
  if constexpr (kHasMatrixCores<Element>) {
    using Sums = LaneSums<Element>;
    const Problem& problem = job.problem;
    auto panel = static_cast<int>(workgroup_index(first_workgroup));
    const int step = job.by_step.take_digit(panel);
    int packet = thread_index();
    int turn = take_digit(packet, kPanelFeatures);

    int rest = panel * kPanelFeatures + turn;
    const int low_channel = job.sizes.is_planar ? 0 : job.by_channel.take_digit(rest);
    const int x = job.by_phase[0].take_digit(rest);
    const int y = job.by_phase[1].take_digit(rest);
    const int z = job.by_phase[2].take_digit(rest);
    const int channel = job.sizes.is_planar ? rest : low_channel;
    const bool exists = rest < (job.sizes.is_planar ? problem.targets() : 1);
    const auto offset_in = [&](const Strided& tensor) CONVKIT_FLATTENED {
      return channel * tensor.channel + z * tensor.slice + y * tensor.row + x * tensor.column;
    };

    const int run = stored_run(job.sizes.is_planar, sizeof(Element));
    const int within = take_digit(turn, run);
    const int lane = take_digit(turn, Sums::kLanes);
    const int column = Sums::column_of(lane, turn * run + within);
    char* const own = job.packed + int64_t{panel} * job.sizes.panel_bytes();
    const int source = (step * kPacketsPerStep + packet) * kPacketSize<Element>;
    OperandTile{reinterpret_cast<Packet*>(own + step * kStageBytes)}.at(column, packet) =
        gathered_packet(static_cast<const Element*>(problem.weight.data) +
                            (offset_in(problem.weight) + source * problem.weight.outer),
                        static_cast<int>(problem.weight.outer),
                        exists ? static_cast<int>(problem.sources()) - source : 0);
    if (step > 0 || packet > 0) return;
    auto& table = *reinterpret_cast<FeatureTable*>(own + job.sizes.table_offset());
    const bool has_bias = exists && problem.bias != nullptr;
    table.biases[column] = has_bias ? widen(static_cast<const Element*>(problem.bias)[channel]) : 0;
    // The first of each run come first.
    table.offsets[(within * Sums::kLanes + lane) * (Sums::kColumns / run) + turn] =
        exists ? static_cast<int>(offset_in(problem.target())) : -1;
  }
}

struct StreamJob {
  PixelSource source;
  const char* packed;
  void* target;
  Divider by_panel;
  Divider by_pixel[kAxes];
  int pixel_strides[kAxes + 1];  // in the target; the last is a sample's
  bool is_aligned;
};

// Of its first phase.
template <class Element>
CONVKIT_DEVICE Element* target_of(const StreamJob& job, int pixel) {
  int offset = 0;
  static_for<kAxes>([&](int axis) CONVKIT_FLATTENED {
    offset += job.by_pixel[axis].take_digit(pixel) * job.pixel_strides[axis];
  });
  return static_cast<Element*>(job.target) + (offset + pixel * job.pixel_strides[kAxes]);
}

template <class Element, int kRun, bool kIsWhole>
CONVKIT_DEVICE void store_run(Element* to, const float* values, bool exists) {
  if constexpr (kIsWhole) {
    constexpr int kWords = kRun * sizeof(Element) / sizeof(uint32_t);
    Values<uint32_t, kWords> words;
    static_for<kWords>([&](int i) CONVKIT_FLATTENED {
      if constexpr (std::is_same_v<Element, float>) {
        words.at[i] = same_bits<uint32_t>(values[i]);
      } else {
        words.at[i] = pair_of<Element>(values[2 * i], values[2 * i + 1]);
      }
    });
    if (exists) store_to_global(reinterpret_cast<Values<uint32_t, kWords>*>(to), words);
  } else if (exists) {
    static_for<kRun>([&](int i) CONVKIT_FLATTENED { narrow(values[i], to[i]); });
  }
}

template <class Element, int kRun, bool kIsWhole>
CONVKIT_DEVICE void store_tile(const StreamJob& job, const FeatureTable& table,
                               const LaneSums<Element>& sums, int tile) {
  using Sums = LaneSums<Element>;
  constexpr int kRuns = Sums::kColumns / kRun;
  using Offsets = Values<int, smaller(kRuns, kPacketSize<int>)>;
  constexpr int kAtOnce = sizeof(Offsets) / sizeof(int);
  const Offsets* const own =
      reinterpret_cast<const Offsets*>(table.offsets + lane_index() % Sums::kLanes * kRuns);
  static_for<Sums::kRows>([&](int row) CONVKIT_FLATTENED {
    const int pixel = tile * kGemmRows + sums.rows[row];
    if (pixel >= job.source.sizes.pixels) return;
    char* const first = reinterpret_cast<char*>(target_of<Element>(job, pixel));
    static_for<kRuns / kAtOnce>([&](int batch) CONVKIT_FLATTENED {
      const Offsets offsets = own[batch];
      static_for<kAtOnce>([&](int i) CONVKIT_FLATTENED {
        store_run<Element, kRun, kIsWhole>(
            reinterpret_cast<Element*>(stepped(first, offsets.at[i], sizeof(Element))),
            sums.values[row] + (batch * kAtOnce + i) * kRun, offsets.at[i] >= 0);
      });
    });
  });
}

template <class Element, bool kIsPlanar, bool kIsAligned>
CONVKIT_DEVICE void stream_tiles(const StreamJob& job, int workgroup) {
  using Stream = PixelStream<Element, kIsPlanar, kIsAligned>;
  using Product = typename Stream::Product;
  const PanelSizes& sizes = job.source.sizes;
  int tile = workgroup;
  const char* const panel =
      job.packed + int64_t{job.by_panel.take_digit(tile)} * sizes.panel_bytes();
  Stream stream(job.source, tile);
  await_previous_launch();
#pragma unroll 1
  for (int place = thread_index() * kVectorBytes; place < sizes.panel_bytes();
       place += kGemmThreads * kVectorBytes)
    copy_packet(shared_memory() + place, panel + place, true);
  close_copies();
  await_copies<0>();
  Product::publish_operands();
  __syncthreads();

  const auto& table = *reinterpret_cast<FeatureTable*>(shared_memory() + sizes.table_offset());
#pragma unroll 1
  for (; tile < sizes.tiles; tile += job.source.config.splits) {
    Product product;
    product.for_each([&](int /*row*/, int column, float& sum)
                         CONVKIT_FLATTENED { sum = table.biases[column]; });
#pragma unroll 1
    for (int step = 0; step < sizes.steps; ++step) {
      stream.add_step(product, {reinterpret_cast<Packet*>(shared_memory() + step * kStageBytes)});
    }
    store_tile<Element, stored_run(kIsPlanar, sizeof(Element)), kIsAligned>(
        job, table, LaneSums<Element>(product), tile);
  }
}

template <class Element, bool kIsPlanar>
CONVKIT_KERNEL(kGemmThreads, gemm_workgroups(kPanelFeatures, true))
stream_past_weights(CONVKIT_PARAMETERS(StreamJob) job, int64_t first_workgroup) {
  if constexpr (kHasMatrixCores<Element>) {
    const auto workgroup = static_cast<int>(workgroup_index(first_workgroup));
    if (job.is_aligned) {
      stream_tiles<Element, kIsPlanar, true>(job, workgroup);
    } else {
      stream_tiles<Element, kIsPlanar, false>(job, workgroup);
    }
  }
}

}  // namespace

void KeptWeights::run(const Problem& problem, const Config& config, char* workspace,
                      const Queue& queue) {
  const auto& [batch, groups, targets, sources, y, x, z] = problem.geometry;
  const Strided& source = problem.source();
  const Strided& target = problem.target();
  const PanelSizes sizes(problem);
  const PackingJob packing{
      problem,          sizes,
      workspace,        Divider(sizes.steps),
      Divider(targets), {Divider(x.kernel), Divider(y.kernel), Divider(z.kernel)}};
  const auto small = [](int64_t value) { return static_cast<int>(value); };
  const StreamJob job{{sizes, config, source.data, small(sources), small(source.outer),
                       small(source.column), small(source.channel), Divider(sizes.sample_pixels)},
                      workspace,
                      target.data,
                      Divider(sizes.panels),
                      {Divider(x.output), Divider(y.output), Divider(z.output)},
                      {small(x.kernel * target.column), small(y.kernel * target.row),
                       small(z.kernel * target.slice), small(target.outer)},
                      is_aligned(problem, sizes)};
  with_element<float>(problem.dtype, [&](auto element) {
    using Element = decltype(element);
    launch(pack_panels<Element>, {int64_t{sizes.panels} * sizes.steps, kStageBytes / kVectorBytes},
           queue, packing);
    launch(
        sizes.is_planar ? stream_past_weights<Element, true> : stream_past_weights<Element, false>,
        {int64_t{sizes.panels} * config.splits, kGemmThreads, sizes.shared_bytes(config.stages),
         Start::kEarly},
        queue, job);
  });
}

}  // namespace convkit::gpu
