// The main loop of every matrix product: left (rows x depth) times right (columns x depth)
// transposed. A kernel brings a loader for each operand and an epilogue.
#pragma once

#include "gpu/matrix_cores.h"

namespace convkit::gpu {

// Names a kernel's variant. The product's own type differs between the host and device passes.
template <class ElementType, int kWidth, bool kOnMatrixCores>
struct GemmKind {
  using Element = ElementType;
  static constexpr int kColumns = kWidth;
  using Product = std::conditional_t<kOnMatrixCores, CoreProduct<Element, kColumns>,
                                     FragmentProduct<FmaFragment<Element>, kColumns>>;
};

template <class Body>
void with_gemm_kind(DType dtype, const GemmShape& shape, const Body& body) {
  with_element<float>(dtype, [&](auto element) {
    const auto choose = [&](auto widths, auto on_cores) {
      with_constant(widths, shape.columns, [&](auto width) {
        body(GemmKind<decltype(element), decltype(width)::value, decltype(on_cores)::value>{});
      });
    };
    if (shape.matrix_cores) {
      choose(MatrixCoreColumns{}, std::true_type{});
    } else {
      choose(FmaColumns{}, std::false_type{});
    }
  });
}

inline LaunchShape gemm_launch(int64_t workgroups, const GemmShape& shape,
                               int result_element_bytes) {
  return {workgroups, shape.rows * kGemmThreadsPerRow,
          gemm_shared_bytes(shape, result_element_bytes)};
}

// Loads a matrix whose rows are contiguous and aligned. What lies outside it reads as zero.
class MatrixLoader {
 public:
  CONVKIT_DEVICE MatrixLoader(const void* first_row, int64_t pitch_bytes, int64_t rows,
                              int64_t packets, int tile_rows)
      : next_(static_cast<const char*>(first_row)),
        jump_(pitch_bytes * (workgroup_size() / kPacketsPerStep)),
        rows_(static_cast<int>(smaller(rows, tile_rows))),
        packets_(static_cast<int>(packets)),
        tile_rows_(tile_rows) {
    next_ += smaller(thread_index() / kPacketsPerStep, rows_ - 1) * pitch_bytes;
  }

  CONVKIT_DEVICE void load(int step, const OperandTile& tile) const {
    const int packet = thread_index() % kPacketsPerStep;
    const int depth = step * kPacketsPerStep + packet;
    const int rows = depth < packets_ ? rows_ : 0;
    const int row_step = workgroup_size() / kPacketsPerStep;
    const char* from = next_ + int64_t{depth} * kVectorBytes;
    Packet* to = &tile.at(thread_index() / kPacketsPerStep, packet);
#pragma unroll 2
    for (int row = thread_index() / kPacketsPerStep; row < tile_rows_; row += row_step) {
      copy_packet(to, row < rows ? from : next_, row < rows);
      from += jump_;
      to += row_step * kPacketsPerStep;
    }
  }

 private:
  const char* next_;
  int64_t jump_;
  int rows_;
  int packets_;
  int tile_rows_;
};

// Adds `steps` steps to `product`, and ends with a barrier after which the stages are free.
template <class Product, class Left, class Right>
CONVKIT_DEVICE void multiply_steps(Product& product, const GemmShape& shape, int steps,
                                   const Left& left, const Right& right) {
  const bool overlaps = shape.stages == kOverlappedStages;
  const int ahead = shape.stages - (overlaps ? 2 : 1);
  const auto stage = [&](int index) CONVKIT_FLATTENED {
    return OperandTile{reinterpret_cast<Packet*>(shared_memory())}.from_row(
        index * (shape.rows + shape.columns));
  };
  int filling = 0;
  int using_now = 0;
#pragma unroll 1
  for (int step = -ahead; step < steps; ++step) {
    if (step >= 0) {
      if (ahead == 1) {
        await_copies<0>();
      } else {
        await_copies<1>();
      }
      Product::publish_operands();
      __syncthreads();
      product.start(stage(using_now), stage(using_now).from_row(shape.rows));
      using_now = using_now + 1 == shape.stages ? 0 : using_now + 1;
    }
    if (step + ahead < steps) {
      right.load(step + ahead, stage(filling).from_row(shape.rows));
      left.load(step + ahead, stage(filling));
      filling = filling + 1 == shape.stages ? 0 : filling + 1;
    }
    close_copies();
    if (overlaps) {
      product.template finish<1>();
    } else {
      product.template finish<0>();
    }
  }
  product.template finish<0>();
  __syncthreads();
}

}  // namespace convkit::gpu
