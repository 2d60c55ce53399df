// A GPU's figures are Hopper's with cuDNN 9, autotuned: nine in ten calls of 184 random layers and
// of benchmarks/peers_h100.csv took at least that long. Other GPUs count as so many of an
// H100's multiprocessors, as they do in the planner's own costs. A CPU's are not measured but near
// an x86 core's peak, so that they err in PyTorch's favour.
#include "torch_estimate.h"

#include <algorithm>
#include <cmath>

namespace convkit::routing {
namespace {

constexpr double kH100Processors = 132;
constexpr double kGpuBytesPerSecond = 3e12;
constexpr int64_t kPacketChannels = 8;
// Only wide layers come near the figures below. The others get this factor, with which none of 334
// random layers and 99 rows would lose over 12%.
constexpr int64_t kFewestWideChannels = 32;
constexpr double kNarrowFactor = 1.25;

// Depthwise layers. cuDNN has kernels for small filters; the rest take a plain loop. Rates count
// products in a second.
constexpr double kDepthwiseLaunchSeconds = 4.5e-6;
constexpr int64_t kLargestTunedSide = 7;
constexpr double kTunedDepthwiseRate = 6e12;
constexpr double kLoopSecondsPerResult = 8e-12;
constexpr double kLoopRates[] = {3.7e12, 2.1e12, 0.8e12};  // by Role
constexpr double kThreadSecondsPerTap = 28e-9;             // one thread sums a result
constexpr double kUpsamplingRate = 1.4e12;
// Its weight gradient, for the square root of a channel's pixels.
constexpr double kUpsamplingWeightSeconds = 0.2e-6;
// The loop of a weight gradient gives each tap a workgroup, whose wavefronts each walk a plane.
constexpr double kLoopSecondsPerTap = 0.6e-9;
constexpr double kLoopSecondsPerPixel = 3.9e-9;

// All others are matrix products.
constexpr double kMatrixLaunchSeconds = 9e-6;
constexpr double kMatrixWeightLaunchSeconds = 11e-6;
constexpr double kGpu16BitRate = 360e12;
constexpr double kGpuTf32Rate = 200e12;
constexpr double kGpuPlainRate = 25e12;
// One workgroup goes through all terms of a result, but for a weight gradient's.
constexpr double kWorkgroupSecondsPerTerm = 2e-9;
// A product is no faster with fewer sources, and takes as long as if it had more targets. A
// stride's phases count as sources, and in 1-D upsampling as targets.
constexpr double kGpuLeastSources = 5.5;
constexpr double kGpuIdleTargets = 14;
constexpr double kRaggedChannelsFactor = 2;
// cuDNN has kernels for groups under small filters only.
constexpr int64_t kLargestGroupedSide = 3;
constexpr double kGroupedFactor = 6;
// Unless they are channels_last in whole packets, the tensors are first copied, or afterwards.
constexpr double kConvertingPasses = 3.9;
constexpr double kConvertingLaunchSeconds = 6e-6;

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

bool is_channels_last(const Signature& signature) {
  return signature.rank > 1 &&
         ((signature.input_layout | signature.weight_layout) & kChannelsLast) != 0;
}

int64_t longest_side(const Signature& signature) {
  return *std::max_element(signature.kernel.begin(), signature.kernel.end());
}

bool is_tuned_depthwise(const Signature& signature, const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  if (signature.rank > 2 || geometry.outputs > 1 || geometry.groups % kPacketChannels != 0)
    return false;
  const bool is_small = longest_side(signature) <= kLargestTunedSide;
  return (is_small && is_channels_last(signature)) ||
         (problem.dtype == DType::kFloat16 && geometry.x.stride == 1 &&
          (is_small || signature.rank == 1));
}

double depthwise_arithmetic(const Signature& signature, const Problem& problem, const Work& work) {
  const Geometry& geometry = problem.geometry;
  const double per_result = work.results * kLoopSecondsPerResult;
  double products = work.pairs * product(geometry.outputs);
  const double pixels = product(geometry.z.output, geometry.y.output, geometry.x.output);
  const bool is_weight = problem.result == Role::kWeight;
  if (signature.transposed != 0) {
    return products / kUpsamplingRate + per_result +
           (is_weight ? std::sqrt(product(geometry.batch, pixels)) * kUpsamplingWeightSeconds : 0);
  }
  if (is_tuned_depthwise(signature, problem)) return products / kTunedDepthwiseRate;
  // That loop tries every tap, whatever the stride.
  if (problem.result == Role::kInput)
    products = product(work.results, geometry.outputs, geometry.taps());
  const double seconds = products / kLoopRates[static_cast<int>(problem.result)] + per_result;
  if (!is_weight) {
    const double taps = work.pairs / product(geometry.batch, geometry.groups, pixels);
    return std::max(seconds, taps * kThreadSecondsPerTap);
  }
  if (is_channels_last(signature)) return seconds;
  return std::max({seconds, product(geometry.filters(), geometry.taps(), kLoopSecondsPerTap),
                   pixels * kLoopSecondsPerPixel});
}

bool is_ragged(const Geometry& geometry) {
  return (geometry.inputs | geometry.outputs) % kPacketChannels != 0;
}

bool converts(const Signature& signature, const Geometry& geometry) {
  return !is_channels_last(signature) || is_ragged(geometry);
}

double serial_terms(const Problem& problem) {
  if (problem.result == Role::kWeight) return 0;
  double terms = product(problem.sources());
  for (const Axis& axis : {problem.geometry.z, problem.geometry.y, problem.geometry.x})
    terms *= product(problem.transposed() ? ceil_div(axis.kernel, axis.stride) : axis.kernel);
  return terms;
}

double matrix_seconds(const Signature& signature, const Problem& problem, const Work& work) {
  const Geometry& geometry = problem.geometry;
  const double moving =
      work.bytes / kGpuBytesPerSecond * (converts(signature, geometry) ? kConvertingPasses : 1);
  const bool is_16_bit = element_bytes(problem.dtype) == 2;
  if (!is_16_bit && (problem.dtype == DType::kFloat64 || (signature.switches & kTf32) == 0))
    return std::hypot(moving,
                      work.pairs * product(geometry.inputs, geometry.outputs) / kGpuPlainRate);
  const double phases = product(geometry.x.stride);
  const double padded =
      std::max(product(problem.sources()), kGpuLeastSources / phases) *
      (product(problem.targets()) +
       kGpuIdleTargets / (problem.transposed() && signature.rank == 1 ? phases : 1));
  const bool is_grouped = geometry.groups > 1 && longest_side(signature) > kLargestGroupedSide;
  return std::hypot(moving, serial_terms(problem) * kWorkgroupSecondsPerTerm,
                    product(work.pairs, padded, is_ragged(geometry) ? kRaggedChannelsFactor : 1,
                            is_grouped ? kGroupedFactor : 1) /
                        (is_16_bit ? kGpu16BitRate : kGpuTf32Rate));
}

double gpu_seconds(const Signature& signature, const Problem& problem, const DeviceLimits& device,
                   const Work& work) {
  const Geometry& geometry = problem.geometry;
  const double slowdown = kH100Processors / device.processors;
  if (geometry.inputs == 1 && (geometry.groups > 1 || geometry.outputs == 1)) {
    return kDepthwiseLaunchSeconds +
           slowdown * std::max(work.bytes / kGpuBytesPerSecond,
                               depthwise_arithmetic(signature, problem, work));
  }
  return (problem.result == Role::kWeight ? kMatrixWeightLaunchSeconds : kMatrixLaunchSeconds) +
         (converts(signature, geometry) ? kConvertingLaunchSeconds : 0) +
         slowdown * matrix_seconds(signature, problem, work);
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
    const bool is_wide =
        std::min(problem.geometry.inputs, problem.geometry.outputs) >= kFewestWideChannels;
    return gpu_seconds(signature, problem, device, work) * (is_wide ? 1 : kNarrowFactor);
  }
  return kCpuCallSeconds +
         std::max(work.bytes / kCpuBytesPerSecond, cpu_arithmetic(problem, device, work)) /
             device.processors;
}

}  // namespace convkit::routing
