// One thread's samples of a line: those at member, member + members, and so on.
#pragma once

#include "gpu/device/lanes.h"
#include "gpu/fused_lines/transform.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/samples.h"
#include "gpu/shared/screening.h"

namespace convkit::gpu {

// A TileSet of tiles that are one row high, in 32 bits.
struct LineSet {
  char* data;
  DType dtype;
  int group_stride;
  int first_stride;   // of the index that a filter's lines share
  int second_stride;  // of the sample, or of a filter's other channel
  int row_stride;
  int row_offset;
  int rows;
  int stride;
  int offset;
  int count;
  int step;
  int advance;
  int span;
  Divider by_column;
  Divider by_row;

  LineSet(const TileSet& set, bool minor_is_first)
      : data(static_cast<char*>(set.data)),
        dtype(set.dtype),
        group_stride(static_cast<int>(set.group_stride)),
        first_stride(static_cast<int>(minor_is_first ? set.minor_stride : set.major_stride)),
        second_stride(static_cast<int>(minor_is_first ? set.major_stride : set.minor_stride)),
        row_stride(static_cast<int>(set.y.stride)),
        row_offset(set.y.offset),
        rows(set.y.count),
        stride(static_cast<int>(set.x.stride)),
        offset(set.x.offset),
        count(set.x.count),
        step(set.x.step),
        advance(set.x.advance),
        span(set.x.span),
        by_column(set.x.tiles),
        by_row(set.y.tiles) {}
};

class LineSamples {
 public:
  // The line lies `shift` elements further on than its set says. If it does not exist, it is empty.
  CONVKIT_DEVICE LineSamples(const LineSet& set, int group, int channel, int tile, bool exists,
                             int64_t shift, const Divider& by_members, int member)
      : set_(set),
        members_(unhoisted(static_cast<int>(by_members.divisor))),
        member_(unhoisted(member)) {
    start_ = set.by_column.take_digit(tile) * set.advance - set.offset;
    const int row = set.by_row.take_digit(tile) - set.row_offset;
    const bool is_empty = !both(exists, is_within(row, set.rows));
    const int offset = is_empty ? 0
                                : group * set.group_stride + channel * set.first_stride +
                                      tile * set.second_stride + row * set.row_stride;
    first_ = set.data + (offset + shift) * element_bytes(set.dtype);
    span_ = is_empty ? 0 : set.span;
    begin_ = by_members.multiples_below(-start_ - member);
    end_ = by_members.multiples_below(smaller(set.count - start_, span_) - member);
  }

  // Without gaps between them, the samples go straight to or from registers. Others stop over at
  // the thread's own places in the line.
  CONVKIT_DEVICE bool is_dense() const { return set_.step == 1; }

  CONVKIT_DEVICE void load_dense(LineValues& z) const {
    uint32_t words[kValues] = {};
    with_bits<float>(set_.dtype, [&](auto bits) CONVKIT_FLATTENED {
      for_dense<decltype(bits)>([&](int i, const auto* sample, bool present) CONVKIT_FLATTENED {
        if (present) words[i] = load_word(sample);
      });
    });
    with_element<float>(set_.dtype, [&](auto element) CONVKIT_FLATTENED {
      using Element = decltype(element);
      static_for<kValues>([&](int i) CONVKIT_FLATTENED {
        if constexpr (std::is_same_v<Element, float>) {
          value(z, i) = same_bits<float>(words[i]);
        } else {
          value(z, i) = widen(Element{static_cast<uint16_t>(words[i])});
        }
      });
    });
  }

  // Returns the troubles of the samples, if it screens them.
  CONVKIT_DEVICE int load_singly(const LineTransform& line, bool screens, LineValues& z) const {
    constexpr int kInFlight = 8;
    int troubles = 0;
#pragma unroll 1
    for (int first = 0; first < kValues; first += kInFlight) {
      float values[kInFlight] = {};
      static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
        const int index = index_of(first + i);
        if (index >= 0) values[i] = value_at<float>(first_, set_.dtype, index * set_.stride);
      });
      static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
        if (screens) troubles |= screen(values[i]);
        stop_of(line, first + i) = values[i];
      });
    }
    static_for<kLineRadix>([&](int i) CONVKIT_FLATTENED { z[i] = line.own(i); });
    return troubles;
  }

  // Returns whether all that it has stored were finite before they were scaled.
  CONVKIT_DEVICE bool store(const LineTransform& line, LineValues& z, float scale,
                            float bias) const {
    float nothing = 0;
    if (!is_dense()) static_for<kLineRadix>([&](int i) CONVKIT_FLATTENED { line.own(i) = z[i]; });
    with_element<float>(set_.dtype, [&](auto element) CONVKIT_FLATTENED {
      using Element = decltype(element);
      if (is_dense()) {
        for_dense<Element>([&](int i, Element* sample, bool present) CONVKIT_FLATTENED {
          nothing += value(z, i) * 0;
          const Element result = narrowed<Element>(value(z, i) * scale + bias);
          if (present) store_global(sample, result);
        });
        return;
      }
#pragma unroll 1
      for (int i = 0; i < kValues; ++i) {
        const int index = index_of(i);
        if (index < 0) continue;
        nothing += stop_of(line, i) * 0;
        narrow(stop_of(line, i) * scale + bias,
               reinterpret_cast<Element*>(first_)[index * set_.stride]);
      }
    });
    return nothing == 0;
  }

  // Into the cache.
  CONVKIT_DEVICE void prefetch_all() const {
    constexpr int kCacheLineBytes = 128;
    if (set_.stride != 1 || !is_dense()) return;
    const int size = element_bytes(set_.dtype);
    const int first = larger(start_, 0);
    const int bytes = (smaller(start_ + span_, set_.count) - first) * size;
#pragma unroll 1
    for (int offset = member_ * kCacheLineBytes; offset < bytes;
         offset += members_ * kCacheLineBytes)
      prefetch(first_ + int64_t{first} * size + offset);
  }

 private:
  static constexpr int kValues = 2 * kLineRadix;

  CONVKIT_DEVICE static float& value(LineValues& z, int index) {
    return index < kLineRadix ? z[index].re : z[index - kLineRadix].im;
  }
  CONVKIT_DEVICE static float& stop_of(const LineTransform& line, int index) {
    Complex<float>& place = line.own(index % kLineRadix);
    return index < kLineRadix ? place.re : place.im;
  }

  // Negative if no sample lies there.
  CONVKIT_DEVICE int index_of(int value) const {
    const int place = member_ + value * members_;
    const int index = sample_index(start_ + place, set_.step);
    return both(place < span_, index < set_.count) ? index : -1;
  }

  // Calls visit(index of the value, sample, whether it exists). Half of a causal line is padding,
  // so runs that the whole wavefront lacks are skipped.
  template <class Element, class Visit>
  CONVKIT_DEVICE void for_dense(const Visit& visit) const {
    constexpr int kRun = 8;
    const auto below = [](int count) CONVKIT_FLATTENED {
      return count >= kValues ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
    };
    const uint64_t present = below(end_) & ~below(begin_);
    const auto stride = set_.stride;
    char* const own =
        first_ + int64_t{start_ + member_} * stride * static_cast<int>(sizeof(Element));
    static_for<kValues / kRun>([&](int run) CONVKIT_FLATTENED {
      const auto bits = static_cast<uint8_t>(present >> run * kRun);
      if (!any_lane(bits != 0)) return;
      static_for<kRun>([&](int i) CONVKIT_FLATTENED {
        const int index = run * kRun + i;
        visit(index,
              reinterpret_cast<Element*>(
                  stepped(own, members_ * stride, index * static_cast<int>(sizeof(Element)))),
              (bits >> i & 1) != 0);
      });
    });
  }

  const LineSet& set_;
  int members_;
  int member_;
  char* first_;  // of the row
  int start_;    // the sample at the tile's first place, times the step
  int span_;
  // The values that have samples, if those are dense.
  int begin_;
  int end_;
};

}  // namespace convkit::gpu
