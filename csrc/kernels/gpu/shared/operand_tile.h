// One step of a matrix operand in shared memory, and the plain way to multiply two.
#pragma once

#include "core/running_sum.h"
#include "gpu/device/platform.h"
#include "gpu/shared/gemm_shape.h"

namespace convkit::gpu {

template <class Element>
constexpr int kPacketSize = kVectorBytes / sizeof(Element);

template <class Element>
using Elements = Values<Element, kPacketSize<Element>>;

// Rows of kPacketsPerStep packets. Each row rotates its packets differently, so that eight rows
// of one packet lie in different banks.
struct OperandTile {
  Packet* packets;

  CONVKIT_DEVICE static int index_of(int row, int packet) {
    return row * kPacketsPerStep + (packet ^ (row % kPacketsPerStep));
  }
  CONVKIT_DEVICE Packet& at(int row, int packet) const { return packets[index_of(row, packet)]; }
  CONVKIT_DEVICE OperandTile from_row(int row) const { return {packets + row * kPacketsPerStep}; }
};

// The operands whose tiles have the depth as their rows: for each 64 rows (or columns) of the
// product, one row for each of a step's 64 terms. In float32, 32 of each.
enum class DepthRows { kNeither, kLeft, kBoth };

// Among those. The four float32 terms that are read at once take every other row, and so all banks.
template <class Element>
CONVKIT_DEVICE constexpr int row_of_term(int term) {
  constexpr int kAtOnce = kPacketsPerStep / 2;
  if constexpr (sizeof(Element) == sizeof(uint16_t)) return term;
  return term / kPacketsPerStep * kPacketsPerStep + term % kAtOnce * 2 + term / kAtOnce % 2;
}

// A fragment is a wavefront's share of a 16 x 16 result:
//
//   kResults                    sums in each lane
//   kIsExact                    whether it multiplies whole float32 values
//   kParts                      calls of multiply() that make up one step
//   left(tile, part), right()   this lane's operands from tile.at() of the first 16 rows
//   multiply(sums, left, right)
//   row(i), column(i)           where this lane's i-th sum lies
//   kLanesPerRow, kColumnRun    on matrix cores, so many lanes take turns with so many columns. A
//                               lane's sums go along such a run, down its rows, then to the next
//
// A sum does not care about the order of its terms. So each lane loads whole packets, whatever
// depth the instruction assigns to its registers: left and right agree, and that is enough.
constexpr int kFragmentSide = 16;

template <class Element>
struct FmaFragment {
  static constexpr int kColumns = 4;
  static constexpr int kColumnLanes = kFragmentSide / kColumns;
  static constexpr int kRowLanes = kWavefrontSize / kColumnLanes;
  static constexpr int kRows = kFragmentSide / kRowLanes;
  static constexpr int kResults = kRows * kColumns;
  static constexpr int kParts = kPacketsPerStep;
  static constexpr bool kIsExact = std::is_same_v<Element, float>;

  template <int kCount>
  struct Operand {
    Elements<Element> lines[kCount];
  };

  CONVKIT_DEVICE static int row(int i) {
    return lane_index() / kColumnLanes + i / kColumns * kRowLanes;
  }
  CONVKIT_DEVICE static int column(int i) {
    return lane_index() % kColumnLanes + i % kColumns * kColumnLanes;
  }

  template <class Operands>
  CONVKIT_DEVICE static Operand<kRows> left(const Operands& tile, int part) {
    Operand<kRows> operand;
    static_for<kRows>([&](int i) CONVKIT_FLATTENED {
      operand.lines[i] = same_bits<Elements<Element>>(Packet(tile.at(row(i * kColumns), part)));
    });
    return operand;
  }

  template <class Operands>
  CONVKIT_DEVICE static Operand<kColumns> right(const Operands& tile, int part) {
    Operand<kColumns> operand;
    static_for<kColumns>([&](int i) CONVKIT_FLATTENED {
      operand.lines[i] = same_bits<Elements<Element>>(Packet(tile.at(column(i), part)));
    });
    return operand;
  }

  CONVKIT_DEVICE static void multiply(float (&sums)[kResults], const Operand<kRows>& a,
                                      const Operand<kColumns>& b) {
#pragma unroll
    for (int i = 0; i < kResults; ++i) {
#pragma unroll
      for (int k = 0; k < kPacketSize<Element>; ++k) {
        sums[i] += widen(a.lines[i / kColumns].at[k]) * widen(b.lines[i % kColumns].at[k]);
      }
    }
  }
};

// A workgroup's product, kColumns wide, made of fragments. Each wavefront has its own rows.
template <class Fragment, int kColumns>
class FragmentProduct {
 public:
  // Whether start() takes all DepthRows, and whether it takes kLeft.
  static constexpr bool kTakesDepthRows = false;
  static constexpr bool kTakesLeftDepthRows = false;

  // Called by the threads that filled a stage, before the barrier.
  CONVKIT_DEVICE static void publish_operands() {}

  // Adds one step. The operands may be in use until finish().
  template <DepthRows kDepthRows>
  CONVKIT_DEVICE void start(const OperandTile& left, const OperandTile& right) {
#pragma unroll 1
    for (int part = 0; part < Fragment::kParts; ++part) {
      static_for<kDown * kAcross>([&](int i) CONVKIT_FLATTENED {
        Fragment::multiply(sums_[i], Fragment::left(left.from_row(first_row(i)), part),
                           Fragment::right(right.from_row(first_column(i)), part));
      });
    }
  }

  CONVKIT_DEVICE void finish() {
    if constexpr (Fragment::kIsExact) {
      static_for<kSums>([&](int i) CONVKIT_FLATTENED {
        fold(totals_[i], sums_[i / Fragment::kResults][i % Fragment::kResults]);
      });
    }
  }

  // Calls visit(row, column, sum) for this thread's sums.
  template <class Visit>
  CONVKIT_DEVICE void for_each(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i) {
#pragma unroll
      for (int j = 0; j < Fragment::kResults; ++j) {
        visit(first_row(i) + Fragment::row(j), first_column(i) + Fragment::column(j),
              Fragment::kIsExact ? totals_[i * Fragment::kResults + j] : sums_[i][j]);
      }
    }
  }

 private:
  static constexpr int kDown = kWavefrontSize / kGemmThreadsPerRow / kFragmentSide;
  static constexpr int kAcross = kColumns / kFragmentSide;
  static constexpr int kSums = kDown * kAcross * Fragment::kResults;

  CONVKIT_DEVICE static int first_row(int i) {
    return (wavefront_index() * kDown + i % kDown) * kFragmentSide;
  }
  CONVKIT_DEVICE static int first_column(int i) { return i / kDown * kFragmentSide; }

  float sums_[kDown * kAcross][Fragment::kResults] = {};
  float totals_[kSums] = {};  // of exact products only
};

}  // namespace convkit::gpu
