// A weight gradient as a matrix product whose depth is the pixels: the input's (channels, taps)
// by the output gradient's channels. The depth is split among workgroups.
#include "gpu/algorithms.h"
#include "gpu/patch_matrix.h"

namespace convkit::gpu {
namespace {

struct Operand {
  Image image;
  Side features;
  Side pixels;
  Access access;
  int64_t group_stride;
};

struct WeightJob {
  Operand input;
  Operand output;
  GemmShape shape;
  int64_t groups;
  int steps;
  int steps_per_split;
  float* partial;  // [split][group][output channel][input feature]
};

template <class Kind>
CONVKIT_KERNEL(kMostGemmThreads, 1)
implicit_gemm_weight(CONVKIT_PARAMETERS(WeightJob) job, int64_t first_workgroup) {
  constexpr int kColumns = Kind::kColumns;
  const int features = job.input.features.size();
  const int channels = job.output.features.size();
  const int rows = job.shape.rows;
  int64_t split = workgroup_index(first_workgroup);
  const auto first_column =
      static_cast<int>(take_digit(split, ceil_div(channels, kColumns))) * kColumns;
  const auto first_row = static_cast<int>(take_digit(split, ceil_div(features, rows))) * rows;
  const int64_t group = take_digit(split, job.groups);
  const int first_step = static_cast<int>(split) * job.steps_per_split;

  Place* const row_places =
      reinterpret_cast<Place*>(shared_memory() + gemm_tile_bytes(job.shape, 0));
  Place* const column_places = row_places + rows;
  job.input.features.tabulate(job.input.image, first_row, rows, row_places);
  job.output.features.tabulate(job.output.image, first_column, kColumns, column_places);
  __syncthreads();

  const auto loader = [&](const Operand& operand, const Place* places, int count, int thread)
                          CONVKIT_FLATTENED {
                            return PatchLoader<typename Kind::Element>{operand.image,
                                                                       operand.pixels,
                                                                       places,
                                                                       count,
                                                                       operand.access,
                                                                       first_step,
                                                                       group * operand.group_stride,
                                                                       thread};
                          };
  typename Kind::Product product;
  multiply_steps(
      product, job.shape, smaller(job.steps_per_split, job.steps - first_step),
      loader(job.input, row_places, rows, thread_index()),
      loader(job.output, column_places, kColumns, thread_index() ^ workgroup_size() / 2));

  float* const corner =
      job.partial + ((split * job.groups + group) * channels + first_column) * features + first_row;
  product.for_each([&](int row, int column, float sum) CONVKIT_FLATTENED {
    if (row < features - first_row && column < channels - first_column)
      corner[int64_t{column} * features + row] = sum;
  });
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
  Operand operand{
      image_of(tensor, y.input, x.input),
      {static_cast<int>(channels), tensor.channel, taps(y), taps(x), tensor.channels_last()},
      {static_cast<int>(problem.geometry.batch), tensor.outer, cells(y), cells(x), false, 1,
       kVectorBytes / element_bytes(problem.dtype)},
      tensor.channels_last() ? Access::kAlongRows : Access::kAlongDepth,
      channels * tensor.channel};
  operand.features.prepare();
  operand.pixels.prepare();
  const bool is_pointwise = x.kernel == 1 && x.stride == 1 && x.padding == 0 && x.input == x.output;
  if (is_pointwise && has_column_packets(tensor, x.input, problem.dtype)) {
    operand.access = Access::kPackets;
  } else if (tensor.channels_last() && has_channel_packets(tensor, channels, problem.dtype)) {
    operand.access = Access::kTransposed;
  }
  return operand;
}

}  // namespace

void run_implicit_gemm_weight_gradient(const Problem& problem, const Plan& plan, char* workspace,
                                       const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  const WeightProduct product(problem);
  const auto itself = [](const Axis& axis) { return Axis{axis.output, 1, axis.output, 1, 0, 1}; };
  const WeightJob job{
      operand_of(problem, problem.input, geometry.inputs, geometry.y, geometry.x),
      operand_of(problem, problem.output, geometry.outputs, itself(geometry.y), itself(geometry.x)),
      plan.gemm,
      geometry.groups,
      static_cast<int>(product.steps),
      static_cast<int>(ceil_div(product.steps, plan.splits)),
      reinterpret_cast<float*>(workspace)};
  const int64_t workgroups = plan.splits * geometry.groups *
                             ceil_div(product.rows, plan.gemm.rows) *
                             ceil_div(geometry.outputs, plan.gemm.columns);
  with_gemm_kind(problem.dtype, plan.gemm, [&](auto kind) {
    launch(implicit_gemm_weight<decltype(kind)>, gemm_launch(workgroups, plan.gemm, 0), queue, job);
  });

  PartialSums partial = PartialSums::packed(workspace, geometry, plan.splits,
                                            {0, geometry.y.kernel}, {0, geometry.x.kernel});
  if (job.input.features.planes_first) {
    partial.sums = {workspace, product.rows, 1, geometry.x.kernel * geometry.inputs,
                    geometry.inputs};
  }
  add_partial_sums(problem, partial, queue);
}

}  // namespace convkit::gpu
