// A workgroup's tiles of pixels, step after step, through a ring of stages in shared memory.
// Each half of its threads is a team that loads the rows which it multiplies. So one team can store
// while the other multiplies.
#pragma once

#include "gpu/device/lanes.h"
#include "gpu/device/matrix_cores.h"
#include "gpu/device/short_moves.h"
#include "gpu/kept_weights/layout.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/gathered_packet.h"

namespace convkit::gpu {

struct PixelSource {
  PanelSizes sizes;
  KeptWeights::Config config;
  const void* data;
  int channels;
  // In elements. A sample's pixels are evenly spaced; in channels_last, those of all samples.
  int sample_stride;
  int pixel_stride;
  int channel_stride;
  Divider by_sample_pixels;
};

template <class Element, bool kIsPlanar, bool kIsAligned>
class PixelStream {
 public:
  using Product = CoreProduct<Element, kPanelFeatures>;

  // Starts the first loads.
  CONVKIT_DEVICE PixelStream(const PixelSource& source, int first_tile)
      : source_(source),
        team_(own_wavefront() * kWavefrontSize / kTeamThreads),
        own_place_(opaque(place_of_first_packet())) {
    enter(first_tile);
#pragma unroll 1
    for (int stage = 1; stage < source.config.stages; ++stage) load();
  }

  // The step's pixels must have arrived, and be published.
  CONVKIT_DEVICE void add_step(Product& product, const OperandTile& weights) {
    sync_team(team_, kTeamThreads);
    constexpr DepthRows kRows = kIsPlanar && kCopies ? DepthRows::kLeft : DepthRows::kNeither;
    product.template start<kRows>(tile_at(following(filling_)), weights);
    load();
    with_constant(StageCounts{}, source_.config.stages, [](auto stages) CONVKIT_FLATTENED {
      await_copies<decltype(stages)::value - 2>();
    });
    // Planes of float32 reach the matrix cores through registers.
    if (kRows == DepthRows::kNeither || !std::is_same_v<Element, float>)
      Product::publish_operands();
    product.finish();
  }

 private:
  // A plane's packets run along the pixels, which only some matrix cores can take.
  static constexpr bool kCopies = kIsAligned && (!kIsPlanar || Product::kTakesLeftDepthRows);
  static constexpr int kSize = kPacketSize<Element>;
  static constexpr int kTerms = kPacketsPerStep * kSize;
  static constexpr int kTeamThreads = kGemmThreads / 2;
  static constexpr int kTeamRows = kGemmRows / 2;
  // Neighbouring threads take neighbouring packets, and each one from every kLines-th line.
  static constexpr int kLinePackets = kIsPlanar ? kTeamRows / kSize : kPacketsPerStep;
  static constexpr int kLines = kTeamThreads / kLinePackets;
  static constexpr int kEach = kStageBytes / kVectorBytes / kGemmThreads;

  CONVKIT_DEVICE int own_line() const {
    return threadIdx.x % kTeamThreads / kLinePackets + (kIsPlanar ? 0 : team_ * kTeamRows);
  }
  CONVKIT_DEVICE int own_packet() const {
    return threadIdx.x % kLinePackets + (kIsPlanar ? team_ * kLinePackets : 0);
  }

  CONVKIT_DEVICE int place_of_first_packet() const {
    const int row = kIsPlanar
                        ? own_packet() / kPacketsPerStep * kTerms + row_of_term<Element>(own_line())
                        : own_line();
    return OperandTile::index_of(row, own_packet() % kPacketsPerStep) * kVectorBytes;
  }

  CONVKIT_DEVICE int following(int stage) const {
    return stage + 1 == source_.config.stages ? 0 : stage + 1;
  }
  CONVKIT_DEVICE int offset_of(int stage) const {
    return source_.sizes.panel_bytes() + stage * kStageBytes;
  }
  CONVKIT_DEVICE OperandTile tile_at(int stage) const {
    return {reinterpret_cast<Packet*>(shared_memory() + offset_of(stage))};
  }
  CONVKIT_DEVICE const Element* value_at(int pixel, int channel) const {
    const int within = source_.by_sample_pixels.take_digit(pixel);
    return static_cast<const Element*>(source_.data) +
           (pixel * source_.sample_stride + within * source_.pixel_stride +
            channel * source_.channel_stride);
  }

  CONVKIT_DEVICE void enter(int tile) {
    tile_ = tile;
    step_ = 0;
    const int along = own_packet() * kSize;
    const int pixel = tile * kGemmRows + (kIsPlanar ? along : own_line());
    const int channel = kIsPlanar ? own_line() : along;
    pixels_left_ = source_.sizes.pixels - pixel;
    channels_left_ = source_.channels - channel;
    next_ = value_at(pixels_left_ > 0 ? pixel : 0, channel);
  }

  CONVKIT_DEVICE void load() {
    if (tile_ < source_.sizes.tiles) {
      kCopies ? copy() : gather();
      if (++step_ == source_.sizes.steps) enter(tile_ + source_.config.splits);
    }
    close_copies();
    filling_ = following(filling_);
  }

  CONVKIT_DEVICE void copy() {
    const int lines = kIsPlanar ? (pixels_left_ > 0 ? channels_left_ : 0)
                                : (channels_left_ > 0 ? pixels_left_ : 0);
    const int jump = kLines * (kIsPlanar ? source_.channel_stride : source_.pixel_stride);
    const SharedAddress to = shared_start() + offset_of(filling_) + own_place_;
    static_for<kEach>([&](int i) CONVKIT_FLATTENED {
      copy_words<kPacketSize<uint32_t>>(to + i * kLines * kStepBytes, next_ + i * jump,
                                        i * kLines < lines);
    });
    next_ += kIsPlanar ? kEach * jump : kTerms;
    channels_left_ -= kTerms;
  }

  CONVKIT_DEVICE void gather() const {
    const int row = team_ * kTeamRows + threadIdx.x % kTeamRows;
    const int pixel = tile_ * kGemmRows + row;
    const bool exists = pixel < source_.sizes.pixels;
#pragma unroll 1
    for (int packet = threadIdx.x % kTeamThreads / kTeamRows; packet < kPacketsPerStep;
         packet += kGemmThreadsPerRow) {
      const int channel = step_ * kTerms + packet * kSize;
      tile_at(filling_).at(row, packet) =
          gathered_packet(value_at(exists ? pixel : 0, channel), source_.channel_stride,
                          exists ? source_.channels - channel : 0);
    }
  }

  const PixelSource& source_;
  int team_;
  int own_place_;  // within a stage
  // Of the next load. The stage after that one is in use.
  int filling_ = 0;
  int tile_ = 0;
  int step_ = 0;
  int pixels_left_ = 0;
  int channels_left_ = 0;
  const Element* next_ = nullptr;
};

}  // namespace convkit::gpu
