// A thread takes a comb of results. For a weight gradient it takes many combs of the output's
// gradient, and keeps the sums of a chunk of taps.
#include "gpu/device/lanes.h"
#include "gpu/far_taps/algorithm.h"
#include "gpu/far_taps/layout.h"
#include "gpu/shared/divider.h"

namespace convkit::gpu {
namespace {

// The planner sees that all offsets and counts fit 32 bits.
struct FarImage {
  char* data;
  int outer;
  int channel;
  int row;
  int column;
  int length;
  int spacing;  // of the samples of a comb

  FarImage(const Strided& tensor, int64_t size, int64_t apart)
      : data(static_cast<char*>(tensor.data)),
        outer(static_cast<int>(tensor.outer)),
        channel(static_cast<int>(tensor.channel)),
        row(static_cast<int>(tensor.row)),
        column(static_cast<int>(tensor.column)),
        length(static_cast<int>(size)),
        spacing(static_cast<int>(apart)) {}
};

struct FarJob {
  Problem problem;
  FarImage source;
  FarImage target;
  float* partial_sums;
  int combs;
  int taps;
  // Tap k leads from result i to (i * scale + k * tap_step + shift) / period - lead, if that is
  // whole. The lead keeps the dividend from being negative.
  int scale;
  int tap_step;
  int lead;
  int shift;
  Divider by_period;
  Divider by_spacing;
  Divider by_block;
  Divider by_row;
  Divider by_sample;
  Divider by_target;
  Divider by_chunk;
  Divider by_split;

  FarJob(const Problem& of, const FarLayout& layout, int64_t splits, char* workspace)
      : problem(of),
        source(of.source(), of.source_size(of.geometry.x),
               kFarLanes * (of.transposed() ? 1 : of.geometry.x.stride)),
        target(of.target(), of.target_size(of.geometry.x), layout.spacing),
        partial_sums(reinterpret_cast<float*>(workspace)),
        combs(static_cast<int>(layout.combs)),
        taps(static_cast<int>(of.geometry.x.kernel)),
        by_period(of.transposed() ? of.geometry.x.stride : 1),
        by_spacing(layout.spacing),
        by_block(layout.blocks),
        by_row(of.geometry.y.output),
        by_sample(of.geometry.batch),
        by_target(of.targets()),
        by_chunk(tap_chunks(of)),
        by_split(splits) {
    const Axis& x = of.geometry.x;
    scale = static_cast<int>(of.transposed() ? 1 : x.stride);
    tap_step = static_cast<int>(of.transposed() ? -x.dilation : x.dilation);
    lead = static_cast<int>(of.transposed() ? ceil_div(x.reach(), x.stride) : x.padding);
    shift = static_cast<int>(of.transposed() ? x.padding + lead * x.stride : 0);
  }
};

using Words = uint32_t[kFarResults];

template <class Element>
struct ResultComb {
  using Bits = std::conditional_t<sizeof(Element) == sizeof(uint16_t), uint16_t, uint32_t>;

  const FarJob& job;
  int first;
  int row;
  int sample;

  // Removes it from `index`.
  CONVKIT_DEVICE ResultComb(const FarJob& of, int& index) : job(of) {
    first = job.by_spacing.take_digit(index);
    first += job.by_block.take_digit(index) * job.target.spacing * kFarResults;
    row = job.by_row.take_digit(index);
    sample = job.by_sample.take_digit(index);
  }

  CONVKIT_DEVICE static float value(uint32_t word) {
    return widen(same_bits<Element>(static_cast<Bits>(word)));
  }

  // Calls visit(index, address) for the samples from `start` on that lie below `stop`.
  template <class Visit>
  CONVKIT_DEVICE void for_samples(const FarImage& image, int channel, int start, int stop,
                                  const Visit& visit) const {
    constexpr int kSize = sizeof(Element);
    char* const line = stepped(
        image.data, sample * image.outer + channel * image.channel + row * image.row, kSize);
    char* const own = stepped(line, start, image.column * kSize);
    static_for<kFarResults>([&](int i) CONVKIT_FLATTENED {
      char* const address = stepped(own, image.spacing * image.column, i * kSize);
      if (is_within(start + i * image.spacing, stop)) visit(i, address);
    });
  }

  CONVKIT_DEVICE void load(const FarImage& image, int channel, int start, int stop,
                           Words& words) const {
    for_samples(image, channel, start, stop, [&](int i, const char* address) CONVKIT_FLATTENED {
      words[i] = load_word(reinterpret_cast<const Bits*>(address));
    });
  }

  // Into zeros. False if the tap does not reach these results.
  CONVKIT_DEVICE bool load_under(int tap, int group, int stop, Words& words) const {
    if (tap >= job.taps) return false;
    int start = first * job.scale + tap * job.tap_step + job.shift;
    if (job.by_period.take_digit(start) != 0) return false;
    load(job.source, group, start - job.lead, stop, words);
    return true;
  }
};

template <class Element>
CONVKIT_KERNEL(kFarThreads, kFarWorkgroups)
far_taps(CONVKIT_PARAMETERS(FarJob) job, int64_t first_workgroup) {
  const Problem& problem = job.problem;
  int channel = static_cast<int>(workgroup_index(first_workgroup)) * kFarThreads + thread_index();
  const ResultComb<Element> comb(job, channel);
  int group = channel;
  const int target = job.by_target.take_digit(group);
  if (group >= problem.geometry.groups) return;
  const Element* const filter = static_cast<const Element*>(problem.weight.data) +
                                group * problem.weight_group_stride() +
                                target * problem.weight_target_stride();
  const float bias =
      problem.bias == nullptr ? 0 : widen(static_cast<const Element*>(problem.bias)[channel]);
  float sums[kFarResults] = {};
#pragma unroll 1
  for (int tap = 0; tap < job.taps; tap += kFarTapsAtOnce) {
    Words words[kFarTapsAtOnce] = {};
    Element factors[kFarTapsAtOnce] = {};
    static_for<kFarTapsAtOnce>([&](int k) CONVKIT_FLATTENED {
      if (comb.load_under(tap + k, group, job.source.length, words[k]))
        factors[k] = filter[(tap + k) * static_cast<int>(problem.weight.column)];
    });
    static_for<kFarTapsAtOnce * kFarResults>([&](int i) CONVKIT_FLATTENED {
      sums[i % kFarResults] +=
          widen(factors[i / kFarResults]) * comb.value(words[i / kFarResults][i % kFarResults]);
    });
  }
  comb.for_samples(job.target, channel, comb.first, job.target.length,
                   [&](int i, char* address) CONVKIT_FLATTENED {
                     store_global(reinterpret_cast<Element*>(address),
                                  narrowed<Element>(sums[i] + bias));
                   });
}

template <class Element>
CONVKIT_KERNEL(kFarThreads, kFarWorkgroups)
far_tap_weights(CONVKIT_PARAMETERS(FarJob) job, int64_t first_workgroup) {
  auto filter = static_cast<int>(workgroup_index(first_workgroup));
  const int first_tap = job.by_chunk.take_digit(filter) * kFarTapsAtOnce;
  const int split = job.by_split.take_digit(filter);
  int group = filter;
  job.by_target.take_digit(group);
  float totals[kFarTapsAtOnce] = {};
#pragma unroll 1
  for (int next = split * kFarThreads + thread_index(); next < job.combs;
       next += static_cast<int>(job.by_split.divisor) * kFarThreads) {
    int index = next;
    const ResultComb<Element> comb(job, index);
    Words gradients = {};
    Words words[kFarTapsAtOnce] = {};
    comb.load(job.target, filter, comb.first, job.target.length, gradients);
    static_for<kFarTapsAtOnce>([&](int k) CONVKIT_FLATTENED {
      // A sample beyond the last that the tap meets could be a NaN.
      const int stop = (job.target.length - 1) * job.scale + (first_tap + k) * job.tap_step + 1;
      comb.load_under(first_tap + k, group, clamped(stop - job.lead, 0, job.source.length),
                      words[k]);
    });
    static_for<kFarTapsAtOnce>([&](int k) CONVKIT_FLATTENED {
      float sum = 0;
      static_for<kFarResults>([&](int i) CONVKIT_FLATTENED {
        sum += comb.value(gradients[i]) * comb.value(words[k][i]);
      });
      totals[k] += sum;
    });
  }

  auto* const shared = reinterpret_cast<float*>(shared_memory());
  static_for<kFarTapsAtOnce>([&](int k) CONVKIT_FLATTENED {
    const float sum =
        of_all_lanes(totals[k], [](float a, float b) CONVKIT_FLATTENED { return a + b; });
    if (lane_index() == 0) shared[wavefront_index() * kFarTapsAtOnce + k] = sum;
  });
  __syncthreads();
  const int tap = first_tap + thread_index();
  if (thread_index() >= kFarTapsAtOnce || tap >= job.taps) return;
  float sum = 0;
  for (int wavefront = 0; wavefront < kFarThreads / kWavefrontSize; ++wavefront)
    sum += shared[wavefront * kFarTapsAtOnce + thread_index()];
  job.partial_sums[(split * job.problem.geometry.filters() + filter) * job.taps + tap] = sum;
}

}  // namespace

void FarTaps::run(const Problem& given, const Config& config, char* workspace, const Queue& queue) {
  const Problem problem = along_rows(given);
  const int64_t filters = problem.geometry.filters();
  const FarLayout layout(problem);
  const FarJob job(problem, layout, config.splits, workspace);
  with_element<float>(problem.dtype, [&](auto element) {
    using Element = decltype(element);
    if (problem.result != Role::kWeight) {
      return launch(far_taps<Element>, {ceil_div(filters * layout.combs, kFarThreads), kFarThreads},
                    queue, job);
    }
    launch(far_tap_weights<Element>,
           {filters * config.splits * tap_chunks(problem), kFarThreads,
            kFarThreads * static_cast<int>(sizeof(float))},
           queue, job);
    add_partial_sums(problem, PartialSums::of_all_taps(workspace, problem.geometry, config.splits),
                     queue);
  });
}

}  // namespace convkit::gpu
