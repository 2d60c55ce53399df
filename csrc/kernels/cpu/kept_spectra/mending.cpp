// An image with trouble, and no other, is written out with its margins if those are wide; and a
// complex kernel as four real ones.
#include "cpu/kept_spectra/mending.h"

#include <algorithm>
#include <memory>

#include "cpu/engine.h"
#include "cpu/kept_spectra/samples.h"
#include "cpu/shared/mending.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

template <class Real>
void extend_row(const KeptShape& shape, const Real* image, int64_t line, Real* row) {
  const auto sample_at = [&](const KeptAxis& axis, int64_t position) -> int64_t {
    return EndlessAxis{axis.samples, shape.boundary}.sample_at(static_cast<int>(position) -
                                                               axis.before);
  };
  const auto& [z, y, x] = shape.axes;
  const int64_t parts = shape.parts();
  const int64_t own_row = sample_at(y, take_digit(line, y.extent()));
  const Real* const own = image + (sample_at(z, line) * y.samples + own_row) * x.samples * parts;
  std::copy_n(own, x.samples * parts, row + x.before * parts);
  for (const Range margin : {Range{0, x.before}, Range{x.before + x.samples, x.extent()}}) {
    for (int64_t position = margin.first; position < margin.stop; ++position) {
      const Real* const sample = own + sample_at(shape.axes[2], position) * parts;
      row[position * parts] = sample[0];
      row[(position + 1) * parts - 1] = sample[parts - 1];
    }
  }
}

template <class Real>
std::unique_ptr<Real[]> extended_images(const KeptShape& shape, const Real* source,
                                        const ImageTroubles& troubles, const Pool& pool) {
  const int64_t lines = int64_t{shape.axes[0].extent()} * shape.axes[1].extent();
  const int64_t pitch = int64_t{shape.parts()} * shape.axes[2].extent();
  // Left as it comes, so that the other images' pages are never touched.
  const int64_t values = shape.images * lines * pitch;
  std::unique_ptr<Real[]> extended(new Real[values]);
  prefer_huge_pages(extended.get(), values * int64_t{sizeof(Real)});
  run_split(pool, split_2d(pool.threads, shape.images, lines), shape.images, lines,
            [&](int64_t /*thread*/, Range images, Range own) {
              for (int64_t image = images.first; image < images.stop; ++image) {
                for (int64_t line = own.first; troubles[image] != 0 && line < own.stop; ++line) {
                  extend_row(shape, source + image * shape.floats(&KeptAxis::samples), line,
                             &extended[(image * lines + line) * pitch]);
                }
              }
            });
  return extended;
}

template <class Real>
std::vector<Real> real_kernels(const Real* kernel, int64_t taps, bool conjugates) {
  std::vector<Real> kernels(4 * taps);
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Real imaginary = conjugates ? -kernel[2 * tap + 1] : kernel[2 * tap + 1];
    kernels[tap] = kernels[3 * taps + tap] = kernel[2 * tap];
    kernels[taps + tap] = -imaginary;
    kernels[2 * taps + tap] = imaginary;
  }
  return kernels;
}

template <class Real>
void mend_as(const KeptShape& shape, const KeptJob& job, const ImageTroubles& troubles,
             const Pool& pool) {
  RealOperands operands{job.source, job.taps, job.flips, job.target};
  std::unique_ptr<Real[]> extended;
  if (shape.has_wide_margins()) {
    extended = extended_images(shape, static_cast<const Real*>(job.source), troubles, pool);
    operands.source = extended.get();
  }
  std::vector<Real> kernels;
  if (shape.is_complex) {
    kernels = real_kernels(static_cast<const Real*>(job.taps), shape.floats(&KeptAxis::taps) / 2,
                           job.conjugates);
    operands.taps = kernels.data();
  }
  const MendedSums sums = (extended ? shape.written_out() : shape).for_mending(operands);
  Mender mender(sums.correlation, pool, sums.depth);
  for (int64_t image = 0; image < shape.images; ++image) mender.note(image, 0, troubles[image]);
  mender.mend(0);
}

}  // namespace

void mend_kept(const KeptShape& shape, const KeptJob& job, const ImageTroubles& troubles,
               const Pool& pool) {
  if (std::all_of(troubles.begin(), troubles.end(), [](const auto& own) { return own == 0; }))
    return;
  with_arithmetic(shape.real,
                  [&](auto real) { mend_as<decltype(real)>(shape, job, troubles, pool); });
}

}  // namespace convkit::cpu::CONVKIT_ISA
