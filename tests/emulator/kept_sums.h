// Operands for the kept spectra of both back ends, and their plain sums in float64.
#pragma once

#include <complex>
#include <vector>

#include "convolution_case.h"
#include "guarded_buffer.h"
#include "random.h"
#include "spectral/kept_shape.h"

namespace convkit::emulator {

using Number = std::complex<double>;
using Numbers = std::vector<Number>;

constexpr double kTolerance = 5e-6;

constexpr std::pair<const char*, Values> kTroubles[] = {
    {"non_finite", Values::kNonFinite}, {"no_data", Values::kNoData}, {"silent", Values::kSilent}};

class Tensor {
 public:
  Tensor(const KeptShape& shape, int KeptAxis::* side, int64_t images)
      : parts_(shape.parts()),
        floats_(images * shape.floats(side)),
        buffer_(floats_ * static_cast<int64_t>(sizeof(float)), parts_ * sizeof(float)) {
    buffer_.fill(UINT8_MAX);
  }

  float* data() const { return reinterpret_cast<float*>(buffer_.data()); }
  int64_t size() const { return floats_; }

  void draw(Random& random, double least) const {
    for (int64_t i = 0; i < floats_; ++i) data()[i] = static_cast<float>(least + random.fraction());
  }

  Numbers numbers() const {
    Numbers all;
    for (int64_t i = 0; i < floats_; i += parts_)
      all.emplace_back(data()[i], parts_ == 2 ? data()[i + 1] : 0);
    return all;
  }

 private:
  int parts_;
  int64_t floats_;
  GuardedBuffer buffer_;
};

void draw_operands(const Tensor& source, const Tensor& taps, Values values, Random& random);

KeptAxis axis_in_any_mode(Random& random, int64_t samples, int64_t taps, bool keeps_size);

struct TapReading {
  bool flips;
  bool conjugates;
};

Numbers plain_sums(const KeptShape& shape, Numbers taps, TapReading kernel, bool is_adjoint,
                   const Numbers& source);

// Throws unless the error is within the tolerance, and the same results are zero and non-finite.
void compare(const Numbers& found, const Numbers& expected, double tolerance);

}  // namespace convkit::emulator
