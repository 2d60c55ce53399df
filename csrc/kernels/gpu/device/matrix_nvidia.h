// Products on NVIDIA's matrix cores: wgmma when built for sm_90a, mma.sync from sm_80 on, FMA
// before. Layouts follow the PTX ISA. Float operands are read as TF32.
#pragma once

#include "gpu/shared/operand_tile.h"

namespace convkit::gpu {

// Both instructions spread 16 rows by 8 columns over a warp in this way, four sums to a lane.
struct NvidiaSums {
  static constexpr int kLanesPerRow = 4;
  static constexpr int kColumnRun = 2;
  static constexpr int kBlockSide = 8;

  CONVKIT_DEVICE static int row(int i) {
    return lane_index() / kLanesPerRow + i / 2 % 2 * kBlockSide;
  }
  CONVKIT_DEVICE static int column(int i) {
    return i / 4 * kBlockSide + lane_index() % kLanesPerRow * 2 + i % 2;
  }
};

#define CONVKIT_SUMS_4(s, i) "+f"(s[i]), "+f"(s[i + 1]), "+f"(s[i + 2]), "+f"(s[i + 3])

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)

#define CONVKIT_SUMS_8(s, i) CONVKIT_SUMS_4(s, i), CONVKIT_SUMS_4(s, i + 4)
#define CONVKIT_SUMS_32(s, i)                                                \
  CONVKIT_SUMS_8(s, i), CONVKIT_SUMS_8(s, i + 8), CONVKIT_SUMS_8(s, i + 16), \
      CONVKIT_SUMS_8(s, i + 24)
#define CONVKIT_SUMS_64(s, i) CONVKIT_SUMS_32(s, i), CONVKIT_SUMS_32(s, i + 32)
#define CONVKIT_NAMES_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define CONVKIT_NAMES_32                                            \
  CONVKIT_NAMES_8                                                   \
  ",%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23," \
  "%24,%25,%26,%27,%28,%29,%30,%31"
#define CONVKIT_NAMES_64                                              \
  CONVKIT_NAMES_32                                                    \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47," \
  "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

// The closing arguments: add to the sums, negate neither operand, and whether to transpose them.
#define CONVKIT_WGMMA(shape, count, descriptors, types, transposes)                   \
  asm volatile("wgmma.mma_async.sync.aligned." shape types " {" CONVKIT_NAMES_##count \
               "}," descriptors ",1,1,1" transposes ";"                               \
               : CONVKIT_SUMS_##count(sums_, 0)                                       \
               : "l"(a), "l"(b), "n"(int{kLeftByDepth}), "n"(int{kRightByDepth}))
#define CONVKIT_WGMMA_OF_ELEMENT(shape, count, descriptors, transposes)        \
  if constexpr (std::is_same_v<Element, float>) {                              \
    CONVKIT_WGMMA(shape, count, descriptors, "k8.f32.tf32.tf32", "");          \
  } else if constexpr (std::is_same_v<Element, Float16>) {                     \
    CONVKIT_WGMMA(shape, count, descriptors, "k16.f32.f16.f16", transposes);   \
  } else {                                                                     \
    CONVKIT_WGMMA(shape, count, descriptors, "k16.f32.bf16.bf16", transposes); \
  }

// Has the interface of FragmentProduct. Four warps take 64 rows straight from shared memory.
template <class Element, int kColumns>
class CoreProduct {
 public:
  static constexpr int kGroupRows = 64;
  static constexpr bool kTakesDepthRows =
      sizeof(Element) == sizeof(uint16_t) && kColumns >= kGroupRows;
  static constexpr bool kTakesLeftDepthRows = kTakesDepthRows || kColumns == kGemmRows;

  // Taken from one lane, the compiler knows that all lanes share it.
  CONVKIT_DEVICE CoreProduct()
      : first_row_(from_lane(thread_index() / (kGroupRows * kGemmThreadsPerRow) * kGroupRows, 0)) {
    pin_sums();
  }

  CONVKIT_DEVICE static void publish_operands() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  template <DepthRows kDepthRows>
  CONVKIT_DEVICE void start(const OperandTile& left, const OperandTile& right) {
    constexpr bool kLeftByDepth = kDepthRows != DepthRows::kNeither;
    if constexpr (kLeftByDepth && std::is_same_v<Element, float>)
      return start_through_registers(left, right);
    constexpr bool kRightByDepth = kDepthRows == DepthRows::kBoth;
    constexpr int kDepthAdvance = kPacketSize<Element> * kPacketsPerStep;  // for each packet
    const uint64_t a = descriptor(left.from_row(first_row_));
    const uint64_t b = descriptor(right);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int packet = 0; packet < kPacketsPerStep; packet += kPacketsPerInstruction) {
      multiply<kLeftByDepth, kRightByDepth>(a + packet * (kLeftByDepth ? kDepthAdvance : 1),
                                            b + packet * (kRightByDepth ? kDepthAdvance : 1));
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  CONVKIT_DEVICE void finish() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }

  template <class Visit>
  CONVKIT_DEVICE void for_each(const Visit& visit) {
    pin_sums();
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      visit(wavefront_index() * kFragmentSide + NvidiaSums::row(i), NvidiaSums::column(i),
            sums_[i]);
    }
  }

 private:
  static constexpr int kSums = kColumns / kGemmThreadsPerRow;
  static constexpr int kPacketsPerInstruction = 2;

  // The instruction transposes no float32 operand, but takes the left one from registers too.
  CONVKIT_DEVICE void start_through_registers(const OperandTile& left, const OperandTile& right) {
    static_assert(kColumns == 128);
    constexpr int kSize = kPacketSize<float>;
    constexpr int kTerms = kPacketsPerStep * kSize;
    // A lane has one term of each packet, in two rows.
    uint32_t words[kPacketsPerStep][2];
    static_for<2 * kPacketsPerStep>([&](int i) CONVKIT_FLATTENED {
      const unsigned row =
          threadIdx.x / kWavefrontSize * kFragmentSide + NvidiaSums::row(i % 2 * 2);
      const int packet = i / 2;
      const int term =
          row_of_term<float>(threadIdx.x % kSize) + row_of_term<float>(packet % 2 * kSize);
      words[packet][i % 2] =
          (&left.at(row / kTerms * kTerms + term,
                    row % kTerms / kSize))[packet / 2 * kPacketsPerStep * kPacketsPerStep]
              .words[row % kSize];
    });
    const uint64_t b = descriptor(right);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int packet = 0; packet < kPacketsPerStep; packet += kPacketsPerInstruction) {
      asm volatile("wgmma.mma_async.sync.aligned.m64n128k8.f32.tf32.tf32 {" CONVKIT_NAMES_64
                   "},{%64,%65,%66,%67},%68,1,1,1;"
                   : CONVKIT_SUMS_64(sums_, 0)
                   : "r"(words[packet][0]), "r"(words[packet][1]), "r"(words[packet + 1][0]),
                     "r"(words[packet + 1][1]), "l"(b + packet));
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  // Keeps the compiler from moving its own reads and writes in among the running products.
  CONVKIT_DEVICE void pin_sums() {
#pragma unroll
    for (int i = 0; i < kSums; ++i) asm volatile("" : "+f"(sums_[i])::"memory");
  }

  // OperandTile is the instruction's 128-byte swizzle. Addresses and strides count packets.
  CONVKIT_DEVICE static uint64_t descriptor(const OperandTile& tile) {
    constexpr uint64_t kStrideOfGroups = uint64_t{kGroupRows * kPacketsPerStep}
                                         << 16;  // of depth rows
    constexpr uint64_t kStrideOfEightRows = uint64_t{8 * kPacketsPerStep} << 32;
    constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
    constexpr uint32_t kAddressBits = 0x3ffff;
    const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(tile.packets));
    return (address & kAddressBits) / kVectorBytes | kStrideOfGroups | kStrideOfEightRows |
           kSwizzle128;
  }

  template <bool kLeftByDepth, bool kRightByDepth>
  CONVKIT_DEVICE void multiply(uint64_t a, uint64_t b) {
    if constexpr (kColumns == 16) {
      CONVKIT_WGMMA_OF_ELEMENT("m64n16", 8, "%8,%9", ",%10,%11")
    } else if constexpr (kColumns == 64) {
      CONVKIT_WGMMA_OF_ELEMENT("m64n64", 32, "%32,%33", ",%34,%35")
    } else {
      static_assert(kColumns == 128);
      CONVKIT_WGMMA_OF_ELEMENT("m64n128", 64, "%64,%65", ",%66,%67")
    }
  }

  int first_row_;
  float sums_[kSums] = {};
};

#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

#define CONVKIT_MMA(types)                                                                     \
  asm("mma.sync.aligned.m16n8" types ".f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};" \
      : CONVKIT_SUMS_4(sums, 4 * block)                                                        \
      : "r"(a.halves[0].words[word]), "r"(a.halves[1].words[word]),                            \
        "r"(a.halves[0].words[word + 1]), "r"(a.halves[1].words[word + 1]),                    \
        "r"(b.halves[block].words[word]), "r"(b.halves[block].words[word + 1]))

template <class Element>
struct MmaFragment : NvidiaSums {
  static constexpr int kResults = 8;
  static constexpr int kParts = kPacketsPerStep / kLanesPerRow;
  static constexpr bool kIsExact = false;

  struct Operand {
    Packet halves[2];
  };

  template <class Operands>
  CONVKIT_DEVICE static Operand left(const Operands& tile, int part) {
    const int packet = lane_index() % kLanesPerRow * kParts + part;
    return {{tile.at(row(0), packet), tile.at(row(0) + kBlockSide, packet)}};
  }
  template <class Operands>
  CONVKIT_DEVICE static Operand right(const Operands& tile, int part) {
    return left(tile, part);
  }

  CONVKIT_DEVICE static void multiply(float (&sums)[kResults], const Operand& a, const Operand& b) {
#pragma unroll
    for (int word = 0; word < kPacketSize<uint32_t>; word += 2) {
#pragma unroll
      for (int block = 0; block < 2; ++block) {
        if constexpr (std::is_same_v<Element, float>) {
          CONVKIT_MMA("k8.row.col.f32.tf32.tf32");
        } else if constexpr (std::is_same_v<Element, Float16>) {
          CONVKIT_MMA("k16.row.col.f32.f16.f16");
        } else {
          CONVKIT_MMA("k16.row.col.f32.bf16.bf16");
        }
      }
    }
  }
};

template <class Element>
using CoreFragment = MmaFragment<Element>;

#else

template <class Element>
using CoreFragment = FmaFragment<Element>;

#endif

#if !defined(__CUDA_ARCH_FEAT_SM90_ALL)
template <class Element, int kColumns>
using CoreProduct = FragmentProduct<CoreFragment<Element>, kColumns>;
#endif

}  // namespace convkit::gpu
