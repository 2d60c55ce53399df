// The piece of an image column that a thread of the direct kernels holds.
#pragma once

#include "gpu/device/platform.h"
#include "gpu/direct/layout.h"

namespace convkit::gpu {

// Tap k of cell i reads value i * kStep + k.
template <class ElementType, int kCellStep, int kTapCount,
          class IndexType = std::conditional_t<kTapCount == 1, int64_t, int>>
struct ColumnPiece {
  using Element = ElementType;
  using Real = Arithmetic<Element>;
  static constexpr int kStep = kCellStep;
  static constexpr int kTaps = kTapCount;
  static constexpr int kValues = (kDirectRows - 1) * kStep + kTaps;
  static constexpr bool kIsGeneral = kTaps == 1;
  // Workgroups: longer pieces and 64-bit indices take more registers.
  static constexpr int kResident = kIsGeneral ? 2 : kStep > 1 ? 3 : 4;
  using Index = IndexType;

  // A bit for each value that lies in the image.
  struct Rows {
    using Bits = std::conditional_t<(kValues < 32), uint32_t, uint64_t>;
    Bits bits;

    // The first `count` values.
    CONVKIT_DEVICE explicit Rows(Index count)
        : bits((Bits{1} << static_cast<int>(smaller(count, kValues))) - 1) {}

    // The first value is row `top`. In the general shape, values lie `cell_step` rows apart.
    CONVKIT_DEVICE Rows(Index top, Index cell_step, Index height) {
      const auto above = [&](Index row) CONVKIT_FLATTENED {
        return Rows(multiples_below<Index>(row - top, kIsGeneral ? cell_step : 1)).bits;
      };
      bits = above(height) & ~above(0);
    }
  };

  Real values[kValues];

  // Rows outside the image read as zero.
  CONVKIT_DEVICE ColumnPiece(const Element* top, Index pitch, const Rows& rows) {
    using Bits = std::conditional_t<sizeof(Element) == sizeof(uint16_t), uint16_t, Element>;
    std::conditional_t<sizeof(Element) == sizeof(uint16_t), uint32_t, Element> loaded[kValues] = {};
    static_for<kValues>([&](int i) CONVKIT_FLATTENED {
      const Bits* const address = reinterpret_cast<const Bits*>(top) + i * pitch;
      if ((rows.bits >> i & 1U) != 0) loaded[i] = load_global(address);
    });
    static_for<kValues>([&](int i) CONVKIT_FLATTENED {
      values[i] = widen(same_bits<Element>(static_cast<Bits>(loaded[i])));
    });
  }
};

template <class Element, class Body>
void with_column_piece_of(int shape, const Body& body) {
  with_constant(ColumnShapeIndices{}, shape, [&](auto index) {
    constexpr ColumnShape kShape = kColumnShapes[decltype(index)::value];
    if constexpr (kShape.taps == 1 || !std::is_same_v<Element, double>) {
      body(static_cast<ColumnPiece<Element, kShape.step, kShape.taps>*>(nullptr));
    } else {
      throw_not_compiled(kShape.taps);
    }
  });
}

// Calls body with a null pointer to the problem's kind of piece.
template <class Body>
void with_column_piece(const Problem& problem, const Body& body) {
  with_any_element(problem.dtype, [&](auto element) {
    with_column_piece_of<decltype(element)>(column_shape(problem), body);
  });
}

}  // namespace convkit::gpu
