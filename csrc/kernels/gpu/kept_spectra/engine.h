// What can be done with a kept spectrum (plan.h). The workspace has plan.workspace_bytes().
#pragma once

#include "gpu/device/queue.h"
#include "gpu/kept_spectra/plan.h"

namespace convkit::gpu {

// An adjoint needs zeros or a circle as its boundary; the circle with as many results as samples.
void filter_by_kept(const KeptPlan& plan, const KeptKernel& kernel, bool is_adjoint,
                    const float* source, float* target, char* workspace, const Queue& queue);

// Transforms the kernel, and gives the adjoint of `known` under any boundary, without mending.
// `coverage` may be null, if only the transform is wanted.
void start_solver(const KeptPlan& plan, const KeptKernel& kernel, const float* known,
                  float* coverage, char* workspace, const Queue& queue);

// `kept` is as start_solver() has left it.
void run_solver(const KeptPlan& plan, char* kept, const SolverSteps& steps, char* workspace,
                const Queue& queue);

}  // namespace convkit::gpu
