// How threads move a box (staging.h): as many values at once as the tensor's alignment allows.
#pragma once

#include <array>

#include "gpu/toeplitz/layout.h"

namespace convkit::gpu {

using PixelWidths = std::integer_sequence<int, 1, 2, 4, 8>;
using ChannelWidths = std::integer_sequence<int, 1, 4, 8>;
constexpr int kPlanesPerMove = 8;  // of a thread that moves pixels

struct Moves {
  bool by_channels = false;
  int width = 1;  // pixels, or channels

  // A tensor without data counts as aligned.
  static Moves of(const Strided& tensor, int64_t channels, int columns, int lead,
                  const BoxLayout& box) {
    const auto address =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data) / sizeof(uint16_t));
    const int64_t strides = address | tensor.outer | tensor.slice | tensor.row | kPacketPixels;
    const auto lowest_bit = [](int64_t bits) { return static_cast<int>(bits & -bits); };
    if (tensor.channels_last()) {
      const int width = lowest_bit(strides | tensor.column | channels | box.channels);
      return {true, is_among(ChannelWidths{}, width) ? width : 1};
    }
    return {false, tensor.column == 1 ? lowest_bit(strides | tensor.channel | columns | lead) : 1};
  }

  // Of a box's slices, samples and channels, a thread takes several along one: this one.
  int run_axis(const BoxLayout& box) const {
    const int most = smaller(larger(larger(box.slices, box.samples), box.channels), kPlanesPerMove);
    return by_channels || box.channels >= most ? 2 : box.samples >= most ? 1 : 0;
  }
  int run_length(const BoxLayout& box) const {
    return std::array{box.slices, box.samples, box.channels}.at(run_axis(box));
  }

  // The turns of all threads.
  int64_t items(const BoxLayout& box) const {
    const int run = run_length(box);
    const int64_t packets =
        int64_t{box.channels} * box.samples * box.slices / run * box.rows * box.packets;
    return packets * (by_channels ? ceil_div(run, width)
                                  : kPacketPixels / width * ceil_div(run, kPlanesPerMove));
  }
};

struct BoxMoves {
  Moves source;
  Moves result;

  BoxMoves(const Problem& problem, const ToeplitzLayout& layout)
      : source(Moves::of(problem.source(), problem.geometry.groups * layout.sources,
                         layout.x.sources, layout.box.lead, layout.source)),
        result(Moves::of(problem.target(), problem.geometry.groups * layout.targets,
                         layout.x.results, 0, layout.result)) {}
};

}  // namespace convkit::gpu
