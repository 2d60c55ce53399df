// What the two fused kernels share: their parameters and the tables after their spectra.
#pragma once

#include "gpu/chip/fused_layout.h"
#include "gpu/chip/loud_rows.h"
#include "gpu/chip/tile_edges.h"
#include "gpu/chip/tile_fft.h"
#include "gpu/device/short_moves.h"
#include "gpu/shared/mending.h"

namespace convkit::gpu {

// Where shared memory holds few tiles, a lower bound on the threads leaves each more registers.
template <class SharedBytes>
constexpr int threads_of_fitting_tiles(int side, int most_threads, const SharedBytes& bytes_of) {
  int slots = most_threads / side;
  while (slots > 1 && bytes_of(slots) > kSharedBytesCeiling) --slots;
  return round_up(slots * side, kWidestWavefront);
}

constexpr int fused_threads(int side, bool takes_channels = false) {
  return threads_of_fitting_tiles(
      side, takes_channels ? channel_tile_threads(side) : chip_tile_threads(side),
      [=](int slots) { return fused_shared_bytes(side, slots, 1, takes_channels); });
}

// Each holds bins 0 and 1 of all its lines, then bins 2 and 3, and so on.
struct ReadySpectra {
  Complex<float>* data;  // null if both operands are transformed in the fused kernel
  int* flags;            // the troubles of their samples; null if those are not screened
  bool is_left;
  void* loud = nullptr;  // with flags

  template <int kSide>
  CONVKIT_DEVICE LoudRows<kSide>* loud_rows(int64_t tile) const {
    return static_cast<LoudRows<kSide>*>(loud) + tile * kSide;
  }

  template <int kSide>
  CONVKIT_DEVICE Complex<float>* of(int64_t tile) const {
    return data + tile * (kSide * kSide / 2);
  }

  // Calls take(bin, value) for those of one line.
  template <int kSide, class Take>
  CONVKIT_DEVICE void read(int64_t tile, int line, const Take& take) const {
    const BinPair* const pairs = pairs_of<kSide>(tile, line);
    static_for<kSide / 4>([&](int i) CONVKIT_FLATTENED {
      const BinPair pair = pairs[i * kSide];
      take(2 * i, {pair.at[0], pair.at[1]});
      take(2 * i + 1, {pair.at[2], pair.at[3]});
    });
  }

  template <int kSide>
  CONVKIT_DEVICE void write(int64_t tile, int line, const Complex<float> (&z)[kSide / 2]) const {
    BinPair* const pairs = pairs_of<kSide>(tile, line);
    static_for<kSide / 4>([&](int i) CONVKIT_FLATTENED {
      store_to_global(pairs + i * kSide,
                      BinPair{z[2 * i].re, z[2 * i].im, z[2 * i + 1].re, z[2 * i + 1].im});
    });
  }

  // Each of a tile's kSide threads asks the cache for its share.
  template <int kSide>
  CONVKIT_DEVICE void fetch(int64_t tile, int line) const {
    constexpr int kValuesPerFetch = kFetchBytes / sizeof(Complex<float>);
    static_for<kSide / 2 / kValuesPerFetch>([&](int i) CONVKIT_FLATTENED {
      prefetch(of<kSide>(tile) + (i * kSide + line) * kValuesPerFetch);
    });
  }

  // Adds the troubles of `count` tiles to `flag`.
  CONVKIT_DEVICE void pass_on_flags(int64_t first, int count, int* flag) const {
    for (int i = thread_index(); flags != nullptr && i < count; i += workgroup_size()) {
      if (flags[first + i] != 0) atomicOr(flag, flags[first + i]);
    }
  }

 private:
  using BinPair = Values<float, 4>;

  template <int kSide>
  CONVKIT_DEVICE BinPair* pairs_of(int64_t tile, int line) const {
    static_assert(kSide % 4 == 0);
    return reinterpret_cast<BinPair*>(of<kSide>(tile)) + line;
  }
};

// Launches their transforms, if there are any.
ReadySpectra make_spectra(const Correlation& correlation, const FusedConfig& config,
                          char* workspace, const Queue& queue);

struct FusedJob : MendingPlan {
  ReadySpectra ready;
  ChipLayout layout;
  Span loads;
  Span stores;
  int slots;
  int share;
  int items;
  int64_t shares;
  int64_t split_stride;  // between the partial sums of a weight gradient
  ColumnTest test;
  int presumed;  // troubles that no sample announces
  TileOrigins origins;

  // A workgroup mends `results` tiles.
  FusedJob(const Correlation& work, const ReadySpectra& spectra, const FusedConfig& config,
           int64_t results, const DeviceLimits& device)
      : MendingPlan(
            of_tiles(work, results, config.slots * config.side, layout_of(config).bytes(), device)),
        ready(spectra),
        layout(layout_of(config)),
        loads((spectra.is_left ? work.right : work.left).x.used()),
        stores(work.result.x.used()),
        slots(config.slots),
        share(static_cast<int>(config.share)),
        items(static_cast<int>(config.items())),
        shares(config.splits),
        split_stride(0),
        test(ColumnTest::of(work)),
        presumed(test.zeros == ZeroTest::kNone ? kZero : 0),
        origins(work.left) {}

  static ChipLayout layout_of(const FusedConfig& config) {
    return fused_layout(config.side, config.slots, config.takes_channels);
  }

  LaunchShape shape(const FusedConfig& config, int64_t outputs) const {
    return {outputs * shares, slots * config.side, config.shared_bytes(),
            config.ready == Ready::kNone ? Start::kInTurn : Start::kEarly};
  }

  CONVKIT_DEVICE const TileSet& operand(bool is_right) const {
    return is_right ? correlation.right : correlation.left;
  }

  // How the samples of an operand's tile lie, and what becomes of the margins of a result's.
  template <bool kIsBounded>
  CONVKIT_DEVICE auto lying(bool is_right, int tile, const int* rows) const {
    if constexpr (kIsBounded) {
      return EchoedSamples{rows, operand(is_right).x.echoes, origins.of(tile).x};
    } else {
      return DenseSamples{};
    }
  }
  template <bool kIsBounded>
  CONVKIT_DEVICE auto fold(int tile) const {
    return fold_of<kIsBounded>(correlation.result, origins.of(tile));
  }
};

struct FusedTables {
  TileStrides left;
  TileStrides right;
  TileStrides result;

  CONVKIT_DEVICE static FusedTables& of(const FusedJob& job) {
    return *reinterpret_cast<FusedTables*>(shared_memory() + job.layout.bytes());
  }

  CONVKIT_DEVICE TileView* views() { return reinterpret_cast<TileView*>(this + 1); }

  // The troubles that the workgroup has met.
  CONVKIT_DEVICE int* flag(const FusedJob& job) {
    return reinterpret_cast<int*>(views() + 2 * job.items);
  }

  // Of the columns of a slot. A second set follows the first.
  template <int kSide>
  CONVKIT_DEVICE LoudRows<kSide>* loud_rows(const FusedJob& job, int slot) {
    return reinterpret_cast<LoudRows<kSide>*>(reinterpret_cast<Packet*>(flag(job)) + 1) +
           slot * kSide;
  }

  // Only under a boundary. Rounds take two sets in turn.
  template <int kSide>
  CONVKIT_DEVICE int* row_table(const FusedJob& job, bool is_odd_round, int slot) {
    return reinterpret_cast<int*>(loud_rows<kSide>(job, loud_row_sets(kSide) * job.slots)) +
           ((is_odd_round ? job.slots : 0) + slot) * kSide;
  }

  // All but the views.
  CONVKIT_DEVICE void fill(const FusedJob& job) {
    if (thread_index() != 0) return;
    left = TileStrides::of(job.correlation.left);
    right = TileStrides::of(job.correlation.right);
    result = TileStrides::of(job.correlation.result);
    *flag(job) = job.presumed;
  }

  // At the end of a kernel: those that call for mending.
  CONVKIT_DEVICE int troubles(const FusedJob& job) {
    static_assert(kMostTilesPerWorkgroup <= kMostRegionsAtOnce);
    __syncthreads();
    return *flag(job) & job.mending.possible;
  }
};

}  // namespace convkit::gpu
