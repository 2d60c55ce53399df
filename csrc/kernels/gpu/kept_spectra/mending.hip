// Where there is trouble, and only there, a complex kernel is written out as four real ones.
#include "gpu/kept_spectra/mending.h"

#include "gpu/device/platform.h"
#include "gpu/shared/mend_results.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kWorkgroupsPerProcessor = 4;

struct WritingOut {
  const int* troubles;
  const float* kernel;
  float* real_kernels;  // for each part of the result, one for each part of the source
  int taps;
  float imaginary_sign;
};

CONVKIT_KERNEL(kThreads, kWorkgroupsPerProcessor)
write_real_kernels(CONVKIT_PARAMETERS(WritingOut) job, int64_t /*first_workgroup*/) {
  // Before it waits, mending reads nothing but samples.
  allow_early_launch();
  await_previous_launch();
  if ((job.troubles[0] | job.troubles[1]) == 0) return;
  for (unsigned tap = blockIdx.x * kThreads + threadIdx.x; tap < static_cast<unsigned>(job.taps);
       tap += gridDim.x * kThreads) {
    const float real = job.kernel[2 * tap];
    const float imaginary = job.imaginary_sign * job.kernel[2 * tap + 1];
    const float matrix[] = {real, -imaginary, imaginary, real};
    static_for<4>([&](int i)
                      CONVKIT_FLATTENED { job.real_kernels[i * job.taps + tap] = matrix[i]; });
  }
}

}  // namespace

void mend_kept(const KeptShape& shape, const KeptKernel& kernel, const float* source, float* target,
               const int* troubles, float* room, const Queue& queue) {
  if (shape.is_complex) {
    const auto taps = static_cast<int>(shape.floats(&KeptAxis::taps) / shape.parts());
    const int workgroups =
        smaller(ceil_div(taps, kThreads), kWorkgroupsPerProcessor * queue.device.processors);
    launch(write_real_kernels, {workgroups, kThreads, 0, Start::kEarly}, queue,
           WritingOut{troubles, kernel.taps, room, taps, kernel.conjugates ? -1.0F : 1.0F});
  }
  const MendedSums sums =
      shape.for_mending({source, shape.is_complex ? room : kernel.taps, kernel.flips, target});
  mend_results(sums.correlation, {troubles, 1, troubles + 1, /*presumes_zeros=*/false}, queue,
               sums.depth);
}

}  // namespace convkit::gpu
