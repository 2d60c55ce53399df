// Box copies (core/box_copy.h). A thread takes a few elements of one row, and its neighbours those
// between them.
#include "core/running_sum.h"
#include "gpu/shared/box_copy.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/samples.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 256;
[[maybe_unused]] constexpr int kResident = 4;

struct BoxJob {
  BoxCopy copy;
  int64_t threads_per_row;
  // Most copies have few enough threads to count them in 32 bits.
  bool is_small;
  Divider by_thread;
  Divider by_dim[BoxCopy::kMostDims];

  // As BoxCopy::take_row(), after this thread's first step along it.
  CONVKIT_DEVICE BoxCopy::Place take_row(int64_t& index, int64_t& first) const {
    if (!is_small) {
      first = take_digit(index, threads_per_row);
      return copy.take_row(index);
    }
    auto rest = static_cast<int>(index);
    first = by_thread.take_digit(rest);
    BoxCopy::Place place{copy.first, 0, copy.first_depth};
    static_for<BoxCopy::kMostDims - 1>([&](int i) CONVKIT_FLATTENED {
      if (by_dim[i + 1].divisor > 1)
        place = BoxCopy::moved(place, copy.dims[i + 1], by_dim[i + 1].take_digit(rest));
    });
    index = rest;
    return place;
  }
};

// Calls write(offset, value) with read(offset), or with zero, for this thread's elements.
template <class Value, class Read, class Write>
CONVKIT_DEVICE void move_elements(const BoxJob& job, int64_t workgroup, const Read& read,
                                  const Write& write) {
  const BoxCopy& copy = job.copy;
  const BoxCopy::Dim& along = copy.dims[0];
  int64_t index = workgroup * kThreads + thread_index();
  int64_t first = 0;
  const BoxCopy::Place row = job.take_row(index, first);
  await_previous_launch();
  if (index != 0) return;
  const auto for_elements = [&](const auto& visit) CONVKIT_FLATTENED {
    static_for<kCopiesInFlight>([&](int i) CONVKIT_FLATTENED {
      const int64_t steps = first + i * job.threads_per_row;
      if (steps < along.count) visit(i, BoxCopy::moved(row, along, steps));
    });
  };
  Value values[kCopiesInFlight] = {};
  for_elements([&](int i, const BoxCopy::Place& place) CONVKIT_FLATTENED {
    if (copy.is_read(place)) values[i] = read(place.from);
  });
  for_elements([&](int i, const BoxCopy::Place& place)
                   CONVKIT_FLATTENED { write(place.to, values[i]); });
}

// Offsets count Units.
template <class Unit>
CONVKIT_KERNEL(kThreads, kResident)
copy_bits(CONVKIT_PARAMETERS(BoxJob) job, int64_t first_workgroup) {
  move_elements<Unit>(
      job, workgroup_index(first_workgroup),
      [&](int64_t offset)
          CONVKIT_FLATTENED { return static_cast<const Unit*>(job.copy.from)[offset]; },
      [&](int64_t offset, const Unit& unit)
          CONVKIT_FLATTENED { store_whole(static_cast<Unit*>(job.copy.to)[offset], unit); });
}

template <class Real>
CONVKIT_KERNEL(kThreads, kResident)
copy_values(CONVKIT_PARAMETERS(BoxJob) job, int64_t first_workgroup) {
  const BoxCopy& copy = job.copy;
  move_elements<Real>(
      job, workgroup_index(first_workgroup),
      [&](int64_t offset)
          CONVKIT_FLATTENED { return value_at<Real>(copy.from, copy.from_type, offset); },
      [&](int64_t offset, Real value) CONVKIT_FLATTENED {
        if (copy.carries != nullptr) {
          return add_part(static_cast<Real*>(copy.to)[offset],
                          static_cast<Real*>(copy.carries) + offset, value, copy.is_first_part);
        }
        with_element<Real>(copy.to_type, [&](auto element) CONVKIT_FLATTENED {
          narrow(value, static_cast<decltype(element)*>(copy.to)[offset]);
        });
      });
}

}  // namespace

void copy_box(const BoxCopy& copy, const Queue& queue) {
  BoxJob job{copy};
  auto kernel = copy.from_type == DType::kFloat64 ? copy_values<double> : copy_values<float>;
  if (copy.moves_bits()) {
    const int size = join_elements(job.copy);
    kernel = size == sizeof(uint16_t)   ? copy_bits<uint16_t>
             : size == sizeof(uint32_t) ? copy_bits<uint32_t>
             : size == sizeof(uint64_t) ? copy_bits<uint64_t>
                                        : copy_bits<Values<uint64_t, 2>>;
  }
  job.threads_per_row = ceil_div(job.copy.dims[0].count, kCopiesInFlight);
  const int64_t workgroups = ceil_div(copy.rows() * job.threads_per_row, kThreads);
  job.is_small = workgroups <= kMaxExtent / kThreads;
  if (job.is_small) {
    job.by_thread = Divider(job.threads_per_row);
    for (int dim = 1; dim < BoxCopy::kMostDims; ++dim)
      job.by_dim[dim] = Divider(job.copy.dims[dim].count);
  }
  launch(kernel, {workgroups, kThreads, 0, Start::kEarly}, queue, job);
}

}  // namespace convkit::gpu
