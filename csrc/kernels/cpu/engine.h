// The CPU back end. It picks the best kernels that the processor runs.
#pragma once

#include "boundaries/margin_copy.h"
#include "core/repack.h"
#include "cpu/kept_spectra/plan.h"
#include "cpu/shared/threads.h"
#include "plan/plan.h"

namespace convkit::cpu {

// Honours CONVKIT_CPU_ISA. The name is that of the instruction set.
DeviceLimits query_device(int threads);

// `workspace` has plan.workspace_bytes, aligned to kWorkspaceAlignment.
void convolve(const Problem& problem, const Plan& plan, char* workspace, const Pool& pool);

void filter_by_kept(const KeptPlan& plan, const KeptJob& job, const Pool& pool);

void fold_margins(const MarginCopy& step, const Pool& pool);

// From this size on the C library maps each block afresh.
constexpr int64_t kFreshlyMappedBytes = 32 << 20;

// For new memory that is about to be written whole. Faulting it in by small pages can take longer
// than the convolution.
void prefer_huge_pages(void* memory, int64_t bytes);

void repack(const Repack& job, const Pool& pool);

}  // namespace convkit::cpu
