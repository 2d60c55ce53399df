// The column pass of large tiles, from a tensor to the workspace.
#include "gpu/large_tiles/column.h"

namespace convkit::gpu {
namespace {

template <class Stored, bool kIsBounded, class Real = Arithmetic<Stored>>
CONVKIT_KERNEL(kLargeTileThreads, kResidentLargeTiles<Real>)
transform_columns(CONVKIT_PARAMETERS(ColumnJob) job, int64_t first_workgroup) {
  using Value = Complex<Real>;
  allow_early_launch();
  const int64_t workgroup = workgroup_index(first_workgroup) - job.right.workgroups;
  const bool is_right = workgroup < 0;
  const ColumnWork& work = is_right ? job.right : job.left;
  const Column<Stored, kIsBounded> column(job.tile, job.columns, work,
                                          is_right ? workgroup + job.right.workgroups : workgroup);
  int* const flag = is_right || job.flags == nullptr ? nullptr : job.flags + workgroup;
  if (job.clears_flags && thread_index() == 0) {
    if (flag != nullptr) *flag = 0;
    if (workgroup == 0) *job.overflow_flag = 0;
  }
  const LineTeam<Real, true>& team = column.team;
  // A thread that has met a suspect sample does its first pass again, and screens them.
  const bool checks = flag != nullptr;
  const bool tests_zeros =
      std::is_same_v<Stored, Real> && checks && column.starts_line && job.rows_per_zero_test > 0;
  const Real tested = tests_zeros ? column.tested_sample(job.rows_per_zero_test, 0) : 1;
  bool stops_over = !column.is_plain;
  if (column.is_plain) {
    const Real probe = team.split_first([&](int offset, auto& z) CONVKIT_FLATTENED {
      static_for<sizeof(z) / sizeof(Value)>([&](int i) CONVKIT_FLATTENED { z[i] = {0, 0}; });
      column.load_plain(work.set.dtype, offset, z);
    });
    stops_over = checks && is_suspect(probe);
  }
  int troubles = 0;
  if (tests_zeros && (tested == 0 || column.has_later_zero(job.rows_per_zero_test)))
    troubles = kZero;
  if (stops_over) {
    troubles |= column.stage_samples(work.set.dtype, checks);
    team.split_first([&](int offset, auto& z) CONVKIT_FLATTENED { team.pick_up(offset, z); });
  }
  team.split_middle();
  if (troubles != 0) atomicOr(flag, troubles);
  const int pitch = work.spectra.held.pitch;
  team.for_inner_blocks([&](int block, const auto& twiddles) CONVKIT_FLATTENED {
    Value* const first = column.spectrum + block * kInnerRadix * pitch;
    team.split_inner(block, twiddles,
                     [&](int bin, Value value) CONVKIT_FLATTENED { first[bin * pitch] = value; });
  });
  if (blockIdx.x + 1 == gridDim.x) await_previous_launch();
}

}  // namespace

void launch_column_transforms(const ColumnJob& job, Start start, const Queue& queue) {
  const ColumnWork& work = job.left.workgroups > 0 ? job.left : job.right;
  const LaunchShape shape =
      column_launch(job.tile, job.columns, job.left.workgroups + job.right.workgroups, start);
  with_stored_type(work.set.dtype, [&](auto stored) {
    using Stored = decltype(stored);
    launch(work.is_bounded() ? transform_columns<Stored, true> : transform_columns<Stored, false>,
           shape, queue, job);
  });
}

}  // namespace convkit::gpu
