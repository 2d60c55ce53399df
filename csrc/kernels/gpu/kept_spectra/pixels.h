// Between the tensors and the rows of a tile (PixelStep).
#pragma once

#include <cfloat>

#include "gpu/kept_spectra/sweeps.h"
#include "mending/troubles.h"

namespace convkit::gpu {

struct RowPlace {
  int image;
  int in_image;  // rows
  Complex<float>* spectrum;

  CONVKIT_DEVICE RowPlace(const RowSweep& sweep, int row) : image(row) {
    const int y = sweep.by_row.take_digit(image);
    const int z = sweep.by_slice.take_digit(image);
    in_image = z * static_cast<int>(sweep.by_row.divisor) + y;
    spectrum = sweep.spectra +
               (image * sweep.image_pitch + z * sweep.slice_pitch + y * sweep.lines.length);
  }
};

// A correlation multiplies by the conjugate spectrum, so the taps are conjugated first.
CONVKIT_DEVICE void load_taps(const RowSweep& sweep, int first_row) {
  const SweepLines& lines = sweep.lines;
  const int parts = lines.is_real ? 1 : 2;
  const int taps = sweep.margins.samples;
  const int places = 2 * lines.length / parts;
  LineMargins::for_places(
      lines, places, [&](const LineMargins::Reals& line, int tap) CONVKIT_FLATTENED {
        const int row = first_row + line.index / parts;
        const int part = line.index % parts;
        const int index =
            sweep.flips ? sweep.rows * taps - 1 - (row * taps + tap) : row * taps + tap;
        const float value =
            both(tap < taps, row < sweep.rows) ? sweep.first[index * parts + part] : 0;
        const int place = tap - sweep.before;
        line[place] = value * line.sign(place) * (part == 0 ? 1 : -sweep.imaginary_sign);
      });
}

// A lane's pixels in a stretch of one row, which a wavefront takes at once.
class PixelStretch {
 public:
  static constexpr int kPixels = 8;
  static constexpr int kLength = kPixels * kWavefrontSize;

  CONVKIT_DEVICE PixelStretch(const RowSweep& sweep, int row, int line, int x)
      : sweep_(sweep), row_(row), x_(x), left_(row < sweep.rows ? sweep.width() - x : 0) {
    const SweepLines& lines = sweep.lines;
    // The second half of a real row lies in the imaginary parts.
    const int to_second_half = 1 - 2 * SweepLines::padded(lines.length);
    const int in_first_half = lines.is_real ? lines.length - x : kLength;
    const int apart = SweepLines::padded(kWavefrontSize) * (lines.is_real ? 2 : 1);
    float* const own = &lines.at(line, lines.is_real ? x : x / 2).re + (lines.is_real ? 0 : x % 2);
    for_each([&](int i) CONVKIT_FLATTENED {
      places_[i] = own + i * apart + (i * kWavefrontSize < in_first_half ? 0 : to_second_half);
    });
  }

  // Returns the troubles that this lane has met.
  CONVKIT_DEVICE int step() {
    // Most stretches need no test for each pixel.
    if (!any_lane(left_ <= kLength - kWavefrontSize)) {
      const int troubles = step_present<true>();
      if (sweep_.transforms()) for_each([&](int i) CONVKIT_FLATTENED { *places_[i] = pixels_[i]; });
      return troubles;
    }
    const int troubles = left_ > 0 ? step_present<false>() : 0;
    const int room = sweep_.transforms() ? 2 * sweep_.lines.length - x_ : 0;
    for_each([&](int i) CONVKIT_FLATTENED {
      if (i * kWavefrontSize < room) *places_[i] = pixels_[i];
    });
    return troubles;
  }

 private:
  using Pixels = float[kPixels];

  template <class Body>
  CONVKIT_DEVICE static void for_each(const Body& body) {
    static_for<kPixels>(body);
  }

  template <bool kWhole, class Body>
  CONVKIT_DEVICE void for_present(const Body& body) const {
    for_each([&](int i) CONVKIT_FLATTENED {
      if (kWhole || i * kWavefrontSize < left_) body(i);
    });
  }

  template <bool kWhole>
  CONVKIT_DEVICE void load(const float* first, Pixels& values) const {
    for_present<kWhole>([&](int i) CONVKIT_FLATTENED { values[i] = first[i * kWavefrontSize]; });
  }

  template <bool kWhole>
  CONVKIT_DEVICE int step_present() {
    const int offset = row_ * sweep_.width() + x_;
    int troubles = 0;
    if (sweep_.step != PixelStep::kStore) load<kWhole>(sweep_.first + offset, pixels_);
    if (sweep_.step == PixelStep::kLoad) {
      if (sweep_.troubles != nullptr) troubles = screen_all<kWhole>(offset);
    } else if (sweep_.step == PixelStep::kStore) {
      float nothing = 0;
      for_present<kWhole>([&](int i) CONVKIT_FLATTENED {
        pixels_[i] = *places_[i] * sweep_.scale;
        nothing += pixels_[i] * 0;
      });
      if (nothing != 0) troubles = kOverflow;
    } else {
      solve<kWhole>(offset);
    }
    if (sweep_.target != nullptr) {
      float* const target = sweep_.target + offset;
      for_present<kWhole>([&](int i)
                              CONVKIT_FLATTENED { target[i * kWavefrontSize] = pixels_[i]; });
    }
    return troubles;
  }

  template <bool kWhole>
  CONVKIT_DEVICE int screen_all(int offset) {
    bool is_plain = true;
    for_present<kWhole>([&](int i) CONVKIT_FLATTENED {
      is_plain &= both(magnitude_of(pixels_[i]) < kLeastHuge<float>, pixels_[i] != 0);
    });
    if (is_plain) return 0;
    int troubles = 0;
    for_present<kWhole>([&](int i) CONVKIT_FLATTENED {
      const int x = i * kWavefrontSize;
      if (pixels_[i] == 0 && may_be_silence(offset + x, x_ + x)) troubles |= kZero;
      troubles |= screen(pixels_[i]);
    });
    return troubles;
  }

  // Noise has a zero here and there, but a window holds neighbouring values or a row's end.
  CONVKIT_DEVICE bool may_be_silence(int offset, int x) const {
    const bool is_last = x + 1 == sweep_.width();
    if (sweep_.lines.is_real && (x == 0 || is_last || sweep_.row_taps == 1)) return true;
    return !is_last && sweep_.first[offset + 1] == 0;
  }

  // The pixels that are absent stay zero.
  template <bool kWhole>
  CONVKIT_DEVICE void solve(int offset) {
    const RowPlace at(sweep_, row_);
    Pixels others = {};
    if (sweep_.second != nullptr)
      load<kWhole>(
          sweep_.second + (sweep_.shares_second ? at.in_image * sweep_.width() + x_ : offset),
          others);
    Pixels sums = {};
    for_present<kWhole>([&](int i) CONVKIT_FLATTENED { sums[i] = *places_[i] * sweep_.scale; });
    if (sweep_.step == PixelStep::kRatio) {
      const float floor = sweep_.floors[at.image];
      for_each([&](int i) CONVKIT_FLATTENED {
        pixels_[i] = quotient(pixels_[i], fmaxf(sums[i] + others[i], floor));
      });
      return;
    }
    if (sweep_.second != nullptr) {
      for_each([&](int i) CONVKIT_FLATTENED {
        const float gain = quotient(sums[i], others[i]);
        sums[i] = others[i] < sweep_.least_coverage ? 1 : gain;
      });
    }
    for_each([&](int i) CONVKIT_FLATTENED {
      pixels_[i] = fminf(fmaxf(pixels_[i] * sums[i], 0), FLT_MAX);
    });
  }

  const RowSweep& sweep_;
  int row_;
  int x_;
  int left_;  // of the row's floats, from this lane's first on
  float* places_[kPixels];
  Pixels pixels_ = {};
};

// Returns the troubles that this thread has met.
CONVKIT_DEVICE int step_pixels(const RowSweep& sweep, int first_row) {
  const SweepLines& lines = sweep.lines;
  const int end = sweep.transforms() ? 2 * lines.length : sweep.width();
  int troubles = 0;
#pragma unroll 1
  for (int index = wavefront_index();; index += kSweepThreads / kWavefrontSize) {
    const int line = index & (lines.count - 1);
    const int first = (index >> exponent_of(lines.count)) * PixelStretch::kLength;
    if (first >= end) return troubles;
    troubles |= PixelStretch(sweep, first_row + line, line, first + lane_index()).step();
  }
}

}  // namespace convkit::gpu
