// Along the rows: from and to the tensors, and the solver's steps in between.
#include <cfloat>

#include "gpu/kept_spectra/sweeps.h"
#include "mending/troubles.h"

namespace convkit::gpu {
namespace {

using Value = Complex<float>;

struct RowPlace {
  int image;
  int in_image;  // rows
  Value* spectrum;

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

// A wavefront takes a stretch of a line at a time. Returns the troubles that this thread has met.
CONVKIT_DEVICE int step_pixels(const RowSweep& sweep, int first_row) {
  constexpr int kInFlight = 8;
  constexpr int kStretch = kInFlight * kWavefrontSize;
  const SweepLines& lines = sweep.lines;
  const PixelStep step = sweep.step;
  const int width = sweep.margins.samples * (lines.is_real ? 1 : 2);
  const bool transforms = step != PixelStep::kStore && step != PixelStep::kLastUpdate;
  const int end = transforms ? 2 * lines.length : width;
  // The second half of a real row lies in the imaginary parts.
  const int half = lines.is_real ? lines.length : end;
  const int to_second_half = 1 - 2 * SweepLines::padded(lines.length);
  const int apart = SweepLines::padded(kWavefrontSize) * (lines.is_real ? 2 : 1);
  int troubles = 0;
#pragma unroll 1
  for (int index = wavefront_index();; index += kSweepThreads / kWavefrontSize) {
    const int line = index & (lines.count - 1);
    const int x = (index >> exponent_of(lines.count)) * kStretch + lane_index();
    if (x - lane_index() >= end) return troubles;
    const int row = first_row + line;
    const int left = row < sweep.rows ? width - x : 0;
    float* const own = &lines.at(line, lines.is_real ? x : x / 2).re + (lines.is_real ? 0 : x % 2);
    const auto place = [&](int i) CONVKIT_FLATTENED -> float& {
      return own[i * apart + (i * kWavefrontSize >= half - x ? to_second_half : 0)];
    };
    const auto has = [&](int i) CONVKIT_FLATTENED { return i * kWavefrontSize < left; };
    const auto for_each = [](const auto& body) CONVKIT_FLATTENED { static_for<kInFlight>(body); };
    const auto load = [&](const float* tensor, int offset, float(&values)[kInFlight])
                          CONVKIT_FLATTENED {
                            for_each([&](int i) CONVKIT_FLATTENED {
                              if (has(i)) values[i] = tensor[offset + i * kWavefrontSize];
                            });
                          };

    const int offset = row * width + x;
    float pixels[kInFlight] = {};
    if (step != PixelStep::kStore) load(sweep.first, offset, pixels);
    if (step == PixelStep::kLoad) {
      if (sweep.troubles != nullptr) {
        bool is_plain = true;
        for_each([&](int i) CONVKIT_FLATTENED {
          is_plain &= both(magnitude_of(pixels[i]) < kLeastHuge<float>, pixels[i] != 0 || !has(i));
        });
        if (!is_plain) {
          for_each([&](int i) CONVKIT_FLATTENED {
            if (has(i)) troubles |= screen(pixels[i]) | kZero;
          });
        }
      }
    } else if (step == PixelStep::kStore) {
      float nothing = 0;
      for_each([&](int i) CONVKIT_FLATTENED {
        if (has(i)) pixels[i] = place(i) * sweep.scale;
        nothing += pixels[i] * 0;
      });
      if (nothing != 0) troubles |= kOverflow;
    } else if (left > 0) {
      const RowPlace at(sweep, row);
      float others[kInFlight] = {};
      if (sweep.second != nullptr)
        load(sweep.second, sweep.shares_second ? at.in_image * width + x : offset, others);
      const float floor = sweep.floors[at.image];
      float sums[kInFlight] = {};
      for_each([&](int i) CONVKIT_FLATTENED {
        if (has(i)) sums[i] = place(i) * sweep.scale;
      });
      if (step == PixelStep::kRatio) {
        for_each([&](int i) CONVKIT_FLATTENED {
          pixels[i] = quotient(pixels[i], fmaxf(sums[i] + others[i], floor));
        });
      } else {
        for_each([&](int i) CONVKIT_FLATTENED {
          float gain = sums[i];
          if (sweep.second != nullptr)
            gain = others[i] < sweep.least_coverage ? 1 : quotient(gain, others[i]);
          pixels[i] = fminf(fmaxf(pixels[i] * gain, 0), FLT_MAX);
        });
      }
    }

    if (sweep.target != nullptr) {
      for_each([&](int i) CONVKIT_FLATTENED {
        if (has(i)) sweep.target[offset + i * kWavefrontSize] = pixels[i];
      });
    }
    if (transforms) {
      for_each([&](int i) CONVKIT_FLATTENED {
        if (i * kWavefrontSize < end - x) place(i) = pixels[i];
      });
    }
  }
}

// Those that the steps will load in several turns.
CONVKIT_DEVICE void prefetch_pixels(const RowSweep& sweep, int first_row, int rows) {
  if (sweep.step == PixelStep::kLoadTaps) return;
  const int width = sweep.margins.samples * (sweep.lines.is_real ? 1 : 2);
  const int bytes = rows * width * static_cast<int>(sizeof(float));
  if (sweep.first != nullptr) prefetch_run(sweep.first + first_row * width, bytes);
  if (sweep.second != nullptr && !sweep.shares_second)
    prefetch_run(sweep.second + first_row * width, bytes);
}

CONVKIT_KERNEL(kSweepThreads, kSweepWorkgroups)
sweep_rows(CONVKIT_PARAMETERS(RowSweep) sweep, int64_t /*first_workgroup*/) {
  const SweepLines& lines = sweep.lines;
  const PixelStep step = sweep.step;
  const bool has_work = sweep.start();
  if (blockIdx.x == 0) {
    if (step == PixelStep::kLoadTaps && thread_index() < 2) sweep.troubles[thread_index()] = 0;
    if (thread_index() < sweep.fingerprint_count)
      sweep.kept_fingerprints[thread_index()] = sweep.fingerprints[thread_index()];
  }
  if (!has_work) return;
  int troubles = 0;
#pragma unroll 1
  for (auto tile = static_cast<int>(blockIdx.x); tile < sweep.tiles;
       tile += static_cast<int>(gridDim.x)) {
    const int first_row = tile * lines.count;
    const int rows = smaller(lines.count, sweep.rows - first_row);
    if (thread_index() == 0) prefetch_pixels(sweep, first_row, rows);
    __syncthreads();
    if (step >= PixelStep::kStore) {
      // Lines past the last row repeat it, so that they hold numbers.
      lines.for_last_blocks(lines.count, [&](const SweepLines::LastBlock& block) CONVKIT_FLATTENED {
        const Value* const first =
            RowPlace(sweep, first_row + smaller(block.line, rows - 1)).spectrum + block.index;
        SweepLines::Bins bins;
        static_for<kLastRadix>([&](int i)
                                   CONVKIT_FLATTENED { bins[i] = first[i * lines.blocks()]; });
        block.merge(bins);
      });
      lines.outer_passes<false>();
      sweep.margins.fold(lines);
    }
    if (step == PixelStep::kLoadTaps) {
      load_taps(sweep, first_row);
    } else {
      troubles |= step_pixels(sweep, first_row);
    }
    if (step == PixelStep::kStore || step == PixelStep::kLastUpdate) continue;
    sweep.margins.fill(lines);
    lines.outer_passes<true>();
    lines.for_last_blocks(rows, [&](const SweepLines::LastBlock& block) CONVKIT_FLATTENED {
      SweepLines::Bins bins;
      block.split(bins);
      Value* const first = RowPlace(sweep, first_row + block.line).spectrum + block.index;
      static_for<kLastRadix>([&](int i) CONVKIT_FLATTENED { first[i * lines.blocks()] = bins[i]; });
    });
  }
  if (sweep.troubles == nullptr || !any_lane(troubles != 0)) return;
  troubles = of_all_lanes(troubles, [](int a, int b) CONVKIT_FLATTENED { return a | b; });
  if (lane_index() == 0) atomicOr(sweep.troubles, troubles);
}

}  // namespace

void launch_sweep(const RowSweep& sweep, const LaunchShape& shape, const Queue& queue) {
  static_assert(kMostFingerprints <= kSweepThreads);
  launch(sweep_rows, shape, queue, sweep);
}

}  // namespace convkit::gpu
