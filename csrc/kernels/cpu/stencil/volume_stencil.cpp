// The stencil on volumes. A thread goes down a stack of tiles, and keeps the slices that the
// filter reaches in a ring, so that each is read once.
#include "cpu/stencil/patches.h"
#include "cpu/stencil/volume_algorithm.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

// One vector of groups, for one channel of their targets.
template <class Real>
class Strand {
 public:
  using Vector = Simd<Real>;

  Strand(const Stacks& stacks, const RingLayout& layout, int64_t group, Vector* buffer)
      : work_(stacks.correlation),
        depth_(stacks.depth),
        layout_(layout),
        group_(group),
        buffer_(buffer),
        gradient_sums_(buffer + layout.filter, buffer + layout.totals,
                       layout.slice - layout.filter) {}

  void read_filter() const {
    for (int tap = 0; tap < depth_.taps; ++tap)
      move_patch<Real, true>(window(work_.right, 0, tap), filter_slice(tap));
  }

  void make_output(int64_t stack, int slice) const {
    const GroupWindow target = window(work_.result, stack, slice);
    const auto result = Patch<Real>::of(target, buffer_ + layout_.slice);
    std::fill_n(result.values, result.size(), group_biases<Real>(work_, group_, 0));
    LongSums<Real> sums(result.values, buffer_ + layout_.totals, result.size());
    for_each_term(stack, slice, work_.right, [&](const auto& signal, const auto& taps) {
      add_products(signal, taps, result, sums);
    });
    sums.finish();
    move_patch<Real, false>(target, result.values);
  }

  void clear_gradient() const {
    std::fill(buffer_ + layout_.filter, buffer_ + layout_.slice, Vector{});
  }

  void add_to_gradient(int64_t stack, int slice) {
    const GroupWindow target = window(work_.right, stack, slice);
    const auto factors = Patch<Real>::of(target, buffer_ + layout_.slice);
    move_patch<Real, true>(target, factors.values);
    for_each_term(stack, slice, work_.result, [&](const auto& signal, const auto& taps) {
      add_products(signal, factors, taps, gradient_sums_);
    });
  }

  void write_gradient() const {
    gradient_sums_.finish();
    for (int tap = 0; tap < depth_.taps; ++tap)
      move_patch<Real, false>(window(work_.result, 0, tap), filter_slice(tap));
  }

 private:
  GroupWindow window(const TileSet& set, int64_t stack, int slice) const {
    return group_window<Real>(work_, set, group_, stack, slice);
  }

  Vector* filter_slice(int tap) const { return buffer_ + layout_.filter + tap * layout_.taps_area; }

  // Calls visit(source slice, filter slice). A stack's slices come in order, from the first.
  template <class Visit>
  void for_each_term(int64_t stack, int slice, const TileSet& filters, const Visit& visit) const {
    const Span terms = depth_.terms(slice);
    auto signal = Patch<Real>::of(window(work_.left, stack, 0), nullptr);
    auto taps = Patch<Real>::of(window(filters, 0, 0), nullptr);
    for (int tap = terms.first; tap < terms.first + terms.count; ++tap) {
      const int source = slice + tap - depth_.lead;
      signal.values = buffer_ + source % depth_.taps * layout_.source_area;
      taps.values = filter_slice(tap);
      if (slice == 0 || tap == depth_.taps - 1)
        move_patch<Real, true>(window(work_.left, stack, source), signal.values);
      visit(signal, taps);
    }
  }

  const Correlation& work_;
  const Depth& depth_;
  const RingLayout& layout_;
  int64_t group_;
  Vector* buffer_;
  LongSums<Real> gradient_sums_;
};

// Strands take turns slice by slice, as they share the cache lines of channels-last pixels.
template <class Real>
void run_strands(const Stacks& stacks, Range tiles, std::vector<Strand<Real>>& strands) {
  for (const Strand<Real>& strand : strands)
    stacks.is_weight ? strand.clear_gradient() : strand.read_filter();
  for (int64_t stack = tiles.first; stack < tiles.stop; ++stack) {
    for (int slice = 0; slice < stacks.depth.targets; ++slice) {
      for (Strand<Real>& strand : strands)
        stacks.is_weight ? strand.add_to_gradient(stack, slice) : strand.make_output(stack, slice);
    }
  }
  if (!stacks.is_weight) return;
  for (const Strand<Real>& strand : strands) strand.write_gradient();
}

template <class Real>
void run_volume(const Problem& problem, const VolumeStencil::Config& config, char* workspace,
                const Pool& pool) {
  const Stacks first(problem, config.tile);
  const RingLayout layout(first, config.strands, kSimdBytes);
  const int64_t width = config.strands * kLanes<Real>;
  const int64_t groups = problem.geometry.groups;
  const auto run_share = [&](int64_t thread, Range bundles, Range tiles) {
    auto* const buffer = reinterpret_cast<Simd<Real>*>(workspace + thread * layout.thread_bytes);
    std::vector<Strand<Real>> strands;
    for (int64_t bundle = bundles.first; bundle < bundles.stop; ++bundle) {
      const Stacks stacks(problem, config.tile, bundle % problem.targets());
      const int64_t start = bundle / problem.targets() * width;
      strands.clear();
      for (int64_t group = start; group < smaller(start + width, groups); group += kLanes<Real>)
        strands.emplace_back(stacks, layout, group, buffer + strands.size() * layout.strand);
      run_strands(stacks, tiles, strands);
    }
  };
  run_split(pool, config.threads, ceil_div(groups, width) * problem.targets(), first.count,
            run_share);
}

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void VolumeStencil::run<Isa::CONVKIT_ISA>(const Problem& problem, const Config& config,
                                          char* workspace, const Pool& pool) {
  using namespace CONVKIT_ISA;
  with_arithmetic(problem.dtype,
                  [&](auto real) { run_volume<decltype(real)>(problem, config, workspace, pool); });
}

}  // namespace convkit::cpu
