// The GPU back end as plain C++ sees it. Calls act on the current device and never wait for it.
#pragma once

#include "core/repack.h"
#include "gpu/channel_sums/layout.h"
#include "gpu/device/queue.h"

namespace convkit {
struct Plan;
}

namespace convkit::gpu {

DeviceLimits query_device(int index);

// Whether work on this queue is being recorded into a graph.
bool is_capturing(const Queue& queue);

// `workspace` has plan.workspace_bytes, aligned to kWorkspaceAlignment.
void convolve(const Problem& problem, const Plan& plan, char* workspace, const Queue& queue);

// An output and a weight gradient of the same input, in one pass over that. The plan is the weight
// gradient's, and makes_both_gradients().
void convolve_in_one_pass(const Problem& of_output, const Problem& of_weight, const Plan& plan,
                          char* workspace, const Queue& queue);

// `workspace` is as ChannelSumLayout asks.
void sum_channels(const ChannelSums& sums, char* workspace, const Queue& queue);

void repack(const Repack& job, const Queue& queue);

}  // namespace convkit::gpu
