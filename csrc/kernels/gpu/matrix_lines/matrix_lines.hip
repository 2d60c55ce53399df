// Round after round, a workgroup loads a tile into each slot, scales it by its largest exponent and
// transforms it. Each wavefront has the same rows of the spectra in all rounds.
//
// For an output or an input gradient, the first round takes the filters, whose spectra stay in
// registers. For a weight gradient, the sums of the pairs' products do, and are inverted once.
#include "gpu/device/parameters.h"
#include "gpu/matrix_lines/stretch.h"
#include "gpu/shared/screening.h"

namespace convkit::gpu {
namespace {

// Beside the troubles: a filter, or an operand of a weight gradient, is not finite. That value
// loads as zero, so that it stays out of the other slots, and all results become NaN.
constexpr int kSpoiled = 2 * kLastTrouble;
// A kept spectrum's largest part is scaled to this exponent. Then no later pass can overflow.
constexpr int kPeakExponent = 4;
// Keeps the sums of a faint weight gradient from being subnormal.
constexpr int kSumExponent = 16;

struct MatrixLineJob : LineJob {
  RowTiling tiling;
  int width;
  int shares;

  MatrixLineJob(const LineDeal& deal, const RowTiling& of, int tile_width, int64_t all_shares,
                const DeviceLimits& device)
      : LineJob(deal, kRowWavefronts * device.wavefront_size, of.layout.notes(), device),
        tiling(of),
        width(tile_width),
        shares(static_cast<int>(all_shares)) {
    left.offset -= tiling.lag;
    left.span -= tiling.lag;
    // The product of the spectra is a convolution, for which the taps lie backwards.
    LineSet& filter = tiling.layout.is_weight ? result : right;
    filter.data += int64_t{filter.count - 1} * filter.stride * element_bytes(filter.dtype);
    filter.stride = -filter.stride;
    filter.offset = tiling.lag - (filter.count - 1) * filter.step;
    filter.span = width;
  }

  CONVKIT_DEVICE int filter_halves() const {
    return (tiling.layout.is_weight ? result : right).offset < 0 || tiling.lag >= width / 2 ? 2 : 1;
  }
};

// One wavefront's part in its workgroup.
template <int kOuter, bool kIsWeight>
class LineRounds {
 public:
  using Passes = RowPasses<kOuter, kIsWeight>;
  using Inner = typename Passes::Inner;
  static constexpr int kResultRows = RowLayout{kOuter, kIsWeight}.result_rows();
  static constexpr int kMovedRows = Passes::kRows / kRowWavefronts;
  static constexpr int kOwnRows = kResultRows / kRowWavefronts;

  CONVKIT_DEVICE LineRounds(const MatrixLineJob& job, int workgroup)
      : passes_(job.tiling.tile_rows),
        wavefront_(own_wavefront()),
        first_share_(workgroup * shares()),
        share_(share_at(job, own_share())) {
    if (thread_index() < kMostLineSlots) Passes::notes(thread_index()) = {};
    passes_.fill_tables();
    static_for<kKeptTwists>([&](int i)
                                CONVKIT_FLATTENED { twists_[i] = passes_.twist_of(own_row(i)); });
  }

  CONVKIT_DEVICE void convolve(const MatrixLineJob& job) {
    ComplexBlock kept[kOwnRows];
    transform_filter(job, kept);
#pragma unroll 1
    for (int tile = 0; tile < job.share; ++tile) {
      const int parity = (tile + 1) % 2;
      load(read_late(job), false, tile, job.tiling.signal_halves, parity);
      if (leads_slot())
        note_scale(Passes::notes(own_slot()).filter_exponent +
                   Passes::sample_exponent(own_slot(), parity));
      split_outer(job.tiling.signal_halves, parity);
      const Inner inner;
      for_own_rows([&](int i, const ComplexBlock& twist) CONVKIT_FLATTENED {
        inner.merge(own_row(i), twist, times<false>(inner.split(own_row(i), twist), kept[i]));
      });
      store(read_late(job), tile, job.tiling.image_halves);
    }
  }

  CONVKIT_DEVICE void correlate(const MatrixLineJob& job) {
    const int halves = larger(job.tiling.signal_halves, job.tiling.image_halves);
    BlockSums sums[kOwnRows][2] = {};
#pragma unroll 1
    for (int tile = 0; tile < job.share; ++tile) {
      const int parity = tile % 2;
      if (tile > 0) __syncthreads();
      load(read_late(job), has_results(), tile, halves, parity);
      if (leads_slot())
        Passes::notes(own_slot()).scale =
            scaled_by_power(1, kSumExponent + Passes::sample_exponent(own_slot(), parity) +
                                   Passes::sample_exponent(own_slot() + shares(), parity));
      split_outer(halves, parity);
      const Inner inner;
      for_own_rows([&](int i, const ComplexBlock& twist) CONVKIT_FLATTENED {
        const ComplexBlock gradient = inner.split(own_row(i), twist);
        const ComplexBlock signal = inner.split(own_row(i) + kResultRows, twist);
        const float scale = notes_of_row(i).scale;
        static_for<2 * kBlockWords>([&](int j) CONVKIT_FLATTENED {
          Complex<float> sum{sums[i][0].at[j], sums[i][1].at[j]};
          add_times_conjugate(sum, scaled(value_of(gradient, j), scale), value_of(signal, j));
          sums[i][0].at[j] = sum.re;
          sums[i][1].at[j] = sum.im;
        });
      });
    }

    note_peaks([&](int i, int j) CONVKIT_FLATTENED {
      return Complex<float>{sums[i][0].at[j], sums[i][1].at[j]};
    });
    if (leads_slot()) {
      SlotNotes& notes = Passes::notes(own_slot());
      if (!has_finite_peak(notes)) notes.troubles |= kSpoiled | kOverflow;
      note_scale(peak_exponent(notes) - kSumExponent);
    }
    const Inner inner;
    for_own_rows([&](int i, const ComplexBlock& twist) CONVKIT_FLATTENED {
      const bool is_usable = has_finite_peak(notes_of_row(i));
      const float scale = power_of_two(-peak_exponent(notes_of_row(i)));
      for (BlockSums& part : sums[i]) {
        for (float& sum : part.at) sum = is_usable ? sum * scale : 0;
      }
      inner.merge(own_row(i), twist,
                  {sums[i][0].template rounded<Float16>(), sums[i][1].template rounded<Float16>()});
    });
    const MatrixLineJob& late = read_late(job);
    store(late, 0, late.filter_halves());
  }

  CONVKIT_DEVICE void mend(const MatrixLineJob& job) const {
#pragma unroll 1
    for (int slot = 0; slot < shares(); ++slot) {
      const int troubles = Passes::notes(slot).troubles & job.mending.possible;
      if (troubles == 0 || first_share_ + slot >= job.shares) continue;
      __syncthreads();
      mend_tiles(job, troubles, share_at(job, slot).results(job));
    }
  }

 private:
  // The rows of a short line have few twists among them.
  static constexpr int kKeptTwists = kOuter == 1 ? kRowSide / kRowWavefronts : 0;

  CONVKIT_DEVICE int shares() const { return passes_.slot_of(kResultRows); }
  CONVKIT_DEVICE LineShare share_at(const MatrixLineJob& job, int index) const {
    LineShare share(job, smaller(first_share_ + index, job.shares - 1), kIsWeight);
    if (first_share_ + index >= job.shares) share.count = 0;
    return share;
  }

  // A wavefront moves neighbouring rows of one slot.
  CONVKIT_DEVICE int first_moved_row() const { return wavefront_ * kMovedRows; }
  CONVKIT_DEVICE int own_slot() const { return passes_.slot_of(first_moved_row()); }
  CONVKIT_DEVICE int own_share() const { return passes_.slot_of(first_moved_row() % kResultRows); }
  CONVKIT_DEVICE bool has_results() const { return first_moved_row() < kResultRows; }
  CONVKIT_DEVICE int row_in_tile() const { return first_moved_row() & (passes_.tile_rows() - 1); }
  CONVKIT_DEVICE bool leads_slot() const {
    return both(has_results(), both(row_in_tile() == 0, own_lane() == 0));
  }

  // The rows that it transforms lie apart.
  CONVKIT_DEVICE int own_row(int index) const { return wavefront_ + index * kRowWavefronts; }
  CONVKIT_DEVICE SlotNotes& notes_of_row(int index) const {
    return Passes::notes(passes_.slot_of(own_row(index)));
  }

  // Calls visit(index, twist).
  template <class Visit>
  CONVKIT_DEVICE void for_own_rows(const Visit& visit) const {
    static_for<kOwnRows>([&](int i) CONVKIT_FLATTENED {
      if constexpr (kKeptTwists > 0) {
        visit(i, twists_[i % kKeptTwists]);
      } else {
        // No compiler may keep these from round to round.
        visit(i, passes_.twist_of(opaque(own_row(i))));
      }
    });
  }

  CONVKIT_DEVICE static Complex<float> value_of(const ComplexBlock& block, int index) {
    return {half_of<Float16>(block.re.words[index / 2], index % 2),
            half_of<Float16>(block.im.words[index / 2], index % 2)};
  }

  // Calls visit(stretch) for each half.
  template <class Visit>
  CONVKIT_DEVICE void for_stretches(const MatrixLineJob& job, const LineSet& set,
                                    const LinePlace& line, int halves, bool is_filter,
                                    const Visit& visit) const {
    int half = 0;
#pragma unroll 1
    do {
      visit(RowStretch<kMovedRows>(set, line, row_in_tile() * kRowValues + half * (job.width / 2),
                                   Passes::row_at(first_moved_row()) + half * Passes::kPartBytes,
                                   is_filter && set.offset < 0 ? job.width : 0));
    } while (++half < halves);
  }

  // Ends with a barrier. A filter is tile -1.
  CONVKIT_DEVICE void load(const MatrixLineJob& job, bool is_right, int tile, int halves,
                           int parity) const {
    const LineSet& set = is_right ? job.right : job.left;
    const bool is_filter = is_right && !kIsWeight;
    const LinePlace line = share_.operand(job, is_right, tile);
    uint32_t pair = 0;
    sync_wavefront();
    for_stretches(job, set, line, halves, is_filter, [&](const auto& stretch) CONVKIT_FLATTENED {
      pair = larger_magnitudes(pair, stretch.load());
    });
    const bool next_is_right = is_right && kIsWeight;
    for_stretches(job, next_is_right ? job.right : job.left,
                  share_.operand(job, next_is_right, tile + 1),
                  is_filter ? job.tiling.signal_halves : halves, false,
                  [](const auto& stretch) CONVKIT_FLATTENED { stretch.prefetch(); });
    uint32_t largest =
        largest_of_lanes(larger<uint32_t>(pair >> kHalfBits, static_cast<uint16_t>(pair)));
    if (largest >= Magnitudes<uint16_t>(kHuge, DType::kBFloat16).least) {
      const bool keeps_local = !is_right && !kIsWeight;
      const Magnitudes<uint16_t> among(keeps_local ? kHuge : kNonFinite, DType::kBFloat16);
      int troubles = 0;
      largest = 0;
      for_stretches(job, set, line, halves, is_filter, [&](const auto& stretch) CONVKIT_FLATTENED {
        troubles |= stretch.screen(among, largest);
      });
      if (troubles != 0)
        atomicOr(&Passes::notes(own_share()).troubles, keeps_local ? troubles : kSpoiled);
      largest = largest_of_lanes(largest);
    }
    if (own_lane() == 0) atomicMax(&Passes::notes(own_slot()).largest[parity], largest);
    __syncthreads();
    const int slot = unhoisted(thread_index());
    if (slot < kMostLineSlots) Passes::notes(slot).largest[1 - parity] = 0;
  }

  // Ends with a barrier.
  CONVKIT_DEVICE void split_outer(int halves, int parity) const {
    if (halves == 1) {
      passes_.template split_outer<1>(parity);
    } else {
      passes_.template split_outer<2>(parity);
    }
    __syncthreads();
  }

  // From the inverted rows on.
  CONVKIT_DEVICE void store(const MatrixLineJob& job, int tile, int halves) const {
    __syncthreads();
    if (halves == 1) {
      passes_.template merge_outer<1>();
    } else {
      passes_.template merge_outer<2>();
    }
    __syncthreads();
    if (!has_results()) return;
    for_stretches(job, job.result, share_.result(job, tile, tile < share_.count), halves, kIsWeight,
                  [](const auto& stretch) CONVKIT_FLATTENED { stretch.store(); });
  }

  // Of the values value_at(own row, index). Ends with a barrier.
  template <class ValueAt>
  CONVKIT_DEVICE void note_peaks(const ValueAt& value_at) const {
    static_for<kOwnRows>([&](int i) CONVKIT_FLATTENED {
      uint32_t peak = 0;
      static_for<2 * kBlockWords>([&](int j) CONVKIT_FLATTENED {
        const Complex<float> value = value_at(i, j);
        peak = larger(peak, larger(same_bits<uint32_t>(magnitude_of(value.re)),
                                   same_bits<uint32_t>(magnitude_of(value.im))));
      });
      peak = largest_of_lanes(peak);
      if (own_lane() == 0) atomicMax(&notes_of_row(i).peak, peak);
    });
    __syncthreads();
  }
  CONVKIT_DEVICE static bool has_finite_peak(const SlotNotes& notes) {
    return is_finite(same_bits<float>(notes.peak));
  }
  CONVKIT_DEVICE static int peak_exponent(const SlotNotes& notes) {
    return larger(exponent_in_range(same_bits<float>(notes.peak)) - kPeakExponent,
                  1 - kFloatExponentBias);
  }

  // Of the results of this wavefront's slot.
  CONVKIT_DEVICE void note_scale(int exponent) const {
    constexpr float kLargestFloat16 = 65504;
    SlotNotes& notes = Passes::notes(own_slot());
    const float scale = scaled_by_power(1, exponent + passes_.closing_exponent());
    if (is_suspect(scale * kLargestFloat16 + magnitude_of(notes.bias))) notes.troubles |= kOverflow;
    notes.scale = (notes.troubles & kSpoiled) != 0 ? __builtin_nanf("") : scale;
  }

  CONVKIT_DEVICE void transform_filter(const MatrixLineJob& job,
                                       ComplexBlock (&kept)[kOwnRows]) const {
    // Only a filter of zeros has a lower peak.
    constexpr int kLeastExponent = -15;
    const auto exponent_of_peak = [](const SlotNotes& notes) CONVKIT_FLATTENED {
      return larger(peak_exponent(notes), kLeastExponent);
    };
    load(read_late(job), true, -1, job.filter_halves(), 0);
    const int exponent = Passes::sample_exponent(own_slot(), 0);
    if (leads_slot())
      Passes::notes(own_slot()).bias =
          bias_of<float>(job.correlation.bias, share_.group, share_.column);
    split_outer(job.filter_halves(), 0);
    const Inner inner;
    for_own_rows([&](int i, const ComplexBlock& twist)
                     CONVKIT_FLATTENED { kept[i] = inner.split(own_row(i), twist); });
    note_peaks([&](int i, int j) CONVKIT_FLATTENED { return value_of(kept[i], j); });
    static_for<kOwnRows>([&](int i) CONVKIT_FLATTENED {
      const float scale = power_of_two(-exponent_of_peak(notes_of_row(i)));
      scale_block(kept[i].re, scale);
      scale_block(kept[i].im, scale);
    });
    SlotNotes& notes = Passes::notes(own_slot());
    if (leads_slot()) notes.filter_exponent = exponent + exponent_of_peak(notes);
  }

  Passes passes_;
  int wavefront_;
  int first_share_;
  LineShare share_;
  ComplexBlock twists_[larger(kKeptTwists, 1)];
};

template <int kOuter, bool kIsWeight>
constexpr int kResident = RowLayout{kOuter, kIsWeight}.resident();

template <int kOuter, bool kIsWeight>
CONVKIT_KERNEL(kRowWavefronts* kWavefrontSize, (kResident<kOuter, kIsWeight>))
matrix_lines(CONVKIT_PARAMETERS(MatrixLineJob) job, int64_t first_workgroup) {
  LineRounds<kOuter, kIsWeight> rounds(job, static_cast<int>(workgroup_index(first_workgroup)));
  __syncthreads();
  if constexpr (kIsWeight) {
    rounds.correlate(job);
  } else {
    rounds.convolve(job);
  }
  rounds.mend(read_late(job));
}

template <bool kIsWeight>
void launch_lines(const MatrixLineJob& job, const Queue& queue) {
  with_constant(OuterBlocks{}, job.tiling.layout.outer, [&](auto outer) {
    constexpr int kOuter = decltype(outer)::value;
    constexpr int kBytes = RowLayout{kOuter, kIsWeight}.bytes();
    if constexpr (kBytes <= kSharedBytesCeiling) {
      launch(matrix_lines<kOuter, kIsWeight>,
             {ceil_div(job.shares, job.tiling.shares_at_once()),
              kRowWavefronts * queue.device.wavefront_size, kBytes},
             queue, job);
    } else {
      throw_not_compiled(kOuter);
    }
  });
}

}  // namespace

void MatrixLines::run(const Problem& problem, const Config& config, char* workspace,
                      const Queue& queue) {
  const LineDeal deal(problem, config, workspace);
  const MatrixLineJob job(deal, RowTiling(deal.correlation, config.width), config.width,
                          problem.geometry.filters() * deal.splits, queue.device);
  deal.run(problem, queue, [&] {
    (problem.result == Role::kWeight ? launch_lines<true> : launch_lines<false>)(job, queue);
  });
}

}  // namespace convkit::gpu
