// Between the tensors and the rows of a tile (PixelStep).
#pragma once

#include <cfloat>

#include "gpu/kept_spectra/row_spectra.h"
#include "mending/troubles.h"

namespace convkit::gpu {

// A lane's values in a stretch of one line, which a team of lanes takes at once. Each has two
// parts: the pixels of two real rows, or those of a complex number.
class PixelStretch {
 public:
  static constexpr int kValues = 8;
  static constexpr int kTeam = kLastRadix;
  static constexpr int kLength = kValues * kTeam;

  CONVKIT_DEVICE PixelStretch(const RowSweep& sweep, int tile, int line, int x)
      : sweep_(sweep),
        line_(sweep, tile, line),
        x_(x),
        left_(line_.exists ? sweep.margins.samples - x : 0),
        places_(&sweep.lines.at(line, x)) {}

  // Returns the troubles that this lane has met.
  CONVKIT_DEVICE int step() {
    int troubles = 0;
    if (sweep_.step == PixelStep::kLoadTaps) {
      load_taps();
    } else if (sweep_.step == PixelStep::kStore) {
      troubles = take_results();
    } else {
      load(sweep_.first, line_.row, pixels_);
      if (sweep_.step != PixelStep::kLoad) {
        solve();
      } else if (sweep_.troubles != nullptr) {
        troubles = screen_all();
      }
    }
    if (sweep_.target != nullptr) store();
    const int room = sweep_.transforms() ? sweep_.lines.length - x_ : 0;
    static_for<kValues>([&](int i) CONVKIT_FLATTENED {
      if (i * kTeam < room) place(i) = {pixels_[i][0], pixels_[i][1]};
    });
    return troubles;
  }

 private:
  using Pixels = float[kValues][2];
  using Real = Values<float, 1>;
  using Parts = Values<float, 2>;

  // Calls body(value, part).
  template <class Body>
  CONVKIT_DEVICE static void for_each(const Body& body) {
    static_for<2 * kValues>([&](int i) CONVKIT_FLATTENED { body(i / 2, i % 2); });
  }
  CONVKIT_DEVICE bool is_present(int value, int part) const {
    return both(value * kTeam < left_, part == 0 || line_.has_second);
  }
  CONVKIT_DEVICE Complex<float>& place(int value) const { return places_[value * (kTeam + 1)]; }

  // Calls real(address, value, part) or complex(address, value) for those that are present.
  template <class OfReal, class OfComplex>
  CONVKIT_DEVICE void for_addresses(const float* tensor, int row, const OfReal& real,
                                    const OfComplex& complex) const {
    auto* const first = const_cast<float*>(tensor) + row * sweep_.width();
    if (sweep_.is_real) {
      Real* const rows[] = {reinterpret_cast<Real*>(first + x_),
                            reinterpret_cast<Real*>(first + x_ + sweep_.width())};
      for_each([&](int i, int part) CONVKIT_FLATTENED {
        if (is_present(i, part)) real(rows[part] + i * kTeam, i, part);
      });
    } else {
      static_for<kValues>([&](int i) CONVKIT_FLATTENED {
        if (is_present(i, 0)) complex(reinterpret_cast<Parts*>(first) + x_ + i * kTeam, i);
      });
    }
  }

  CONVKIT_DEVICE void load(const float* tensor, int row, Pixels& to) const {
    for_addresses(
        tensor, row,
        [&](const Real* from, int i, int part)
            CONVKIT_FLATTENED { to[i][part] = load_passing(from).at[0]; },
        [&](const Parts* from, int i) CONVKIT_FLATTENED {
          const Parts parts = load_passing(from);
          to[i][0] = parts.at[0];
          to[i][1] = parts.at[1];
        });
  }

  CONVKIT_DEVICE void store() const {
    for_addresses(
        sweep_.target, line_.row,
        [&](Real* to, int i, int part) CONVKIT_FLATTENED { store_passing(to, {pixels_[i][part]}); },
        [&](Parts* to, int i)
            CONVKIT_FLATTENED { store_passing(to, {pixels_[i][0], pixels_[i][1]}); });
  }

  // Those of absent pixels are zero.
  CONVKIT_DEVICE void read_sums(Pixels& to) const {
    static_for<kValues>([&](int i) CONVKIT_FLATTENED {
      if (!is_present(i, 0)) return;
      const Complex<float> sums = place(i);
      to[i][0] = sums.re * sweep_.scale;
      to[i][1] = sums.im * (line_.has_second ? sweep_.scale : 0);
    });
  }

  // A correlation multiplies by the conjugate spectrum, so the taps are conjugated first.
  CONVKIT_DEVICE void load_taps() {
    const int taps = sweep_.margins.samples;
    const int length = sweep_.lines.length;
    const int last = static_cast<int>(sweep_.by_slice.divisor) * sweep_.height * taps - 1;
    for_each([&](int i, int part) CONVKIT_FLATTENED {
      int tap = x_ + i * kTeam + sweep_.before;
      if (tap >= length) tap -= length;
      if (tap >= taps || !line_.exists || (part == 1 && !line_.has_second)) return;
      int index = (line_.row + (sweep_.is_real ? part : 0)) * taps + tap;
      if (sweep_.flips) index = last - index;
      pixels_[i][part] = sweep_.first[sweep_.is_real ? index : 2 * index + part];
    });
    const float sign = sweep_.is_real ? 1 : -sweep_.imaginary_sign;
    static_for<kValues>([&](int i) CONVKIT_FLATTENED { pixels_[i][1] *= sign; });
  }

  CONVKIT_DEVICE int take_results() {
    read_sums(pixels_);
    float nothing = 0;
    for_each([&](int i, int part) CONVKIT_FLATTENED { nothing += pixels_[i][part] * 0; });
    return nothing != 0 ? kOverflow : 0;
  }

  CONVKIT_DEVICE int screen_all() {
    bool is_plain = true;
    for_each([&](int i, int part) CONVKIT_FLATTENED {
      const float pixel = pixels_[i][part];
      is_plain &= both(magnitude_of(pixel) < kLeastHuge<float>, pixel != 0 || !is_present(i, part));
    });
    if (is_plain) return 0;
    int troubles = 0;
    for_each([&](int i, int part) CONVKIT_FLATTENED {
      if (!is_present(i, part)) return;
      if (pixels_[i][part] == 0 && may_be_silence(x_ + i * kTeam, part)) troubles |= kZero;
      troubles |= screen(pixels_[i][part]);
    });
    return troubles;
  }

  // Noise has a zero here and there, but a window holds neighbouring values or a row's end.
  CONVKIT_DEVICE bool may_be_silence(int x, int part) const {
    const int width = sweep_.width();
    if (!sweep_.is_real) return part == 0 && sweep_.first[line_.row * width + 2 * x + 1] == 0;
    return x == 0 || x + 1 == width || sweep_.row_taps == 1 ||
           sweep_.first[(line_.row + part) * width + x + 1] == 0;
  }

  // The pixels that are absent stay zero.
  CONVKIT_DEVICE void solve() {
    Pixels others = {};
    if (sweep_.second != nullptr)
      load(sweep_.second, sweep_.shares_second ? line_.in_image : line_.row, others);
    Pixels sums = {};
    read_sums(sums);
    if (sweep_.step == PixelStep::kRatio) {
      const float floor = sweep_.floors[line_.image];
      for_each([&](int i, int part) CONVKIT_FLATTENED {
        pixels_[i][part] =
            quotient(pixels_[i][part], fmaxf(sums[i][part] + others[i][part], floor));
      });
      return;
    }
    if (sweep_.second != nullptr) {
      for_each([&](int i, int part) CONVKIT_FLATTENED {
        const float gain = quotient(sums[i][part], others[i][part]);
        sums[i][part] = others[i][part] < sweep_.least_coverage ? 1 : gain;
      });
    }
    for_each([&](int i, int part) CONVKIT_FLATTENED {
      pixels_[i][part] = fminf(fmaxf(pixels_[i][part] * sums[i][part], 0), FLT_MAX);
    });
  }

  const RowSweep& sweep_;
  RowLine line_;
  int x_;
  int left_;  // of the row's samples, from this lane's first on
  Complex<float>* places_;
  Pixels pixels_ = {};
};

// Returns the troubles that this thread has met.
CONVKIT_DEVICE int step_pixels(const RowSweep& sweep, int tile) {
  constexpr int kTeam = PixelStretch::kTeam;
  const SweepLines& lines = sweep.lines;
  const int end = sweep.transforms() ? lines.length : sweep.margins.samples;
  int troubles = 0;
#pragma unroll 1
  for (int index = thread_index() / kTeam;; index += workgroup_size() / kTeam) {
    const int line = index & (lines.count - 1);
    const int first = (index >> exponent_of(lines.count)) * PixelStretch::kLength;
    if (first >= end) return troubles;
    troubles |= PixelStretch(sweep, tile, line, first + thread_index() % kTeam).step();
  }
}

}  // namespace convkit::gpu
