// The main loop of every matrix product: left (rows x depth) times right (columns x depth)
// transposed. A kernel brings a loader for each operand and an epilogue.
#pragma once

#include "gpu/device/matrix_cores.h"

namespace convkit::gpu {

// Names a kernel's variant. The product's own type differs between the host and device passes.
template <class ElementType, int kWidth, bool kOnMatrixCores>
struct GemmKind {
  using Element = ElementType;
  static constexpr int kColumns = kWidth;
  static constexpr int kResident = gemm_workgroups(kWidth, kOnMatrixCores);
  using Product = std::conditional_t<kOnMatrixCores, CoreProduct<Element, kColumns>,
                                     FragmentProduct<FmaFragment<Element>, kColumns>>;
};

template <class Element, bool kOnMatrixCores, class Body>
void with_gemm_width(int columns, const Body& body) {
  using Widths = std::conditional_t<kOnMatrixCores, MatrixCoreColumns, FmaColumns>;
  with_constant(Widths{}, columns, [&](auto width) {
    constexpr int kColumns = decltype(width)::value;
    if constexpr (gemm_shared_bytes({kColumns, 2}, 0) <= kSharedBytesCeiling) {
      body(GemmKind<Element, kColumns, kOnMatrixCores>{});
    } else {
      throw_not_compiled(kColumns);
    }
  });
}

template <class Body>
void with_gemm_kind(DType dtype, const GemmShape& shape, const Body& body) {
  if (dtype == DType::kFloat64) throw_not_compiled(element_bytes(dtype));
  with_element<float>(dtype, [&](auto element) {
    if (shape.matrix_cores) {
      with_gemm_width<decltype(element), true>(shape.columns, body);
    } else {
      with_gemm_width<decltype(element), false>(shape.columns, body);
    }
  });
}

inline LaunchShape gemm_launch(int64_t workgroups, const GemmShape& shape, int result_element_bytes,
                               Start start = Start::kInTurn) {
  return {workgroups, kGemmThreads, gemm_shared_bytes(shape, result_element_bytes), start};
}

// Where neighbouring threads take the packets of one row, a thread's rows lie this far apart.
constexpr int kRowStep = kGemmThreads / kPacketsPerStep;

// Loads kRows rows of a matrix whose rows are contiguous and aligned, step after step. What lies
// outside the matrix reads as zero.
template <int kRows>
class MatrixLoader {
 public:
  CONVKIT_DEVICE MatrixLoader(const void* first_row, int64_t pitch_bytes, int64_t rows, int packets)
      : next_(static_cast<const char*>(first_row) + row() * pitch_bytes + packet() * kVectorBytes),
        jump_(pitch_bytes * kRowStep),
        rows_left_(static_cast<int>(smaller(rows, kRows)) - row()),
        packets_left_(packets - packet()) {}

  CONVKIT_DEVICE void load(int /*step*/, const OperandTile& tile) {
    if (kRows < kRowStep && row() >= kRows) return;
    const int rows = packets_left_ > 0 ? rows_left_ : 0;
    Packet* const to = &tile.at(row(), packet());
    const char* from = next_;
    static_for<ceil_div(kRows, kRowStep)>([&](int i) CONVKIT_FLATTENED {
      copy_packet(to + i * kGemmThreads, from, i * kRowStep < rows);
      from += jump_;
    });
    next_ += kStepBytes;
    packets_left_ -= kPacketsPerStep;
  }

 private:
  CONVKIT_DEVICE static int row() { return thread_index() / kPacketsPerStep; }
  CONVKIT_DEVICE static int packet() { return thread_index() % kPacketsPerStep; }

  const char* next_;
  int64_t jump_;
  int rows_left_;
  int packets_left_;
};

// Adds `steps` steps to `product`, with two or three stages, and ends with a barrier after which
// the stages are free. load(step, left tile, right tile) starts to fill a stage. kDepthRows holds
// only `by_depth`.
template <int kColumns, DepthRows kDepthRows = DepthRows::kNeither, class Product, class Load>
CONVKIT_DEVICE void multiply_steps(Product& product, int stages, int steps, Load load,
                                   bool by_depth = true) {
  constexpr int kStagePackets = (kGemmRows + kColumns) * kPacketsPerStep;
  Packet* const first = reinterpret_cast<Packet*>(shared_memory());
  // The stage before the one in use is the one to fill.
  int filling = 0;
#pragma unroll 1
  for (int step = 1 - stages; step < steps; ++step) {
    const int in_use = filling + 1 == stages ? 0 : filling + 1;
    if (step >= 0) {
      if (stages == 2) {
        await_copies<0>();
      } else {
        await_copies<1>();
      }
      Product::publish_operands();
      __syncthreads();
      const OperandTile tile{first + in_use * kStagePackets};
      if (kDepthRows != DepthRows::kNeither && by_depth) {
        product.template start<kDepthRows>(tile, tile.from_row(kGemmRows));
      } else {
        product.template start<DepthRows::kNeither>(tile, tile.from_row(kGemmRows));
      }
    }
    if (step + stages - 1 < steps) {
      const OperandTile tile{first + filling * kStagePackets};
      load(step + stages - 1, tile, tile.from_row(kGemmRows));
    }
    filling = in_use;
    close_copies();
    product.finish();
  }
  __syncthreads();
}

// The usual `load`: the right operand first, as its copies do not hold up the left one's.
template <class Left, class Right>
struct EachInTurn {
  Left left;
  Right right;

  CONVKIT_DEVICE void operator()(int step, const OperandTile& left_tile,
                                 const OperandTile& right_tile) {
    right.load(step, right_tile);
    left.load(step, left_tile);
  }
};

template <class Left, class Right>
CONVKIT_DEVICE EachInTurn<Left, Right> each_in_turn(const Left& left, const Right& right) {
  return {left, right};
}

}  // namespace convkit::gpu
