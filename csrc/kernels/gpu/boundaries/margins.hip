// Margin copies. Neighbouring threads write neighbouring elements, and each walks along one axis.
#include "gpu/boundaries/boundaries.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/samples.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 128;
[[maybe_unused]] constexpr int kResident = 5;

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
  int walkers;  // threads along the walked axis; so far apart lie the elements of each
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
    exists = sample < job.batch;
    first = job.walks_rows ? column : row;
    across = job.walks_rows ? row : column;
    from = sample * job.from_sample + channel * job.from_channel;
    to = sample * job.to_sample + channel * job.to_channel + depth * job.depth.to +
         across * job.across.to;
  }

  // Calls visit(i, index along the walked axis).
  template <class Visit>
  CONVKIT_DEVICE void for_each(const MarginJob& job, const Visit& visit) const {
    static_for<kMarginElements>([&](int i) CONVKIT_FLATTENED {
      if (i * job.walkers < job.walked.count - first) visit(i, first + i * job.walkers);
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
  // Most samples have at most three places along the walked axis, whose loads are in flight
  // together.
  Arithmetic<Element> sums[kMarginElements] = {};
  for_lines([&](const Element* line) CONVKIT_FLATTENED {
    constexpr int kPlaces = 3;
    Element values[kMarginElements][kPlaces] = {};
    walk.for_each(job, [&](int i, int sample) CONVKIT_FLATTENED {
      sample = opaque(sample);
      values[i][0] = line[(walked.before + sample) * walked.from];
      if (smaller(sample, walked.samples - 1 - sample) >= walked.repeated()) return;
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
  for (int64_t sample = walk.first; sample < walked.count; sample += job.walkers) {
    if (walked.echoes_once(static_cast<int>(sample))) continue;
    Arithmetic<Element> sum = 0;
    for_lines([&](const Element* line) CONVKIT_FLATTENED {
#pragma unroll 1
      for (Places places = walked.places_of(static_cast<int>(sample)); places.remain();
           places.advance())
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
  const int walkers = multiples_below(walked.count, kMarginElements);
  const int64_t channels = copy.channels / joined;
  const bool by_channels = copy.target().channels_last();
  const MarginJob job{copy.source().data,
                      copy.target().data,
                      walked,
                      across,
                      z,
                      walkers,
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
