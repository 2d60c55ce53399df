#include "wavefront.h"

#include "elements.h"
#include "matrix_instructions.h"
#include "workgroup.h"

namespace convkit::emulator {
namespace {

template <class Operands>
Operands& of_lane(void* const* operands, int lane) {
  return *static_cast<Operands*>(operands[lane]);
}

void only_meet(void* const* /*operands*/, int /*lanes*/) {}

void vote(void* const* operands, int lanes) {
  uint64_t bits = 0;
  for (int lane = 0; lane < lanes; ++lane) bits |= of_lane<uint64_t>(operands, lane) << lane;
  for (int lane = 0; lane < lanes; ++lane) of_lane<uint64_t>(operands, lane) = bits;
}

struct Exchange {
  uint64_t offered;
  int source_lane;
  uint64_t received;
};

void exchange(void* const* operands, int lanes) {
  for (int lane = 0; lane < lanes; ++lane) {
    Exchange& own = of_lane<Exchange>(operands, lane);
    if (own.source_lane < 0 || own.source_lane >= lanes) {
      fault("a shuffle reads lane %d of %d", own.source_lane, lanes);
    }
    own.received = of_lane<Exchange>(operands, own.source_lane).offered;
  }
}

template <class Model>
void run_model(void* const* operands, int lanes) {
  if (lanes != Model::kLanes)
    fault("a matrix instruction for %d lanes ran on %d", Model::kLanes, lanes);
  float a[Model::kLanes][Model::kOperands];
  float b[Model::kLanes][Model::kOperands];
  float sums[Model::kLanes][Model::kResults];
  const auto& first = of_lane<MatrixOperands>(operands, 0);
  const DType dtype = first.type == MatrixType::kFloat32   ? DType::kFloat32
                      : first.type == MatrixType::kFloat16 ? DType::kFloat16
                                                           : DType::kBFloat16;
  const bool flushes = first.flushes_subnormals && dtype != DType::kFloat32;
  const float least_kept = flushes ? std::ldexp(1.0F, 1 - largest_exponent(dtype)) : 0;
  const auto operand = [&](const void* registers, int i) {
    const auto value = static_cast<float>(load_element(dtype, registers, i));
    return std::fabs(value) < least_kept ? 0 : value;
  };
  for (int lane = 0; lane < lanes; ++lane) {
    const auto& own = of_lane<MatrixOperands>(operands, lane);
    if (own.type != first.type) fault("the lanes of a matrix instruction differ in their types");
    for (int i = 0; i < Model::kOperands; ++i) {
      a[lane][i] = operand(own.a, i);
      b[lane][i] = operand(own.b, i);
    }
    __builtin_memcpy(sums[lane], own.sums, sizeof(sums[lane]));
  }
  Model::execute(a, b, sums);
  for (int lane = 0; lane < lanes; ++lane) {
    __builtin_memcpy(of_lane<MatrixOperands>(operands, lane).sums, sums[lane], sizeof(sums[lane]));
  }
}

}  // namespace

void wavefront_barrier() { execute_together(only_meet, nullptr); }

uint64_t ballot(bool condition) {
  uint64_t bits = condition ? 1 : 0;
  execute_together(vote, &bits);
  return bits;
}

uint64_t shuffle(uint64_t bits, int source_lane) {
  Exchange own{bits, source_lane, 0};
  execute_together(exchange, &own);
  return own.received;
}

void multiply_matrices(MatrixShape shape, MatrixOperands operands) {
  switch (shape) {
    case MatrixShape::kMfma16x16x4:
      return execute_together(run_model<Mfma16x16x4>, &operands);
    case MatrixShape::kMfma16x16x16:
      return execute_together(run_model<Mfma16x16x16>, &operands);
    case MatrixShape::kWmmaRdna3:
      return execute_together(run_model<WmmaRdna3>, &operands);
    case MatrixShape::kWmmaRdna4:
      return execute_together(run_model<WmmaRdna4>, &operands);
  }
}

}  // namespace convkit::emulator
