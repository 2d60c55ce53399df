// Moves a band between tensors of any layout and dtype and the direct engine's flat buffers.
#pragma once

#include <algorithm>

#include "cpu/direct/algorithm.h"
#include "cpu/shared/element_lanes.h"

namespace convkit::cpu::CONVKIT_ISA {

// The channels of one group, in a tensor and in a buffer.
template <class Real>
struct Planes {
  Strided tensor;
  DType dtype;
  int64_t channels;
  Real* buffer;
  int64_t channel_pitch;
};

// Calls visit(elements, their step, count, buffer values) for the rows of a band that exist, in the
// tensor's order.
template <class Real, class Visit>
void visit_band(const BandLayout& layout, const BandTask& task, const Planes<Real>& planes,
                const Sampling& y, const Sampling& x, const Visit& visit) {
  const Strided tensor = planes.tensor;
  const int64_t count = x.stop - x.first;
  const int64_t stride = x.step * tensor.column;
  if (count <= 0) return;
  with_element<Real>(planes.dtype, [&](auto element) {
    using Element = decltype(element);
    const int64_t block = tensor.channels_last() ? kChannelsAtOnce : 1;
    for (int64_t sample = 0; sample < task.size.samples; ++sample) {
      for (int64_t first = 0; first < planes.channels; first += block) {
        for (int64_t row = y.first; row < y.stop; ++row) {
          for (int64_t channel = first; channel < smaller(first + block, planes.channels);
               ++channel) {
            Element* const pixel = static_cast<Element*>(tensor.data) +
                                   (task.first.samples + sample) * tensor.outer +
                                   (task.group * planes.channels + channel) * tensor.channel +
                                   (y.origin + row * y.step) * tensor.row +
                                   (x.origin + x.first * x.step) * tensor.column;
            Real* const value = planes.buffer + channel * planes.channel_pitch +
                                sample * layout.sample_pitch + row * layout.row_pitch + x.first;
            if (stride == 1) {
              visit(pixel, Constant<1>{}, count, value);
            } else if (stride == 2) {
              visit(pixel, Constant<2>{}, count, value);
            } else {
              visit(pixel, stride, count, value);
            }
          }
        }
      }
    }
  });
}

template <class Real>
void read_band(const BandLayout& layout, const BandTask& task, const Planes<Real>& planes,
               const Sampling& y, const Sampling& x) {
  visit_band(layout, task, planes, y, x,
             [](const auto* elements, auto step, int64_t count, Real* values)
                 CONVKIT_FLATTENED { read_run(elements, step, count, values); });
}

template <class Real>
void write_band(const BandLayout& layout, const BandTask& task, const Planes<Real>& planes,
                const Sampling& y, const Sampling& x) {
  visit_band(layout, task, planes, y, x,
             [](auto* elements, auto step, int64_t count, const Real* values)
                 CONVKIT_FLATTENED { write_run(values, -Real{0}, count, elements, step); });
}

// Fills `buffer` with all copies of the source.
template <class Real>
void stage_source(const Problem& problem, const BandLayout& layout, const BandTask& task,
                  Real* buffer) {
  std::fill_n(buffer, layout.sources * layout.channel_pitch, Real{0});
  const auto sampling = [&](const BandAxis& axis, int64_t copy, int64_t first, int64_t cells) {
    return Sampling(axis.origin(copy) + first * axis.phases.cell_step, axis.phases.cell_step,
                    cells + axis.halo, problem.source_size(axis.phases.axis));
  };
  for (int64_t copy = 0; copy < layout.y.copies * layout.x.copies; ++copy) {
    read_band<Real>(
        layout, task,
        {problem.source(), problem.dtype, layout.sources, buffer + copy * layout.copy_pitch,
         layout.channel_pitch},
        sampling(layout.y, copy / layout.x.copies, task.first.rows, task.size.rows),
        sampling(layout.x, copy % layout.x.copies, task.first.columns, task.size.columns));
  }
}

}  // namespace convkit::cpu::CONVKIT_ISA
