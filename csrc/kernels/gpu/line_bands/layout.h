// Sizes and layout, for the planner and the kernels. A task is 16 rows of results, and a step is 16
// sources of each row's window. Wavefronts work apart, each in its own part of shared memory.
#pragma once

#include "gpu/line_bands/algorithm.h"
#include "gpu/shared/band_axis.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {

constexpr int kBandThreads = 128;
constexpr int kBandSide = 16;
constexpr int kTaskResults = kBandSide * kBandSide;
constexpr int kTaskBytes = kTaskResults * sizeof(uint16_t);
constexpr int kBandTasksAtOnce = 2;  // which share the loads of the band
constexpr int kBandSlots = 3;        // one segment is multiplied while the others arrive
constexpr int kMostBandSteps = 20;
constexpr int kMostBandGradientSteps = 10;  // whose sums stay in registers
constexpr int kBandSumPitch = kBandSide + 1;

// The workgroups that a processor's registers hold.
CONVKIT_INLINE constexpr int band_workgroups(bool is_weight) { return is_weight ? 4 : 8; }

// A spare packet after every eight keeps the rows of a task in different banks.
CONVKIT_INLINE constexpr int spaced_packet_offset(unsigned packet) {
  constexpr unsigned kBanks = 8;
  return static_cast<int>((packet + packet / kBanks) * kVectorBytes);
}

// A wavefront's memory starts with the slots, each with a segment of the source, and for a weight
// gradient of the output's gradient. Then come the band and a few tasks' results; or in their
// place, at the end, a weight gradient's sums.
struct BandLayout {
  BandAxis axis;
  int tasks;
  int turns;
  int task_packets;  // by which the next task's sources lie further on
  int steps;         // at most
  int source_bytes;
  int slot_bytes;
  int bytes;
  int64_t segments;  // of a line, at most

  BandLayout(const Problem& problem, const LineBands::Config& config)
      : axis(problem.geometry.x, problem.transposed()),
        tasks(config.tasks),
        turns(config.turns),
        task_packets(kTaskResults * axis.result_step / axis.source_step / kPacketPixels),
        steps(steps_for(kPacketPixels * axis.source_step - 1)),
        source_bytes(spaced_packet_offset(packets(tasks, steps))),
        slot_bytes(source_bytes),
        segments(ceil_div(axis.results + largest_shift(problem), tasks * kTaskResults)) {
    if (problem.result == Role::kWeight) {
      slot_bytes += spaced_packet_offset(tasks * kTaskResults / kPacketPixels);
      bytes = larger(kBandSlots * slot_bytes,
                     steps * kBandSide * kBandSumPitch * static_cast<int>(sizeof(float)));
    } else {
      bytes = results() + kBandTasksAtOnce * kTaskBytes;
    }
  }

  // For windows that start `lead` before their first result's first tap.
  CONVKIT_INLINE int steps_for(int lead) const {
    const int last = lead + (kBandSide - 1) * axis.result_step + axis.extent() - 1;
    return (axis.source_step == 1 ? last : last / 2) / kBandSide + 1;
  }
  CONVKIT_INLINE int packets(int of_tasks, int of_steps) const {
    return of_tasks * task_packets - task_packets / kBandSide +
           of_steps * kBandSide / kPacketPixels;
  }

  CONVKIT_INLINE int band() const { return kBandSlots * slot_bytes; }
  CONVKIT_INLINE int results() const { return band() + steps * kTaskBytes; }

  int64_t splits(const Geometry& geometry) const {
    return ceil_div(geometry.batch * segments, turns);
  }
  int64_t workgroups(const Geometry& geometry, int lanes) const {
    return ceil_div(geometry.filters() * splits(geometry), kBandThreads / lanes);
  }
  int workgroup_bytes(int lanes) const { return kBandThreads / lanes * bytes; }
  PartialSums partial_sums(const Problem& problem, char* workspace) const {
    return PartialSums::of_all_taps(workspace, problem.geometry, splits(problem.geometry));
  }

 private:
  // Of a line of results from the start of a packet. A weight gradient's workspace must not depend
  // on where its operand starts.
  static int largest_shift(const Problem& problem) {
    if (problem.result == Role::kWeight) return kPacketPixels - 1;
    const Strided& target = problem.target();
    const auto starts = static_cast<int>(
        (reinterpret_cast<uintptr_t>(target.data) / sizeof(uint16_t) | target.channel) %
        kPacketPixels);
    return starts == 0 ? 0 : kPacketPixels - (starts & -starts);
  }
};

}  // namespace convkit::gpu
