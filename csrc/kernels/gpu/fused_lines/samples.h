// One thread's samples of a line: those at member, member + members, and so on.
#pragma once

#include "gpu/fused_lines/transform.h"
#include "gpu/shared/costs.h"
#include "gpu/shared/line_job.h"
#include "gpu/shared/samples.h"
#include "gpu/shared/screening.h"

namespace convkit::gpu {

template <bool kIsBounded>
class LineSamples {
 public:
  CONVKIT_DEVICE LineSamples(const LineSet& set, const LinePlace& place, const Divider& by_members,
                             int member)
      : set_(set),
        members_(unhoisted(static_cast<int>(by_members.divisor))),
        member_(unhoisted(member)),
        first_(place.first),
        start_(place.start),
        span_(place.span) {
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
        if (index >= 0)
          values[i] = value_at<float>(first_, set_.dtype, sample_of(index) * set_.stride);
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
    if (set_.stride != 1 || !is_dense()) return;
    const int size = element_bytes(set_.dtype);
    const int start = start_ - (kIsBounded ? set_.echoes.before : 0);
    const int count = kIsBounded ? smaller(set_.count, set_.echoes.samples) : set_.count;
    const int first = larger(start, 0);
    const int bytes = (smaller(start + span_, count) - first) * size;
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

  CONVKIT_DEVICE int sample_of(int index) const {
    return kIsBounded ? set_.echoes.sample_of(index) : index;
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
        constexpr int kSize = sizeof(Element);
        char* const sample =
            kIsBounded
                ? stepped(first_, sample_of(start_ + member_ + index * members_), stride * kSize)
                : stepped(own, members_ * stride, index * kSize);
        visit(index, reinterpret_cast<Element*>(sample), (bits >> i & 1) != 0);
      });
    });
  }

  const LineSet& set_;
  int members_;
  int member_;
  char* first_;
  int start_;
  int span_;
  // The values that have samples, if those are dense.
  int begin_;
  int end_;
};

}  // namespace convkit::gpu
