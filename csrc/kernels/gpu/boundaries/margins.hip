// Margin copies. Neighbouring threads write neighbouring elements, and each walks along one axis.
#include "gpu/boundaries/boundaries.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/samples.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 128;
[[maybe_unused]] constexpr int kResident = 5;
constexpr int kWidestSpacing = 64;  // the lanes of the widest wavefront

struct MarginAxis : BoundedAxis {
  int count;  // in the target
  int64_t from;
  int64_t to;

  MarginAxis(const MarginCopy& copy, const BoundedAxis& axis, int64_t Strided::* step, int joined)
      : BoundedAxis(axis),
        count(copy.count(axis)),
        from(copy.source().*step / joined),
        to(copy.target().*step / joined) {}
};

// Offsets count the units that move as one.
struct MarginJob {
  const void* source;
  void* target;
  MarginAxis walked;
  MarginAxis across;
  MarginAxis depth;
  int spacing;  // of a thread's elements; a power of two
  bool walks_rows;
  Divider by_inner_channel;
  Divider by_column;
  Divider by_row;
  Divider by_slice;
  Divider by_outer_channel;
  int64_t batch;
  int64_t from_sample;
  int64_t to_sample;
  int64_t from_channel;
  int64_t to_channel;
};

// A thread's first element in the target.
struct Walk {
  bool exists;
  int first;
  int across;
  int depth;
  int64_t from;  // of its plane
  int64_t to;    // but for the walked axis

  CONVKIT_DEVICE Walk(const MarginJob& job, int64_t first_workgroup) {
    int64_t sample = workgroup_index(first_workgroup) * kThreads + thread_index();
    int channel = job.by_inner_channel.take_wide_digit(sample);
    const int column = job.by_column.take_wide_digit(sample);
    const int row = job.by_row.take_wide_digit(sample);
    depth = job.by_slice.take_wide_digit(sample);
    channel += job.by_outer_channel.take_wide_digit(sample);
    const int walker = job.walks_rows ? column : row;
    const int lane = walker & (job.spacing - 1);
    first = (walker - lane) * kMarginElements + lane;
    exists = sample < job.batch && first < job.walked.count;
    across = job.walks_rows ? row : column;
    from = sample * job.from_sample + channel * job.from_channel;
    to = sample * job.to_sample + channel * job.to_channel + depth * job.depth.to +
         across * job.across.to;
  }

  // Calls visit(i, index along the walked axis).
  template <class Visit>
  CONVKIT_DEVICE void for_each(const MarginJob& job, const Visit& visit) const {
    static_for<kMarginElements>([&](int i) CONVKIT_FLATTENED {
      if (i * job.spacing < job.walked.count - first) visit(i, first + i * job.spacing);
    });
  }
};

template <class Unit>
CONVKIT_KERNEL(kThreads, kResident)
extend_by_margins(CONVKIT_PARAMETERS(MarginJob) job, int64_t first_workgroup) {
  const Walk walk(job, first_workgroup);
  await_previous_launch();
  if (!walk.exists) return;
  const Unit* const line = static_cast<const Unit*>(job.source) + walk.from +
                           job.depth.sample_at(walk.depth) * job.depth.from +
                           job.across.sample_at(walk.across) * job.across.from;
  Unit units[kMarginElements] = {};
  walk.for_each(job, [&](int i, int place) CONVKIT_FLATTENED {
    units[i] = line[job.walked.sample_at(place) * job.walked.from];
  });
  walk.for_each(job, [&](int i, int place) CONVKIT_FLATTENED {
    store_whole(static_cast<Unit*>(job.target)[walk.to + place * job.walked.to], units[i]);
  });
}

template <class Element>
CONVKIT_KERNEL(kThreads, kResident)
fold_margins(CONVKIT_PARAMETERS(MarginJob) job, int64_t first_workgroup) {
  const Walk walk(job, first_workgroup);
  await_previous_launch();
  if (!walk.exists) return;
  const MarginAxis& walked = job.walked;
  const auto for_lines = [&](const auto& visit) CONVKIT_FLATTENED {
#pragma unroll 1
    for (Places slices = job.depth.places_of(walk.depth); slices.remain(); slices.advance()) {
#pragma unroll 1
      for (Places lines = job.across.places_of(walk.across); lines.remain(); lines.advance()) {
        visit(static_cast<const Element*>(job.source) + walk.from + slices.place * job.depth.from +
              lines.place * job.across.from);
      }
    }
  };
  Element* const target = static_cast<Element*>(job.target) + walk.to;
  Arithmetic<Element> sums[kMarginElements] = {};
  const int repeated = walked.repeated();
  if (walk.first >= repeated &&
      (kMarginElements - 1) * job.spacing < walked.samples - repeated - walk.first) {
    for_lines([&](const Element* line) CONVKIT_FLATTENED {
      const Element* const first = line + (walked.before + walk.first) * walked.from;
      const int64_t step = job.spacing * walked.from;
      Element values[kMarginElements];
      static_for<kMarginElements>([&](int i) CONVKIT_FLATTENED { values[i] = first[i * step]; });
      static_for<kMarginElements>([&](int i) CONVKIT_FLATTENED { sums[i] += widen(values[i]); });
    });
    Element* const first = target + walk.first * walked.to;
    const int64_t step = job.spacing * walked.to;
    static_for<kMarginElements>([&](int i) CONVKIT_FLATTENED { narrow(sums[i], first[i * step]); });
    return;
  }
  // Most other samples have at most three places along the walked axis, whose loads are in flight
  // together.
  for_lines([&](const Element* line) CONVKIT_FLATTENED {
    constexpr int kPlaces = 3;
    Element values[kMarginElements][kPlaces] = {};
    walk.for_each(job, [&](int i, int sample) CONVKIT_FLATTENED {
      sample = opaque(sample);
      values[i][0] = line[(walked.before + sample) * walked.from];
      if (smaller(sample, walked.samples - 1 - sample) >= repeated) return;
      static_for<2>([&](int side) CONVKIT_FLATTENED {
        const int place = walked.echo_of(sample, side != 0);
        if (place >= 0) values[i][1 + side] = line[place * walked.from];
      });
    });
    static_for<kMarginElements * kPlaces>([&](int i) CONVKIT_FLATTENED {
      sums[i / kPlaces] += widen(values[i / kPlaces][i % kPlaces]);
    });
  });
  walk.for_each(job, [&](int i, int sample) CONVKIT_FLATTENED {
    if (walked.echoes_once(sample)) narrow(sums[i], target[sample * walked.to]);
  });
#pragma unroll 1
  for (int i = 0; i < kMarginElements && i * job.spacing < walked.count - walk.first; ++i) {
    const int sample = walk.first + i * job.spacing;
    if (walked.echoes_once(sample)) continue;
    Arithmetic<Element> sum = 0;
    for_lines([&](const Element* line) CONVKIT_FLATTENED {
#pragma unroll 1
      for (Places places = walked.places_of(sample); places.remain(); places.advance())
        sum += widen(line[places.place * walked.from]);
    });
    narrow(sum, target[sample * walked.to]);
  }
}

}  // namespace

void copy_margins(const MarginCopy& copy, const Queue& queue) {
  const int joined = joined_channels(copy);
  const bool walks_rows = walks_along_rows(copy);
  const MarginAxis x(copy, copy.x, &Strided::column, joined);
  const MarginAxis y(copy, copy.y, &Strided::row, joined);
  const MarginAxis z(copy, copy.z, &Strided::slice, joined);
  const MarginAxis& walked = walks_rows ? x : y;
  const MarginAxis& across = walks_rows ? y : x;
  const int64_t channels = copy.channels / joined;
  const bool by_channels = copy.target().channels_last();
  // A thread's elements lie close together, so that few threads meet an edge. Along a row, its
  // neighbours take those between.
  int spacing = 1;
  while (walks_rows && !by_channels && spacing < kWidestSpacing &&
         spacing * kMarginElements < walked.count)
    spacing *= 2;
  const int walkers = multiples_below(walked.count, spacing * kMarginElements) * spacing;
  const MarginJob job{copy.source().data,
                      copy.target().data,
                      walked,
                      across,
                      z,
                      spacing,
                      walks_rows,
                      Divider(by_channels ? channels : 1),
                      Divider(walks_rows ? walkers : x.count),
                      Divider(walks_rows ? y.count : walkers),
                      Divider(z.count),
                      Divider(by_channels ? 1 : channels),
                      copy.batch,
                      copy.source().outer / joined,
                      copy.target().outer / joined,
                      copy.source().channel,
                      copy.target().channel};
  const int size = joined * element_bytes(copy.dtype);
  auto kernel = size == sizeof(uint16_t)   ? extend_by_margins<uint16_t>
                : size == sizeof(uint32_t) ? extend_by_margins<uint32_t>
                : size == sizeof(uint64_t) ? extend_by_margins<uint64_t>
                                           : extend_by_margins<__uint128_t>;
  if (copy.folds)
    with_any_element(copy.dtype, [&](auto element) { kernel = fold_margins<decltype(element)>; });
  const int64_t threads = copy.batch * channels * z.count * across.count * walkers;
  launch(kernel, {ceil_div(threads, kThreads), kThreads, 0, Start::kEarly}, queue, job);
}

}  // namespace convkit::gpu
