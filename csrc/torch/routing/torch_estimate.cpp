// A GPU's rates are about the best in benchmarks/peers_h100.csv; other GPUs count as so many of an
// H100's multiprocessors, as they do in the planner's own costs. A CPU's are not measured but near
// an x86 core's peak, so that they err in PyTorch's favour.
#include "torch_estimate.h"

#include <algorithm>

namespace convkit::routing {
namespace {

constexpr double kH100Processors = 132;
constexpr double kGpuLaunchSeconds = 4e-6;
constexpr double kGpuBytesPerSecond = 3e12;
// Products in a second.
constexpr double kGpu16BitRate = 350e12;
constexpr double kGpuTf32Rate = 180e12;
constexpr double kGpuPlainRate = 25e12;
// A matrix instruction is no faster with fewer channels than these.
constexpr int64_t kGpuLeastSources = 4;
constexpr int64_t kGpuLeastTargets = 16;
// Depthwise layers. cuDNN has kernels for small square filters; the rest take a plain loop.
constexpr int64_t kLargestTunedSide = 7;
constexpr double kTunedDepthwiseRate = 7e12;
constexpr double kLoopSecondsPerResult = 8e-12;
constexpr double kLoopRate = 3.7e12;

// For each thread.
constexpr double kCpuCallSeconds = 10e-6;
constexpr double kCpuBytesPerSecond = 10e9;
constexpr double kCpuVectorsPerSecond = 5e9;
// Each product of a depthwise layer needs a load of its own.
constexpr double kCpuDepthwiseSlowdown = 3;
// A CPU may have instructions for 16-bit matrices.
constexpr double kCpu16BitGain = 8;

struct Work {
  double bytes;
  double results;
  double pairs;  // of a pixel and a tap that meet, in all groups and samples
};

Work work_of(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  double inputs = product(geometry.batch, geometry.groups, geometry.inputs);
  double outputs = product(geometry.batch, geometry.groups, geometry.outputs);
  double pairs = product(geometry.batch, geometry.groups);
  for (const Axis& axis : {geometry.z, geometry.y, geometry.x}) {
    inputs *= product(axis.input);
    outputs *= product(axis.output);
    pairs *= product(axis.output, std::min(axis.kernel, axis.input));
  }
  const double weights = product(geometry.filters(), geometry.taps());
  return {(inputs + outputs + weights) * element_bytes(problem.dtype),
          problem.result == Role::kInput ? inputs : outputs, pairs};
}

bool is_tuned_depthwise(const Signature& signature, const Problem& problem) {
  const bool is_channels_last =
      ((signature.input_layout | signature.weight_layout) & kChannelsLast) != 0;
  return signature.rank == 2 && signature.transposed == 0 &&
         signature.kernel[0] == signature.kernel[1] && signature.kernel[0] <= kLargestTunedSide &&
         (is_channels_last || problem.dtype == DType::kFloat16);
}

double gpu_arithmetic(const Signature& signature, const Problem& problem, const Work& work) {
  const Geometry& geometry = problem.geometry;
  const bool is_depthwise = geometry.inputs == 1 && (geometry.groups > 1 || geometry.outputs == 1);
  if (is_depthwise) {
    const double products = work.pairs * product(geometry.outputs);
    return is_tuned_depthwise(signature, problem)
               ? products / kTunedDepthwiseRate
               : products / kLoopRate + work.results * kLoopSecondsPerResult;
  }
  const double plain = work.pairs * product(geometry.inputs, geometry.outputs) / kGpuPlainRate;
  const bool is_16_bit = element_bytes(problem.dtype) == 2;
  if (!is_16_bit && (signature.switches & kTf32) == 0) return plain;
  const auto [fewer, more] = std::minmax(geometry.inputs, geometry.outputs);
  const double padded =
      product(std::max(fewer, kGpuLeastSources), std::max(more, kGpuLeastTargets));
  return std::min(plain, work.pairs * padded / (is_16_bit ? kGpu16BitRate : kGpuTf32Rate));
}

double cpu_arithmetic(const Problem& problem, const DeviceLimits& device, const Work& work) {
  const Geometry& geometry = problem.geometry;
  const double seconds = work.pairs * product(geometry.inputs, geometry.outputs) /
                         (kCpuVectorsPerSecond * device.wavefront_size);
  if (geometry.inputs == 1 && geometry.outputs == 1) return seconds * kCpuDepthwiseSlowdown;
  return element_bytes(problem.dtype) == 2 ? seconds / kCpu16BitGain : seconds;
}

}  // namespace

double least_torch_seconds(const Signature& signature, const Problem& problem,
                           const DeviceLimits& device) {
  const Work work = work_of(problem);
  if (device.is_gpu) {
    return kGpuLaunchSeconds +
           std::max(work.bytes / kGpuBytesPerSecond, gpu_arithmetic(signature, problem, work)) *
               kH100Processors / device.processors;
  }
  return kCpuCallSeconds +
         std::max(work.bytes / kCpuBytesPerSecond, cpu_arithmetic(problem, device, work)) /
             device.processors;
}

}  // namespace convkit::routing
