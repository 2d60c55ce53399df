// Where there is trouble, and only there, a stack is written out with its margins, and a complex
// kernel as four real ones.
#include "gpu/kept_spectra/mending.h"

#include "gpu/kept_spectra/margins.h"
#include "gpu/shared/mend_results.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kWorkgroupsPerProcessor = 4;

struct ExtendedAxis {
  LineMargins margins;
  Divider by_place;

  ExtendedAxis(const KeptAxis& axis, Boundary boundary)
      : margins(axis, boundary), by_place(axis.extent()) {}

  CONVKIT_DEVICE int take_sample(int& index) const {
    return margins.sample_at(by_place.take_digit(index) - margins.before);
  }
};

struct WritingOut {
  const int* troubles;
  ExtendedAxis z;
  ExtendedAxis y;
  ExtendedAxis x;
  const float* source;
  float* extended;
  int values;
  const float* kernel;
  float* real_kernels;  // for each part of the result, one for each part of the source
  int taps;
  float imaginary_sign;
};

CONVKIT_KERNEL(kThreads, kWorkgroupsPerProcessor)
write_out_operands(CONVKIT_PARAMETERS(WritingOut) job, int64_t /*first_workgroup*/) {
  // Before it waits, mending reads nothing but samples.
  if (job.values == 0) allow_early_launch();
  await_previous_launch();
  if ((job.troubles[0] | job.troubles[1]) == 0) return;
  const unsigned first = blockIdx.x * kThreads + threadIdx.x;
  const unsigned step = gridDim.x * kThreads;
#pragma unroll 4
  for (unsigned index = first; index < static_cast<unsigned>(job.values); index += step) {
    auto image = static_cast<int>(index);
    const int x = job.x.take_sample(image);
    const int y = job.y.take_sample(image);
    const int z = job.z.take_sample(image);
    const int pixel =
        ((image * job.z.margins.samples + z) * job.y.margins.samples + y) * job.x.margins.samples +
        x;
    job.extended[index] = load_global(job.source + pixel);
  }
  for (unsigned tap = first; tap < static_cast<unsigned>(job.taps); tap += step) {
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
  const bool is_extended = KeptPlan::is_extended_for_mending(shape);
  const KeptShape mended = is_extended ? shape.written_out() : shape;
  const int64_t values = is_extended ? shape.images * mended.floats(&KeptAxis::samples) : 0;
  const int64_t taps = shape.floats(&KeptAxis::taps) / shape.parts();
  if (is_extended || shape.is_complex) {
    const auto& [z, y, x] = shape.axes;
    const WritingOut job{troubles,
                         {z, shape.boundary},
                         {y, shape.boundary},
                         {x, shape.boundary},
                         source,
                         room,
                         static_cast<int>(values),
                         kernel.taps,
                         room + values,
                         static_cast<int>(shape.is_complex ? taps : 0),
                         kernel.conjugates ? -1.0F : 1.0F};
    const int64_t workgroups = smaller(ceil_div(values + job.taps, kThreads),
                                       kWorkgroupsPerProcessor * queue.device.processors);
    launch(write_out_operands, {workgroups, kThreads, 0, Start::kEarly}, queue, job);
  }
  const MendedSums sums =
      mended.for_mending({is_extended ? room : source,
                          shape.is_complex ? room + values : kernel.taps, kernel.flips, target});
  mend_results(sums.correlation, {troubles, 1, troubles + 1, /*presumes_zeros=*/false}, queue,
               sums.depth);
}

}  // namespace convkit::gpu
