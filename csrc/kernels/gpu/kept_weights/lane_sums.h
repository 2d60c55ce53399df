// The sums of a product as each lane holds them: the same few columns of a few rows.
#pragma once

#include "gpu/device/matrix_cores.h"
#include "gpu/kept_weights/layout.h"

namespace convkit::gpu {

// The planner takes no other to these kernels.
template <class Element>
constexpr bool kHasMatrixCores = !std::is_same_v<CoreFragment<Element>, FmaFragment<Element>>;

template <class Element>
struct LaneSums {
  using Fragment = CoreFragment<Element>;
  static constexpr int kLanes = Fragment::kLanesPerRow;
  static constexpr int kColumns = kPanelFeatures / kLanes;
  static constexpr int kRows = kGemmRows * kLanes / kGemmThreads;

  float values[kRows][kColumns];
  int rows[kRows];

  // Of a lane's `own`-th sum in a row.
  CONVKIT_DEVICE static int column_of(int lane, int own) {
    return (own / kSide * kLanes + lane) * kSide + own % kSide;
  }

  CONVKIT_DEVICE explicit LaneSums(CoreProduct<Element, kPanelFeatures>& product) {
    constexpr int kFragmentColumns = kFragmentSide / kLanes;
    constexpr int kFragmentRows = Fragment::kResults / kFragmentColumns;
    constexpr int kDown = kRows / kFragmentRows;
    int index = 0;
    product.for_each([&](int row, int /*column*/, float sum) CONVKIT_FLATTENED {
      const int fragment = index / Fragment::kResults;
      const int within = index++ % Fragment::kResults;
      const int own_row = fragment % kDown * kFragmentRows + within / kSide % kFragmentRows;
      const int own_column = fragment / kDown * kFragmentColumns +
                             within / (kSide * kFragmentRows) * kSide + within % kSide;
      values[own_row][own_column] = sum;
      if (own_column == 0) rows[own_row] = row;
    });
  }

 private:
  static constexpr int kSide = Fragment::kColumnRun;
};

}  // namespace convkit::gpu
