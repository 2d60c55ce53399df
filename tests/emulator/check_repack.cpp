#include <deque>
#include <stdexcept>

#include "checks.h"
#include "guarded_buffer.h"

namespace convkit::emulator {
namespace {

using Bits = std::vector<uint16_t>;
constexpr int64_t kQuad = 4;

// One tensor of quads, or two of pairs.
class Side {
 public:
  Side(bool is_pair, int64_t quads, const int* offsets) : quads_(quads) {
    const int tensors = is_pair ? 2 : 1;
    for (int i = 0; i < tensors; ++i) {
      buffers_.emplace_back(quads * kQuad / tensors * sizeof(uint16_t),
                            offsets[i] * sizeof(uint16_t));
    }
  }

  uint16_t* tensor(size_t index) const {
    return index < buffers_.size() ? reinterpret_cast<uint16_t*>(buffers_[index].data()) : nullptr;
  }

  uint16_t& at(int64_t quad, int64_t place) const {
    return buffers_.size() == 1 ? tensor(0)[kQuad * quad + place]
                                : tensor(place / 2)[2 * quad + place % 2];
  }

  Bits all() const {
    Bits bits;
    for (int64_t i = 0; i < quads_ * kQuad; ++i) bits.push_back(at(i / kQuad, i % kQuad));
    return bits;
  }

  void fill(unsigned char byte) const {
    for (const GuardedBuffer& buffer : buffers_) buffer.fill(byte);
  }

 private:
  int64_t quads_;
  std::deque<GuardedBuffer> buffers_;
};

}  // namespace

void check_repack(Repack::Kind kind, int64_t quads, const std::array<int, 4>& offsets,
                  Random& random) {
  constexpr int kSourcePlace[kQuad] = {0, 2, 1, 3};
  const Side source(kind == Repack::Kind::kPack, quads, &offsets[0]);
  const Side target(kind == Repack::Kind::kUnpack, quads, &offsets[2]);
  // Counting up, a large enough case holds every bit pattern.
  auto next = static_cast<uint16_t>(random.in({0, UINT16_MAX}));
  for (int64_t i = 0; i < quads * kQuad; ++i) source.at(i / kQuad, i % kQuad) = next++;
  const Bits original = source.all();
  Bits expected;
  for (int64_t i = 0; i < quads * kQuad; ++i) {
    expected.push_back(source.at(i / kQuad, kSourcePlace[i % kQuad]));
  }
  for (const Schedule& schedule : kSchedules) {
    target.fill(schedule.poison);
    repack(
        {kind, quads, {source.tensor(0), source.tensor(1)}, {target.tensor(0), target.tensor(1)}},
        schedule);
    if (source.all() != original) throw std::runtime_error("a source was written to");
    if (target.all() != expected) throw std::runtime_error("the result has the wrong bits");
  }
}

}  // namespace convkit::emulator
