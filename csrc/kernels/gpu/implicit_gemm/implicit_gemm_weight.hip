// A weight gradient as a matrix product whose depth is the pixels: the input's (channels, taps)
// by the output gradient's channels. The depth is split among workgroups.
#include "gpu/implicit_gemm/algorithm.h"
#include "gpu/implicit_gemm/patch_loader.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {
namespace {

struct Operand {
  Side features;
  Side pixels;
  Gather gather;
};

struct WeightJob {
  Operand input;
  Operand output;
  GemmShape shape;
  int groups;
  int steps;
  int steps_per_split;
  float* partial;  // [split][group][output channel][input feature]
};

template <class Kind>
CONVKIT_KERNEL(kGemmThreads, Kind::kResident)
implicit_gemm_weight(CONVKIT_PARAMETERS(WeightJob) job, int64_t first_workgroup) {
  using Element = typename Kind::Element;
  using Product = typename Kind::Product;
  using Modes =
      Accesses<Access::kPackets, Access::kRowPackets, Access::kAlongRows, Access::kAlongDepth>;
  constexpr int kColumns = Kind::kColumns;
  const int features = job.input.features.size();
  const int channels = job.output.features.size();
  auto split = static_cast<int>(workgroup_index(first_workgroup));
  const int first_column = take_digit(split, ceil_div(channels, kColumns)) * kColumns;
  const int first_row = take_digit(split, ceil_div(features, kGemmRows)) * kGemmRows;
  const int group = take_digit(split, job.groups);
  const int first_step = split * job.steps_per_split;
  const int first_sample = job.input.pixels.digits(first_step * kPacketsPerStep).plane;

  Place* const tables =
      reinterpret_cast<Place*>(shared_memory() + gemm_tile_bytes(job.shape, sizeof(float)));
  if (thread_index() < kGemmRows + kColumns) {
    const bool is_row = thread_index() < kGemmRows;
    const Operand& operand = is_row ? job.input : job.output;
    const int index = thread_index() + (is_row ? first_row : first_column - kGemmRows);
    tables[thread_index()] =
        operand.features.place(operand.gather.image, operand.features.digits(index));
  }

  bool deals_rows = job.input.gather.access == Access::kRowPackets;
  bool deals_columns = job.output.gather.access == Access::kRowPackets;
  Product product;
  const auto multiply = [&](auto depth_rows) CONVKIT_FLATTENED {
    constexpr bool kDepthRows = decltype(depth_rows)::value;
    const auto loader = [&](auto rows, const Operand& operand, int index) CONVKIT_FLATTENED {
      using Loader = PatchLoader<Element, decltype(rows)::value, Modes, kDepthRows>;
      const Loader made{
          operand.gather,
          operand.pixels,
          static_cast<const typename Loader::Bits*>(operand.gather.image.data) +
              first_sample * operand.pixels.plane_stride +
              int64_t{group} * operand.features.planes * operand.features.plane_stride,
          tables + index * kGemmRows,
          tables + kGemmRows + kColumns + index * 2 * kWindowPackets,
          first_step * kPacketsPerStep,
          first_sample,
          index * kWindowPackets};
      made.fill_window(0);
      return made;
    };
    const auto left = loader(Constant<kGemmRows>{}, job.input, 0);
    const auto right = loader(Constant<kColumns>{}, job.output, 1);
    __syncthreads();
    multiply_steps<kColumns, kDepthRows ? DepthRows::kBoth : DepthRows::kNeither>(
        product, job.shape.stages, smaller(job.steps_per_split, job.steps - first_step),
        [&](int step, const OperandTile& left_tile, const OperandTile& right_tile)
            CONVKIT_FLATTENED {
              // Loading both at once hides more latency, but 16-bit packets would spill.
              if (std::is_same_v<Element, float> && deals_rows && deals_columns) {
                left.transpose_with(right, step, left_tile, right_tile);
              } else {
                each_in_turn(left, right)(step, left_tile, right_tile);
              }
            });
  };
  if (Product::kTakesDepthRows && deals_rows && deals_columns) {
    deals_rows = deals_columns = false;
    if constexpr (Product::kTakesDepthRows) multiply(std::true_type{});
  } else {
    multiply(std::false_type{});
  }

  // Through shared memory, so that lanes store neighbouring features.
  constexpr int kPitch = kColumns + 1;
  float* const sums = reinterpret_cast<float*>(shared_memory());
  product.for_each([&](int row, int column, float sum)
                       CONVKIT_FLATTENED { sums[row * kPitch + column] = sum; });
  __syncthreads();
  const int row = thread_index() % kGemmRows;
  if (row >= features - first_row) return;
  const float* const line =
      sums + (deals_rows ? dealt_position<Element, kGemmRows>(row) : row) * kPitch;
  float* const top = job.partial +
                     ((int64_t{split} * job.groups + group) * channels + first_column) * features +
                     first_row + row;
#pragma unroll 8
  for (int column = thread_index() / kGemmRows; column < smaller(channels - first_column, kColumns);
       column += kGemmThreadsPerRow) {
    top[column * features] =
        line[deals_columns ? dealt_position<Element, kColumns>(column) : column];
  }
}

// `y` and `x` lead from the output's pixels into `tensor`.
Operand operand_of(const Problem& problem, const Strided& tensor, int64_t channels, const Axis& y,
                   const Axis& x) {
  const auto taps = [](const Axis& axis) {
    return Digit{static_cast<int>(axis.kernel), static_cast<int>(axis.dilation),
                 -static_cast<int>(axis.padding)};
  };
  const auto cells = [](const Axis& axis) {
    return Digit{static_cast<int>(axis.output), static_cast<int>(axis.stride), 0};
  };
  Side features{static_cast<int>(channels), tensor.channel, taps(y), taps(x),
                tensor.channels_last()};
  Side pixels{static_cast<int>(problem.geometry.batch),
              tensor.outer,
              cells(y),
              cells(x),
              false,
              1,
              packet_size(problem.dtype)};
  features.prepare();
  pixels.prepare();
  // Under a large stride, the taps of one pixel share more cache lines than the pixels of one tap.
  constexpr int kLargeStride = 4;
  const bool along_rows =
      tensor.channels_last() || (x.stride >= kLargeStride && x.kernel >= 2 * kLargeStride);
  Access access = along_rows ? Access::kAlongRows : Access::kAlongDepth;
  const bool is_pointwise = x.kernel == 1 && x.stride == 1 && x.padding == 0 && x.input == x.output;
  if (is_pointwise && has_column_packets(tensor, x.input, problem.dtype)) {
    access = Access::kPackets;
  } else if (tensor.channels_last() && has_channel_packets(tensor, channels, problem.dtype)) {
    access = Access::kRowPackets;
  }
  return {features, pixels, Gather::of(image_of(tensor, y.input, x.input), pixels, access)};
}

}  // namespace

void ImplicitGemmWeight::run(const Problem& problem, const Config& config, char* workspace,
                             const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  const WeightProduct product(problem);
  const auto itself = [](const Axis& axis) { return Axis{axis.output, 1, axis.output, 1, 0, 1}; };
  const WeightJob job{
      operand_of(problem, problem.input, geometry.inputs, geometry.y, geometry.x),
      operand_of(problem, problem.output, geometry.outputs, itself(geometry.y), itself(geometry.x)),
      config.gemm,
      static_cast<int>(geometry.groups),
      static_cast<int>(product.steps),
      static_cast<int>(ceil_div(product.steps, config.splits)),
      reinterpret_cast<float*>(workspace)};
  const int64_t workgroups = config.splits * geometry.groups * ceil_div(product.rows, kGemmRows) *
                             ceil_div(geometry.outputs, config.gemm.columns);
  with_gemm_kind(problem.dtype, config.gemm, [&](auto kind) {
    launch(implicit_gemm_weight<decltype(kind)>,
           gemm_launch(workgroups, config.gemm, sizeof(float)), queue, job);
  });

  PartialSums partial = PartialSums::of_all_taps(workspace, geometry, config.splits);
  if (job.input.features.planes_first) {
    partial.sums = {workspace, product.rows, 1, geometry.x.kernel * geometry.inputs,
                    geometry.inputs};
  }
  add_partial_sums(problem, partial, queue);
}

}  // namespace convkit::gpu
