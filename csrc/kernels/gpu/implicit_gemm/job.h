// The matrices of an output or an input gradient: what the kernel that packs the weights and the
// kernel that multiplies them both need.
#pragma once

#include "gpu/implicit_gemm/patch_loader.h"

namespace convkit::gpu {

// The classes of stride phases along one axis.
struct ClassTable {
  struct Entry {
    AxisClasses::Class taps;
    Divider by_taps;
  };

  Divider by_class;
  int tap_step;
  Entry entries[kMostClasses];

  // A packet holds `packet` taps.
  ClassTable(const AxisClasses& axis, int packet)
      : by_class(axis.classes), tap_step(static_cast<int>(axis.phases.tap_step)), entries{} {
    for (int i = 0; i < axis.classes; ++i)
      entries[i] = {axis.at(i), Divider(ceil_div(axis.at(i).taps, packet))};
  }
};

struct GemmJob {
  // One class of stride phases.
  struct Class {
    int first_tap_y;
    int first_tap_x;
    Side features;
    Side columns;
  };

  Problem problem;
  GemmShape shape;
  Side features;  // the depth; its taps depend on the class
  Side columns;   // target channels and folded phases
  Side source_pixels;
  Side target_pixels;
  ClassTable y;
  ClassTable x;
  Gather source;
  Image target;
  int packed_packets;  // of one column
  char* packed;        // [group][class][column][packet]
  Divider by_column_tile;
  Divider by_pixel_tile;
  bool has_pixel_packets;
  bool stores_packets;
  bool has_zero_taps;

  GemmJob(const Problem& problem, const GemmShape& gemm, const ImplicitProduct& product,
          char* workspace);

  CONVKIT_INLINE int classes() const {
    return static_cast<int>(y.by_class.divisor * x.by_class.divisor);
  }

  // Removes the lowest digits of `index`, which name a class.
  CONVKIT_DEVICE Class take_class(int& index) const {
    const ClassTable::Entry& across = x.entries[x.by_class.take_digit(index)];
    const ClassTable::Entry& down = y.entries[y.by_class.take_digit(index)];
    Class result{down.taps.first_tap, across.taps.first_tap, features, columns};
    result.features.y = {down.taps.taps, features.y.step, down.taps.first_source};
    result.features.x = {across.taps.taps, features.x.step, across.taps.first_source};
    result.features.by_y = down.by_taps;
    result.features.by_x = across.by_taps;
    result.columns.y.origin = down.taps.first_target;
    result.columns.x.origin = across.taps.first_target;
    return result;
  }

  CONVKIT_DEVICE Packet* packed_column(int group, int phase_class, int column) const {
    return reinterpret_cast<Packet*>(packed) +
           ((group * classes() + phase_class) * columns.size() + column) * packed_packets;
  }
};

void pack_weights(const GemmJob& job, const Queue& queue);

}  // namespace convkit::gpu
