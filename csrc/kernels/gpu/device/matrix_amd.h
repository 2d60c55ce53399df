// Fragments on AMD's matrix cores: MFMA on CDNA, WMMA on RDNA 3 and 4. Lane layouts follow AMD's
// Matrix Instruction Calculator and the RDNA 4 instruction set guide. Targets are listed one by
// one, as the instructions differ within a generation; all others multiply with FMA. runtime.h
// lists them again, for the planner.
#pragma once

#include "gpu/shared/operand_tile.h"

#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define CONVKIT_MFMA
#elif defined(__gfx1100__) || defined(__gfx1101__) || defined(__gfx1102__) || \
    defined(__gfx1103__) || defined(__gfx1150__) || defined(__gfx1151__) ||   \
    defined(__gfx1152__) || defined(__gfx1153__)
#define CONVKIT_WMMA_RDNA3
#elif defined(__gfx1200__) || defined(__gfx1201__)
#define CONVKIT_WMMA_RDNA4
#endif

namespace convkit::gpu {

template <class T, int kCount>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * kCount)));
};
template <class T, int kCount>
using Registers = typename VectorOf<T, kCount>::Type;

// On all three, a lane feeds row (or column) lane % 16 and receives results of that column.
template <int kSums, int kPackets, int kLaneGroups>
struct AmdFragment {
  static constexpr int kResults = kSums;
  static constexpr int kParts = kPacketsPerStep / (kPackets * kLaneGroups);
  static constexpr bool kIsExact = false;
  static constexpr int kLanesPerRow = kFragmentSide;
  static constexpr int kColumnRun = 1;
  using Sums = Registers<float, kSums>;

  struct Operand {
    Packet packets[kPackets];
  };

  CONVKIT_DEVICE static int lane_group() { return lane_index() / kFragmentSide; }
  CONVKIT_DEVICE static int column(int /*i*/) { return lane_index() % kFragmentSide; }

  // Each of kLaneGroups groups of 16 lanes takes its own packets; further groups repeat them.
  template <class Operands>
  CONVKIT_DEVICE static Operand left(const Operands& tile, int part) {
    Operand operand;
    static_for<kPackets>([&](int i) CONVKIT_FLATTENED {
      operand.packets[i] =
          tile.at(column(0), (part * kLaneGroups + lane_group() % kLaneGroups) * kPackets + i);
    });
    return operand;
  }
  template <class Operands>
  CONVKIT_DEVICE static Operand right(const Operands& tile, int part) {
    return left(tile, part);
  }

  template <class Instruction>
  CONVKIT_DEVICE static void update(float (&sums)[kSums], const Instruction& instruction) {
    const Sums result = instruction(same_bits<Sums>(sums));
    static_for<kSums>([&](int i) CONVKIT_FLATTENED { sums[i] = result[i]; });
  }
};

#if defined(CONVKIT_MFMA)

// gfx90a's float16 instruction takes subnormal operands for zero, and gradients are often that
// small. Its float32 instruction keeps them, at a quarter of the rate.
#if defined(__gfx90a__)
constexpr bool kWidensFloat16 = true;
#else
constexpr bool kWidensFloat16 = false;
#endif

template <class Element>
struct MfmaFragment : AmdFragment<4, 1, 4> {
  static constexpr bool kIsExact = std::is_same_v<Element, float>;

  CONVKIT_DEVICE static int row(int i) { return kResults * lane_group() + i; }

  CONVKIT_DEVICE static void multiply(float (&sums)[kResults], const Operand& a, const Operand& b) {
    multiply_terms(sums, a, b);
  }

  // Each lane gives a multiple of four terms.
  template <class Terms>
  CONVKIT_DEVICE static void multiply_terms(float (&sums)[kResults], const Terms& a,
                                            const Terms& b) {
    constexpr bool kInFloat32 = kIsExact || (kWidensFloat16 && std::is_same_v<Element, Float16>);
    using Piece =
        std::conditional_t<kInFloat32, Element,
                           std::conditional_t<std::is_same_v<Element, Float16>,
                                              Registers<_Float16, 4>, Registers<short, 4>>>;
    constexpr int kPieces = sizeof(Terms) / sizeof(Piece);
    const auto x = same_bits<Values<Piece, kPieces>>(a);
    const auto y = same_bits<Values<Piece, kPieces>>(b);
    static_for<kPieces>([&](int i) CONVKIT_FLATTENED {
      update(sums, [&](Sums c) CONVKIT_FLATTENED {
        if constexpr (kInFloat32) {
          return __builtin_amdgcn_mfma_f32_16x16x4f32(widen(x.at[i]), widen(y.at[i]), c, 0, 0, 0);
        } else if constexpr (std::is_same_v<Element, Float16>) {
          return __builtin_amdgcn_mfma_f32_16x16x16f16(x.at[i], y.at[i], c, 0, 0, 0);
        } else {
          return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(x.at[i], y.at[i], c, 0, 0, 0);
        }
      });
    });
  }
};

template <class Element>
using CoreFragment = MfmaFragment<Element>;

#elif defined(CONVKIT_WMMA_RDNA3) || defined(CONVKIT_WMMA_RDNA4)

#if defined(CONVKIT_WMMA_RDNA3)
// Both halves of the wavefront hold the same 16 terms, and the results' rows alternate.
struct WmmaLayout : AmdFragment<8, 2, 1> {
  CONVKIT_DEVICE static int row(int i) { return 2 * i + lane_group(); }
};
#define CONVKIT_WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32
#else
struct WmmaLayout : AmdFragment<8, 1, 2> {
  CONVKIT_DEVICE static int row(int i) { return kResults * lane_group() + i; }
};
#define CONVKIT_WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32_gfx12
#endif

template <class Element>
struct WmmaFragment : WmmaLayout {
  CONVKIT_DEVICE static void multiply(float (&sums)[kResults], const Operand& a, const Operand& b) {
    constexpr int kTerms = sizeof(Operand) / sizeof(Element);
    update(sums, [&](Sums c) CONVKIT_FLATTENED {
      if constexpr (std::is_same_v<Element, Float16>) {
        using Terms = Registers<_Float16, kTerms>;
        return CONVKIT_WMMA(f16)(same_bits<Terms>(a), same_bits<Terms>(b), c);
      } else {
        using Terms = Registers<short, kTerms>;
        return CONVKIT_WMMA(bf16)(same_bits<Terms>(a), same_bits<Terms>(b), c);
      }
    });
  }
};

template <class Element>
using CoreFragment =
    std::conditional_t<std::is_same_v<Element, float>, FmaFragment<float>, WmmaFragment<Element>>;

#else

template <class Element>
using CoreFragment = FmaFragment<Element>;

#endif

template <class Element, int kColumns>
using CoreProduct = FragmentProduct<CoreFragment<Element>, kColumns>;

}  // namespace convkit::gpu
