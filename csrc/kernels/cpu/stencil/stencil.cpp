// The stencil on images: depthwise layers without stride or dilation, a tile at a time.
#include "cpu/stencil/algorithm.h"
#include "cpu/stencil/patches.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

template <class Real>
class Engine {
 public:
  Engine(const Problem& problem, const Stencil::Config& config)
      : correlation_(correlation_of(problem, config.tile)), layout_(correlation_, kSimdBytes) {}

  void run(const Stencil::Config& config, char* workspace, const Pool& pool) const {
    for_each_filter<Real>(
        correlation_, config.threads, pool,
        [&](int64_t thread, int64_t group, Range rows, int64_t column) {
          auto* const buffer = reinterpret_cast<Vector*>(workspace + thread * layout_.thread_bytes);
          for (int64_t row = rows.first; row < rows.stop; ++row)
            make_result(group, row, column, row == rows.first, buffer);
        });
  }

 private:
  using Vector = Simd<Real>;

  // An output has one term, so its filter stays in the buffer from the first row on.
  void make_result(int64_t group, int64_t row, int64_t column, bool is_first_row,
                   Vector* buffer) const {
    const GroupWindow target =
        group_window<Real>(correlation_, correlation_.result, group, row, column);
    const Patch<Real> result = Patch<Real>::of(target, buffer + layout_.result);
    std::fill_n(result.values, result.size(), group_biases<Real>(correlation_, group, column));
    LongSums<Real> sums(result.values, buffer + layout_.totals, result.size());
    for (int64_t term = 0; term < correlation_.extents.terms; ++term) {
      const GroupWindow left =
          group_window<Real>(correlation_, correlation_.left, group, row, term);
      const GroupWindow right =
          group_window<Real>(correlation_, correlation_.right, group, column, term);
      move_patch<Real, true>(left, buffer);
      if (is_first_row) move_patch<Real, true>(right, buffer + layout_.filter);
      add_products(Patch<Real>::of(left, buffer), Patch<Real>::of(right, buffer + layout_.filter),
                   result, sums);
    }
    sums.finish();
    move_patch<Real, false>(target, result.values);
  }

  Correlation correlation_;
  SlidingLayout layout_;
};

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void Stencil::run<Isa::CONVKIT_ISA>(const Problem& problem, const Config& config, char* workspace,
                                    const Pool& pool) {
  using namespace CONVKIT_ISA;
  with_arithmetic(problem.dtype, [&](auto real) {
    Engine<decltype(real)>(problem, config).run(config, workspace, pool);
  });
}

}  // namespace convkit::cpu
