// Moves a box of cells between a tensor and shared memory. Two tables tell where each cell and each
// feature lies, so that any layout costs a value one sum and one test.
#pragma once

#include "gpu/cell_gemm/layout.h"
#include "gpu/device/blocks.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/lookahead.h"

namespace convkit::gpu {

// What a cell or a feature adds to a value's place. The value exists unless the two share a flag.
struct alignas(kSpotBytes) Spot {
  // All features have the first, and all cells the second.
  static constexpr uint32_t kNoCell = 1;
  static constexpr uint32_t kNoFeature = 2;
  // A cell at that end of an axis, and the phases that it lacks. Each axis has its own two.
  static constexpr uint32_t kFirst = 4;
  static constexpr uint32_t kLast = 8;

  uint32_t offset;  // that of a value which exists fits 31 bits
  uint32_t flags;

  CONVKIT_DEVICE bool has(const Spot& feature) const { return (flags & feature.flags) == 0; }
};

struct CellPlace {
  int cells[kCellAxes];
  int sample;
  int group;
};

struct Feature {
  int phases[kCellAxes];
  int channel;
  bool exists;
};

template <class Body>
CONVKIT_DEVICE void for_axes(const Body& body) {
  static_for<kCellAxes>(body);
}

class CellMover {
 public:
  CellTensor tensor;
  StagedBox staged;

  CellMover(const CellTensor& of, const StagedBox& box, int batch)
      : tensor(of),
        staged(box),
        moves_(of, box),
        lookahead_({of.data, of.outer, of.channel, of.axes[1].stride, of.axes[0].stride,
                    of.axes[2].stride},
                   of.axes[0].size, of.axes[1].size == 1, of.element_bytes),
        batch_(batch),
        by_inner_channel_(of.is_interleaved ? of.channels : 1),
        by_together_(moves_.together),
        by_place_(moves_.places),
        by_piece_(box.packets * of.packet_features() / moves_.piece) {
    for (int axis = 0; axis < kCellAxes; ++axis) {
      const CellAxis& along = of.axes[axis];
      by_side_[axis] = Divider(box.box.sides[axis]);
      by_phase_[axis] = Divider(along.phases);
      last_phases_[axis] = (along.size - 1 + along.skipped) % along.phases;
    }
  }

  // The box's cell of that index, if its first lies at `place`.
  CONVKIT_DEVICE CellPlace cell_at(CellPlace place, int index) const {
    for_axes([&](int axis) CONVKIT_FLATTENED {
      place.cells[axis] += by_side_[axis].take_small_digit(index);
    });
    place.sample = index < staged.box.samples ? place.sample + index : batch_;
    return place;
  }

  CONVKIT_DEVICE Feature feature_at(int index) const {
    Feature feature;
    feature.exists = index < tensor.features;
    const int inner = by_inner_channel_.take_digit(index);
    for_axes([&](int axis)
                 CONVKIT_FLATTENED { feature.phases[axis] = by_phase_[axis].take_digit(index); });
    feature.channel = inner + index;
    return feature;
  }

  CONVKIT_DEVICE Spot spot_of(const CellPlace& place) const {
    Spot spot{static_cast<uint32_t>(place.sample) * tensor.outer +
                  static_cast<uint32_t>(place.group) * tensor.channels * tensor.channel,
              Spot::kNoFeature | (place.sample < batch_ ? 0 : Spot::kNoCell)};
    for_axes([&](int axis) CONVKIT_FLATTENED {
      const CellAxis& along = tensor.axes[axis];
      const int cell = place.cells[axis];
      spot.offset += (static_cast<uint32_t>(cell) * along.phases - along.skipped) * along.stride;
      if (!is_within(cell, along.cells)) spot.flags |= Spot::kNoCell;
      if (cell == 0) spot.flags |= Spot::kFirst << 2 * axis;
      if (cell == along.cells - 1) spot.flags |= Spot::kLast << 2 * axis;
    });
    return spot;
  }

  CONVKIT_DEVICE Spot spot_of(const Feature& feature) const {
    Spot spot{static_cast<uint32_t>(feature.channel) * tensor.channel,
              Spot::kNoCell | (feature.exists ? 0 : Spot::kNoFeature)};
    for_axes([&](int axis) CONVKIT_FLATTENED {
      const int phase = feature.phases[axis];
      spot.offset += static_cast<uint32_t>(phase) * tensor.axes[axis].stride;
      if (phase < tensor.axes[axis].skipped) spot.flags |= Spot::kFirst << 2 * axis;
      if (phase > last_phases_[axis]) spot.flags |= Spot::kLast << 2 * axis;
    });
    return spot;
  }

  template <class T>
  CONVKIT_DEVICE T* at(uint32_t offset, int element_bytes) const {
    return reinterpret_cast<T*>(static_cast<char*>(tensor.data) +
                                int64_t{static_cast<int>(offset)} * element_bytes);
  }

  // A barrier lies between these two and a move.
  CONVKIT_DEVICE void list_cells(const CellPlace& first) const {
#pragma unroll 1
    for (int i = thread_index(); i < moves_.places; i += workgroup_size())
      cells()[i] = spot_of(cell_at(first, moves_.turns ? i * kTurnedCells : i));
  }
  CONVKIT_DEVICE void list_features(int first) const {
    if (moves_.turns) return;
#pragma unroll 1
    for (int i = thread_index(); i * moves_.piece < staged.packets * tensor.packet_features();
         i += workgroup_size())
      features()[i] = spot_of(feature_at(first + i * moves_.piece));
  }

  // What a later move() will load. One wavefront calls it.
  CONVKIT_DEVICE void prefetch(const CellPlace& first, int first_feature) const {
    constexpr int kMostInterleavedChunks = 2;  // more might not stay in the cache
    const int count = staged.packets * tensor.packet_features();
    if (tensor.is_interleaved && tensor.features > kMostInterleavedChunks * count) return;
    Span pixels[kCellAxes];
    for_axes([&](int axis) CONVKIT_FLATTENED {
      const CellAxis& along = tensor.axes[axis];
      const int start = first.cells[axis] * along.phases - along.skipped;
      const int stop = smaller(start + staged.box.sides[axis] * along.phases, along.size);
      pixels[axis] = {larger(start, 0), larger(stop - larger(start, 0), 0)};
    });
    const int channel = tensor.is_interleaved ? first_feature : feature_at(first_feature).channel;
    const int last = feature_at(smaller(first_feature + count, tensor.features) - 1).channel;
    lookahead_.fetch({{first.sample, smaller(staged.box.samples, batch_ - first.sample)},
                      {first.group * tensor.channels + channel, last + 1 - channel},
                      pixels[2],
                      pixels[1],
                      pixels[0]});
  }

  // Values that the tensor lacks are loaded as zeros. The caller awaits the copies.
  template <class Element, bool kLoads>
  CONVKIT_DEVICE void move(int first_feature) const {
    constexpr int kBytes = sizeof(Element);
    if (moves_.turns) return turn<kBytes, kLoads>(first_feature);
    if constexpr (kBytes < sizeof(uint32_t)) {
      if (moves_.piece == 1)
        return kLoads                     ? load_halves()
               : moves_.stores_along_runs ? move_along_runs<uint16_t, false>()
                                          : store_halves();
    }
    with_constant(std::integer_sequence<int, 1, 2, 4>{},
                  moves_.piece * kBytes / static_cast<int>(sizeof(uint32_t)),
                  [&](auto words)
                      CONVKIT_FLATTENED { move_words<kBytes, decltype(words)::value, kLoads>(); });
  }

 private:
  static constexpr int kPacketWords = kVectorBytes / sizeof(uint32_t);
  static constexpr int kPacketHalves = 2 * kPacketWords;

  CONVKIT_DEVICE Spot* cells() const {
    return &shared_at<Spot>(shared_start() + staged.cell_table);
  }
  CONVKIT_DEVICE Spot* features() const {
    return &shared_at<Spot>(shared_start() + staged.feature_table);
  }

  // One thread's turn: a few packets of one cell.
  struct Item {
    Spot cell;
    int packet;
    SharedAddress address;
  };

  template <int kCells, int kPackets, class Visit>
  CONVKIT_DEVICE void for_items(const Visit& visit) const {
#pragma unroll 1
    for (int index = unhoisted(thread_index()); index < moves_.items; index += workgroup_size()) {
      int round = index;
      int packet = by_together_.take_small_digit(round);
      const int place = by_place_.take_small_digit(round);
      packet += round * kPackets * moves_.together;
      if (packet >= staged.packets) continue;
      visit(Item{
          {cells()[place].offset, cells()[place].flags},
          packet,
          shared_start() + staged.values + place * kCells * staged.pitch + packet * kVectorBytes});
    }
  }

  // Calls visit(index, packet, address) for those that exist.
  template <class Visit>
  CONVKIT_DEVICE void for_held(const Item& item, const Visit& visit) const {
    static_for<kHeldPackets>([&](int i) CONVKIT_FLATTENED {
      const int further = i * moves_.together;
      if (i == 0 || item.packet + further < staged.packets)
        visit(i, item.packet + further, item.address + further * kVectorBytes);
    });
  }

  template <int kBytes, int kWords, bool kLoads>
  CONVKIT_DEVICE void move_words() const {
    constexpr int kPieces = kPacketWords / kWords;
    using Piece = Values<uint32_t, kWords>;
    if constexpr (!kLoads && kWords < kPacketWords) {
      if (moves_.stores_along_runs) return move_along_runs<Piece, false>();
    } else if constexpr (kWords == kPacketWords) {
      if (moves_.packets_along_runs) return move_along_runs<Piece, kLoads>();
    }
    for_items<1, kStreamedPackets>([&](Item item) CONVKIT_FLATTENED {
      const int end = smaller(item.packet + kStreamedPackets * moves_.together, staged.packets);
#pragma unroll 1
      do {
        Piece* places[kPieces];
        bool are_present[kPieces];
        static_for<kPieces>([&](int j) CONVKIT_FLATTENED {
          const Spot& feature = features()[item.packet * kPieces + j];
          places[j] = at<Piece>(item.cell.offset + feature.offset, kBytes);
          are_present[j] = item.cell.has(feature);
        });
        const Packet packet = kLoads ? Packet{} : shared_at<Packet>(item.address);
        static_for<kPieces>([&](int j) CONVKIT_FLATTENED {
          if constexpr (kLoads) {
            copy_words<kWords>(item.address + j * sizeof(Piece), places[j], are_present[j]);
          } else {
            Piece piece;
            static_for<kWords>(
                [&](int w) CONVKIT_FLATTENED { piece.at[w] = packet.words[j * kWords + w]; });
            if (are_present[j]) store_to_global(places[j], piece);
          }
        });
        item.packet += moves_.together;
        item.address += moves_.together * kVectorBytes;
      } while (item.packet < end);
    });
  }

  // Calls visit(index, place in the tensor) for those of a packet that exist.
  template <class Visit>
  CONVKIT_DEVICE void for_halves(const Spot& cell, int packet, const Visit& visit) const {
    static_for<kPacketHalves>([&](int i) CONVKIT_FLATTENED {
      const Spot& feature = features()[packet * kPacketHalves + i];
      auto* const half = at<uint16_t>(cell.offset + feature.offset, sizeof(uint16_t));
      if (cell.has(feature)) visit(i, half);
    });
  }

  CONVKIT_DEVICE void load_halves() const {
    for_items<1, kHeldPackets>([&](const Item& item) CONVKIT_FLATTENED {
      uint32_t halves[kHeldPackets][kPacketHalves] = {};
      for_held(item, [&](int i, int index, SharedAddress /*address*/) CONVKIT_FLATTENED {
        for_halves(item.cell, index, [&](int j, const uint16_t* half) CONVKIT_FLATTENED {
          halves[i][j] = load_word(half);
        });
      });
      for_held(item, [&](int i, int /*index*/, SharedAddress address) CONVKIT_FLATTENED {
        Packet packet;
        static_for<kPacketWords>([&](int w) CONVKIT_FLATTENED {
          packet.words[w] = joined(halves[i][2 * w], 0, halves[i][2 * w + 1], 0);
        });
        shared_at<Packet>(address) = packet;
      });
    });
  }

  CONVKIT_DEVICE void store_halves() const {
    for_items<1, kHeldPackets>([&](const Item& item) CONVKIT_FLATTENED {
      for_held(item, [&](int /*i*/, int index, SharedAddress address) CONVKIT_FLATTENED {
        const Packet packet = shared_at<Packet>(address);
        for_halves(item.cell, index, [&](int j, uint16_t* half) CONVKIT_FLATTENED {
          store_to_global(half, static_cast<uint16_t>(packet.words[j / 2] >> j % 2 * kHalfBits));
        });
      });
    });
  }

  // A thread keeps to one piece of the features, and goes through the cells.
  template <class Piece, bool kLoads>
  CONVKIT_DEVICE void move_along_runs() const {
    constexpr int kAtOnce = 4;
    int first = unhoisted(thread_index());
    const int piece = by_piece_.take_small_digit(first);
    int step = workgroup_size();
    by_piece_.take_small_digit(step);
    if (first >= step) return;
    const Spot feature{features()[piece].offset, features()[piece].flags};
    const SharedAddress values = shared_start() + staged.values + piece * sizeof(Piece);
#pragma unroll 1
    for (; first < moves_.places; first += kAtOnce * step) {
      Spot spots[kAtOnce];
      SharedAddress addresses[kAtOnce];
      Piece pieces[kAtOnce];  // NOLINT(misc-const-correctness): only stores write them
      static_for<kAtOnce>([&](int i) CONVKIT_FLATTENED {
        const int place = smaller(first + i * step, moves_.places - 1);
        spots[i] = {cells()[place].offset, cells()[place].flags};
        addresses[i] = values + place * staged.pitch;
        if constexpr (!kLoads) pieces[i] = shared_at<Piece>(addresses[i]);
      });
      static_for<kAtOnce>([&](int i) CONVKIT_FLATTENED {
        Piece* const place = at<Piece>(spots[i].offset + feature.offset, tensor.element_bytes);
        const bool is_own = i == 0 || first + i * step < moves_.places;
        if constexpr (kLoads) {
          if (is_own) copy_words<kPacketWords>(addresses[i], place, spots[i].has(feature));
        } else if (both(is_own, spots[i].has(feature))) {
          store_to_global(place, pieces[i]);
        }
      });
    }
  }

  // The features are channels, and a plane's cells neighbours.
  template <int kBytes, bool kLoads>
  CONVKIT_DEVICE void turn(int first_feature) const {
    constexpr int kPlanes = kVectorBytes / kBytes;
    constexpr int kWords = kTurnedCells * kBytes / sizeof(uint32_t);
    using Row = Values<uint32_t, kWords>;
    for_items<kTurnedCells, kHeldPackets>([&](const Item& item) CONVKIT_FLATTENED {
      const Spot& cell = item.cell;
      Row rows[kHeldPackets][kPlanes] = {};
      for_held(item, [&](int i, int index, SharedAddress address) CONVKIT_FLATTENED {
        if constexpr (!kLoads) {
          Packet packets[kTurnedCells];
          static_for<kTurnedCells>([&](int x) CONVKIT_FLATTENED {
            packets[x] = shared_at<Packet>(address + x * staged.pitch);
          });
          static_for<kPlanes * kWords>([&](int j) CONVKIT_FLATTENED {
            rows[i][j / kWords].at[j % kWords] = crossed_word<kBytes>(
                [&](int x, int w) CONVKIT_FLATTENED { return packets[x].words[w]; }, j / kWords,
                j % kWords);
          });
        }
        const int first = first_feature + index * kPlanes;
        const int present = (cell.flags & Spot::kNoCell) == 0 ? tensor.features - first : 0;
        const uint32_t corner = cell.offset + static_cast<uint32_t>(first) * tensor.channel;
        static_for<kPlanes>([&](int plane) CONVKIT_FLATTENED {
          Row* const row = at<Row>(corner + static_cast<uint32_t>(plane) * tensor.channel, kBytes);
          if (plane >= present) return;
          if constexpr (kLoads) {
            rows[i][plane] = load_whole(row);
          } else {
            store_to_global(row, rows[i][plane]);
          }
        });
      });
      if constexpr (kLoads) {
        for_held(item, [&](int i, int /*index*/, SharedAddress address) CONVKIT_FLATTENED {
          static_for<kTurnedCells>([&](int x) CONVKIT_FLATTENED {
            Packet packet;
            static_for<kPacketWords>([&](int word) CONVKIT_FLATTENED {
              packet.words[word] = crossed_word<kBytes>(
                  [&](int plane, int w) CONVKIT_FLATTENED { return rows[i][plane].at[w]; }, x,
                  word);
            });
            shared_at<Packet>(address + x * staged.pitch) = packet;
          });
        });
      }
    });
  }

  // A word of one line of the transposed matrix, from word_of(line, word).
  template <int kBytes, class Words>
  CONVKIT_DEVICE static uint32_t crossed_word(const Words& word_of, int line, int word) {
    if constexpr (kBytes == sizeof(uint32_t)) {
      return word_of(word, line);
    } else {
      return joined(word_of(2 * word, line / 2), line % 2, word_of(2 * word + 1, line / 2),
                    line % 2);
    }
  }

  CellMoves moves_;
  BoxLookahead lookahead_;
  int batch_;
  int last_phases_[kCellAxes] = {};
  Divider by_side_[kCellAxes];
  Divider by_phase_[kCellAxes];
  Divider by_inner_channel_;
  Divider by_together_;
  Divider by_place_;
  Divider by_piece_;
};

}  // namespace convkit::gpu
