// A row of the source ends one of a thread's rows of results, and adds to the next ones. A term
// that a result lacks has a zero for its source too, so that no NaN spreads.
#include "gpu/device/lanes.h"
#include "gpu/device/picks.h"
#include "gpu/device/short_moves.h"
#include "gpu/shared/divider.h"
#include "gpu/upsampling/algorithm.h"

namespace convkit::gpu {
namespace {

constexpr int kWidth = kUpsamplingWidth;

// The planner sees that offsets fit 32 bits.
struct UpsampledAxis {
  // Term t of a result multiplies the source `cell - t` by the tap `phase + t * stride`.
  struct Place {
    int cell;
    int phase;
  };

  Divider by_stride;
  int padding;
  int taps;
  int sources;
  int results;
  int tap_step;
  int source_step;
  int result_step;

  UpsampledAxis(const Problem& problem, const Axis& axis, int64_t Strided::* step)
      : by_stride(axis.stride),
        padding(static_cast<int>(axis.padding)),
        taps(static_cast<int>(axis.kernel)),
        sources(static_cast<int>(axis.output)),
        results(static_cast<int>(axis.input)),
        tap_step(static_cast<int>(problem.weight.*step)),
        source_step(static_cast<int>(problem.source().*step)),
        result_step(static_cast<int>(problem.target().*step)) {}

  CONVKIT_DEVICE int stride() const { return static_cast<int>(by_stride.divisor); }

  CONVKIT_DEVICE Place place_of(int result) const {
    int cell = result + padding;
    const int phase = by_stride.take_digit(cell);
    return {cell, phase};
  }
  CONVKIT_DEVICE bool has_tap(const Place& place, int term) const {
    return place.phase + term * stride() < taps;
  }
  CONVKIT_DEVICE bool has_term(const Place& place, int term) const {
    return both(has_tap(place, term), is_within(place.cell - term, sources));
  }
  // Where there is none, any other will do.
  CONVKIT_DEVICE int tap_offset(const Place& place, int term) const {
    return smaller(place.phase + term * stride(), taps - 1) * tap_step;
  }
  CONVKIT_DEVICE int source_offset(int cell) const {
    return clamped(cell, 0, sources - 1) * source_step;
  }
};

struct UpsamplingJob {
  UpsampledAxis y;
  UpsampledAxis x;
  Strided source;
  Strided target;
  const void* weight;
  const void* bias;
  int group_step;  // in the weight
  int member_step;
  Divider by_pixel_thread;
  Divider by_row_thread;
  Divider by_phase;
  Divider by_strip;
  Divider by_plane;
  Divider by_member;
  int rows;
  int batch;
};

template <class Element>
CONVKIT_DEVICE const WordBits<Element>* source_at(const Element* row, int offset) {
  return reinterpret_cast<const WordBits<Element>*>(
      stepped(const_cast<char*>(reinterpret_cast<const char*>(row)), offset, sizeof(Element)));
}

// Neighbouring pixels. With a stride of two or more, the first lies in the second's cell or the one
// before, and the others in that or the next. So each term is one of two neighbouring sources.
template <class Element, int kTermsAlong>
class PixelSources {
 public:
  static constexpr int kTerms = kTermsAlong;
  static constexpr int kSources = kTerms + 2;
  static constexpr bool kByChannels = false;
  struct Row {
    uint32_t at[kSources];
  };

  CONVKIT_DEVICE PixelSources(const UpsamplingJob& job, int x, bool has_taps) {
    const int first = job.x.place_of(x + 1).cell - kTerms;
    static_for<kSources>([&](int i)
                             CONVKIT_FLATTENED { offsets_[i] = job.x.source_offset(first + i); });
    static_for<kWidth>([&](int i) CONVKIT_FLATTENED {
      const UpsampledAxis::Place place = job.x.place_of(x + i);
      static_for<kTerms>([&](int term) CONVKIT_FLATTENED {
        picks_[i][term] = Pick<Element>(both(has_taps, job.x.has_term(place, term)),
                                        place.cell - term > first + earlier(i, term));
      });
    });
  }

  CONVKIT_DEVICE Row load(const Element* row, bool exists) const {
    Row words{};
    static_for<kSources>([&](int i) CONVKIT_FLATTENED {
      const auto* const address = source_at(row, offsets_[i]);
      if (exists) words.at[i] = load_word(address);
    });
    return words;
  }

  CONVKIT_DEVICE float value(const Row& words, int i, int term) const {
    return picks_[i][term].of(words.at[earlier(i, term)], words.at[earlier(i, term) + 1]);
  }

 private:
  CONVKIT_DEVICE static constexpr int earlier(int i, int term) {
    return kTerms - term - (i == 0 ? 1 : 0);
  }

  int offsets_[kSources];
  Pick<Element> picks_[kWidth][kTerms];
};

// Neighbouring channels of one pixel.
template <class Element, int kTermsAlong, bool kAligned>
class ChannelSources {
 public:
  static constexpr int kTerms = kTermsAlong;
  static constexpr bool kByChannels = true;
  static constexpr int kPerWord = sizeof(uint32_t) / sizeof(Element);
  using Words = Values<uint32_t, kWidth / kPerWord>;
  struct Row {
    Words terms[kTerms];
  };

  CONVKIT_DEVICE ChannelSources(const UpsamplingJob& job, int x, bool has_taps) {
    const UpsampledAxis::Place place = job.x.place_of(x);
    static_for<kTerms>([&](int term) CONVKIT_FLATTENED {
      offsets_[term] = job.x.source_offset(place.cell - term);
      has_term_[term] = both(has_taps, job.x.has_term(place, term));
    });
  }

  CONVKIT_DEVICE Row load(const Element* row, bool exists) const {
    Row values{};
    static_for<kTerms>([&](int term) CONVKIT_FLATTENED {
      const auto* const address = source_at(row, offsets_[term]);
      const bool is_read = both(exists, has_term_[term]);
      if constexpr (kAligned) {
        if (is_read) values.terms[term] = load_whole(reinterpret_cast<const Words*>(address));
      } else if (is_read) {
        static_for<kWidth>([&](int i) CONVKIT_FLATTENED {
          values.terms[term].at[i / kPerWord] |= load_word(address + i) << i % kPerWord * kHalfBits;
        });
      }
    });
    return values;
  }

  CONVKIT_DEVICE float value(const Row& values, int i, int term) const {
    const uint32_t word = values.terms[term].at[i / kPerWord];
    if constexpr (kPerWord == 1) {
      return same_bits<float>(word);
    } else {
      return half_of<Element>(word, i % kPerWord);
    }
  }

 private:
  int offsets_[kTerms];
  bool has_term_[kTerms];
};

template <class Element>
CONVKIT_DEVICE void store_vector(Element* results, const float (&sums)[kWidth], bool exists) {
  Values<uint32_t, kWidth * sizeof(Element) / sizeof(uint32_t)> done;
  static_for<sizeof(done) / sizeof(uint32_t)>([&](int i) CONVKIT_FLATTENED {
    if constexpr (std::is_same_v<Element, float>) {
      done.at[i] = same_bits<uint32_t>(sums[i]);
    } else {
      done.at[i] = pair_of<Element>(sums[2 * i], sums[2 * i + 1]);
    }
  });
  if (exists) store_to_global(reinterpret_cast<decltype(done)*>(results), done);
}

template <class Element, class Sources, bool kRagged = false>
CONVKIT_KERNEL(kUpsamplingThreads, Sources::kTerms == kFewTerms ? 6 : 3)
upsample(CONVKIT_PARAMETERS(UpsamplingJob) job, int64_t first_workgroup) {
  constexpr int kTerms = Sources::kTerms;
  // Whose loads are under way together.
  constexpr int kRowsAtOnce = kTerms == kFewTerms ? 4 : 3;
  constexpr bool kByChannels = Sources::kByChannels;
  const UpsampledAxis& y = job.y;
  int sample =
      static_cast<int>(workgroup_index(first_workgroup)) * kUpsamplingThreads + thread_index();
  int channel = kByChannels ? job.by_pixel_thread.take_digit(sample) * kWidth : 0;
  const int x = job.by_row_thread.take_digit(sample) * (kByChannels ? 1 : kWidth);
  int top = job.by_phase.take_digit(sample);
  top += job.by_strip.take_digit(sample) * job.rows * y.stride();
  if (!kByChannels) channel = job.by_plane.take_digit(sample);
  if (sample >= job.batch) return;
  int group = channel;
  const int member = kByChannels ? 0 : job.by_member.take_digit(group);

  const UpsampledAxis::Place down = y.place_of(top);
  const Sources sources(job, x, y.has_tap(down, 0));
  int row = down.cell - (kTerms - 1);
  const Element* source = static_cast<const Element*>(job.source.data) + sample * job.source.outer +
                          group * job.source.channel + int64_t{row} * y.source_step;
  const auto load_next = [&]() CONVKIT_FLATTENED {
    const auto values = sources.load(source, is_within(row++, y.sources));
    source += y.source_step;
    return values;
  };
  typename Sources::Row first_rows[kTerms - 1];
  static_for<kTerms - 1>([&](int k) CONVKIT_FLATTENED { first_rows[k] = load_next(); });

  // Loads that reach the memory wait behind the stores, so neighbours ask for all their rows at
  // once. In float32 the cache does not keep them long enough.
  if constexpr (sizeof(Element) == sizeof(uint16_t)) {
    constexpr int kNeighbours = 8;
    const Element* const own = source + job.x.source_offset(job.x.place_of(x).cell);
    const int rows = smaller(job.rows, y.sources - row);
#pragma unroll 1
    for (int i = (kByChannels ? thread_index() : x / kWidth) % kNeighbours; i < rows;
         i += kNeighbours)
      prefetch(own + i * y.source_step);
  }

  float taps[kTerms][kWidth][kTerms];
  float biases[kWidth];
  static_for<kWidth>([&](int i) CONVKIT_FLATTENED {
    const int own = kByChannels ? i : 0;
    const UpsampledAxis::Place across = job.x.place_of(kByChannels ? x : x + i);
    const int filter = (group + own) * job.group_step + member * job.member_step;
    static_for<kTerms * kTerms>([&](int j) CONVKIT_FLATTENED {
      taps[j / kTerms][i][j % kTerms] =
          widen(static_cast<const Element*>(job.weight)[filter + y.tap_offset(down, j / kTerms) +
                                                        job.x.tap_offset(across, j % kTerms)]);
    });
    biases[i] =
        job.bias == nullptr ? 0 : widen(static_cast<const Element*>(job.bias)[channel + own]);
  });
  // Those of the row of results that a row of the source ends, and of the rows after it.
  float sums[kTerms][kWidth] = {};
  const auto add_row = [&](const typename Sources::Row& values) CONVKIT_FLATTENED {
    static_for<kTerms>([&](int term) CONVKIT_FLATTENED {
      static_for<kWidth>([&](int i) CONVKIT_FLATTENED {
        const float before = term + 1 < kTerms ? sums[(term + 1) % kTerms][i] : biases[i];
        float sum = before;
        static_for<kTerms>([&](int across) CONVKIT_FLATTENED {
          sum += sources.value(values, i, across) * taps[term][i][across];
        });
        sums[term][i] = term == 0 || y.has_tap(down, term) ? sum : before;
      });
    });
  };
  static_for<kTerms - 1>([&](int k) CONVKIT_FLATTENED { add_row(first_rows[k]); });

  Element* results = static_cast<Element*>(job.target.data) + sample * job.target.outer +
                     channel * job.target.channel + int64_t{top} * y.result_step +
                     x * job.x.result_step;
  const int64_t result_step = int64_t{y.stride()} * y.result_step;
#pragma unroll 1
  for (int left = smaller(job.rows, y.by_stride.multiples_below(y.results - top)); left > 0;
       left -= kRowsAtOnce) {
    typename Sources::Row values[kRowsAtOnce];
    static_for<kRowsAtOnce>([&](int k) CONVKIT_FLATTENED { values[k] = load_next(); });
    static_for<kRowsAtOnce>([&](int k) CONVKIT_FLATTENED {
      add_row(values[k]);
      if constexpr (kRagged) {
        static_for<kWidth>([&](int i) CONVKIT_FLATTENED {
          if (both(k < left, x + i < job.x.results)) narrow(sums[0][i], results[i]);
        });
      } else {
        store_vector(results, sums[0], k < left);
      }
      results += result_step;
    });
  }
}

template <class Element, int kTerms>
auto kernel_for(const Problem& problem) {
  if (!problem.target().channels_last()) {
    return has_whole_row_vectors(problem) ? upsample<Element, PixelSources<Element, kTerms>>
                                          : upsample<Element, PixelSources<Element, kTerms>, true>;
  }
  const Strided& source = problem.source();
  const auto first =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(source.data) / sizeof(Element));
  const bool is_aligned = (first | source.outer | source.row | source.column) % kWidth == 0;
  return is_aligned ? upsample<Element, ChannelSources<Element, kTerms, true>>
                    : upsample<Element, ChannelSources<Element, kTerms, false>>;
}

}  // namespace

void Upsampling::run(const Problem& problem, const Config& config, char* /*workspace*/,
                     const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  const UpsamplingGrid grid(problem, config);
  const UpsamplingJob job{UpsampledAxis(problem, geometry.y, &Strided::row),
                          UpsampledAxis(problem, geometry.x, &Strided::column),
                          problem.source(),
                          problem.target(),
                          problem.weight.data,
                          problem.bias,
                          static_cast<int>(problem.weight_group_stride()),
                          static_cast<int>(problem.weight_target_stride()),
                          Divider(grid.pixel_threads),
                          Divider(grid.row_threads),
                          Divider(grid.phases),
                          Divider(grid.strips),
                          Divider(grid.planes),
                          Divider(problem.targets()),
                          config.rows,
                          static_cast<int>(geometry.batch)};
  with_element<float>(problem.dtype, [&](auto element) {
    using Element = decltype(element);
    launch(has_terms(geometry, kFewTerms) ? kernel_for<Element, kFewTerms>(problem)
                                          : kernel_for<Element, kMostTerms>(problem),
           {ceil_div(grid.threads, kUpsamplingThreads), kUpsamplingThreads}, queue, job);
  });
}

}  // namespace convkit::gpu
