// Each task packs blocks of two matrices, multiplies them, and stores its part of the third.
#include "cpu/patch_gemm/block_product.h"
#include "cpu/patch_gemm/matrices.h"
#include "cpu/shared/long_sums.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

int64_t size_of(Range range) { return range.stop - range.first; }

Range block_of(int64_t index, int64_t size, int64_t total) {
  return {index * size, smaller((index + 1) * size, total)};
}

// One axis of a task that makes the input.
struct SheetAxis {
  Range targets;
  Range pixels;
  int64_t origin;  // the target at which the sheet starts

  SheetAxis(const Axis& axis, int64_t index, int64_t cells) {
    const CellAxis all(axis);
    const int64_t first = all.first + index * cells;
    targets = {larger(first * axis.stride - axis.padding, 0),
               smaller((first + cells) * axis.stride - axis.padding, axis.input)};
    pixels.first = larger(first - all.halo, 0);
    pixels.stop = larger(smaller(first + cells, axis.output), pixels.first);
    origin = pixels.first * axis.stride - axis.padding;
  }
};

template <class Element>
class Engine {
 public:
  Engine(const Problem& problem, const PatchGemm::Config& config, char* workspace, int64_t thread)
      : problem_(problem), geometry_(problem.geometry), config_(config), layout_(problem, config) {
    const auto section = [&](int64_t offset) {
      return reinterpret_cast<Real*>(workspace + thread * layout_.thread_bytes + offset);
    };
    left_ = section(layout_.left);
    right_ = section(layout_.right);
    sums_ = section(layout_.sums);
    totals_ = section(layout_.totals);
    sheets_ = section(layout_.sheets);
    // Products read past a block's edge. Subnormal numbers there would slow them.
    std::fill(left_, totals_, Real{0});
    if (!problem.transposed()) std::fill_n(sheets_, kWidth * layout_.left_pitch, Real{0});
  }

  void run(int64_t task) const {
    const int64_t across = take_digit(task, layout_.across);
    const int64_t down = take_digit(task, layout_.down);
    const int64_t layer = take_digit(task, layout_.layers);
    const Matrices<Element> matrices(problem_, task);
    if (problem_.transposed()) return make_input(matrices, layer, down, across);
    const Range channels = block_of(down, layout_.rows, geometry_.outputs);
    if (problem_.result == Role::kOutput)
      return make_output(matrices, channels, block_of(across, layout_.columns, layout_.pixels));
    make_weight(matrices, channels, block_of(across, layout_.columns, layout_.terms));
  }

 private:
  using Real = Arithmetic<Element>;
  static constexpr int64_t kWidth = kLanes<Real>;

  // pack(steps, product) fills both operands for one part of the sums, or points to where they lie.
  template <class Pack>
  void multiply(int64_t rows, int64_t columns, const Pack& pack) const {
    const bool by_steps = problem_.transposed();
    BlockProduct<Real> product{left_,
                               by_steps ? 1 : layout_.left_pitch,
                               by_steps ? layout_.left_pitch : 1,
                               right_,
                               sums_,
                               layout_.pitch};
    LongSums<Real> sums(sums_, totals_, rows * layout_.pitch / kWidth);
    for (int64_t part = 0; part < layout_.parts(); ++part) {
      const Range steps = block_of(part, kLongestPlainSum, layout_.depth);
      pack(steps, product);
      sums.start_part();
      product.run(rows, columns, size_of(steps), /*adds=*/part > 0);
    }
    sums.finish();
  }

  void make_output(const Matrices<Element>& matrices, Range channels, Range pixels) const {
    multiply(size_of(channels), size_of(pixels), [&](Range terms, BlockProduct<Real>& product) {
      // A ragged block is copied, as products read past its edge.
      if (reads_filters_in_place(problem_) && size_of(channels) % kProductRows == 0) {
        product.left = reinterpret_cast<const Real*>(matrices.filter(channels.first)) + terms.first;
        product.left_row = problem_.weight.outer;
      } else {
        matrices.read_weight(channels, terms, left_, layout_.left_pitch);
      }
      for (int64_t pixel = pixels.first; pixel < pixels.stop; pixel += kWidth) {
        matrices.read_patches({pixel, smaller(pixel + kWidth, pixels.stop)}, terms, sheets_,
                              layout_.left_pitch);
        transpose_patches(size_of(terms), right_ + (pixel - pixels.first));
      }
    });
    const Runs runs = matrices.pixel_runs(pixels);
    const Real* sums = sums_;
    for (int64_t channel = channels.first; channel < channels.stop; ++channel) {
      runs.for_each([&](const Run& run) {
        write_run(sums + run.at, matrices.bias(channel), run.count,
                  matrices.output_at(channel, run), problem_.output.column);
      });
      sums += layout_.pitch;
    }
  }

  void transpose_patches(int64_t terms, Real* to) const {
    const int64_t from_pitch = layout_.left_pitch;
    const int64_t to_pitch = layout_.pitch;
    for (int64_t term = 0; term < terms; term += kWidth) {
      Simd<Real> square[kWidth];
      static_for<kWidth>([&](int i) CONVKIT_FLATTENED {
        square[i] = load<Real>(sheets_ + i * from_pitch + term);
      });
      transpose<Real>(square);
      static_for<kWidth>([&](int i)
                             CONVKIT_FLATTENED { store(to + (term + i) * to_pitch, square[i]); });
    }
  }

  void make_weight(const Matrices<Element>& matrices, Range filters, Range terms) const {
    multiply(size_of(filters), size_of(terms), [&](Range pixels, auto& /*product*/) {
      matrices.read_output(filters, pixels, left_, layout_.left_pitch);
      matrices.read_patches(pixels, terms, right_, layout_.pitch);
    });
    matrices.for_each_weight_run(filters, terms, [&](int64_t row, const Run& run, Element* taps) {
      write_run(sums_ + row * layout_.pitch + run.at, Real{0}, run.count, taps,
                problem_.weight.column);
    });
  }

  // The patches are added up on a sheet for each channel.
  void make_input(const Matrices<Element>& matrices, int64_t layer, int64_t down,
                  int64_t across) const {
    const int64_t sample = take_digit(layer, geometry_.batch);
    const Range channels = block_of(layer, config_.channels, geometry_.inputs);
    const SheetAxis y(geometry_.y, down, config_.rows);
    const SheetAxis x(geometry_.x, across, config_.columns);
    const int64_t area = layout_.sheet_rows * layout_.sheet_columns;
    std::fill_n(sheets_, size_of(channels) * area, Real{0});

    const int64_t pixels = size_of(y.pixels) * size_of(x.pixels);
    const int64_t first_term = channels.first * geometry_.taps();
    const int64_t term_count = size_of(channels) * geometry_.taps();
    for (int64_t block = 0; pixels > 0 && block * layout_.columns < term_count; ++block) {
      const Range terms = block_of(block, layout_.columns, term_count);
      multiply(pixels, size_of(terms), [&](Range filters, auto& /*product*/) {
        if (block == 0 || layout_.parts() > 1) read_sources(matrices, filters, sample, y, x);
        matrices.read_weight(filters, {first_term + terms.first, first_term + terms.stop}, right_,
                             layout_.pitch);
      });
      add_patches(matrices.term_runs(terms), size_of(y.pixels), size_of(x.pixels));
    }

    const Strided& input = problem_.input;
    for (int64_t channel = channels.first; channel < channels.stop; ++channel) {
      const Real* const sheet =
          sheets_ + (channel - channels.first) * area + (x.targets.first - x.origin);
      Element* const plane = matrices.input_plane(sample, channel) + x.targets.first * input.column;
      for (int64_t row = y.targets.first; row < y.targets.stop; ++row) {
        write_run(sheet + (row - y.origin) * layout_.sheet_columns, matrices.bias(channel),
                  size_of(x.targets), plane + row * input.row, input.column);
      }
    }
  }

  void read_sources(const Matrices<Element>& matrices, Range channels, int64_t sample,
                    const SheetAxis& y, const SheetAxis& x) const {
    const int64_t width = size_of(x.pixels);
    for (int64_t channel = channels.first; channel < channels.stop; ++channel) {
      Real* to = left_ + (channel - channels.first) * layout_.left_pitch;
      for (int64_t row = y.pixels.first; row < y.pixels.stop; ++row, to += width) {
        read_run(matrices.output_at(channel, {0, sample, row, x.pixels.first, width}),
                 problem_.output.column, width, to);
      }
    }
  }

  __attribute__((noinline)) void add_patches(const Runs& terms, int64_t height,
                                             int64_t width) const {
    const int64_t pitch = layout_.pitch;
    const int64_t stride = geometry_.x.stride;
    for (int64_t row = 0; row < height; ++row) {
      terms.for_each([&](const Run& run) CONVKIT_FLATTENED {
        const int64_t line = run.outer * layout_.sheet_rows + row * geometry_.y.stride + run.row;
        const Real* from = sums_ + row * width * pitch + run.at;
        Real* to = sheets_ + line * layout_.sheet_columns + run.column;
        int64_t tap = 0;
        const int64_t whole = run.count / kWidth * kWidth;
        for (int64_t pixel = 0; pixel < width && whole > 0; ++pixel) {
          for (tap = 0; tap < whole; tap += kWidth) {
            Real* const at = to + pixel * stride + tap;
            store(at, load<Real>(at) + load<Real>(from + pixel * pitch + tap));
          }
        }
        for (; tap < run.count; ++tap) {
          for (int64_t pixel = 0; pixel < width; ++pixel)
            to[pixel * stride + tap] += from[pixel * pitch + tap];
        }
      });
    }
  }

  const Problem& problem_;
  const Geometry& geometry_;
  PatchGemm::Config config_;
  PatchGemmLayout layout_;
  Real* left_;
  Real* right_;
  Real* sums_;
  Real* totals_;
  Real* sheets_;
};

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void PatchGemm::run<Isa::CONVKIT_ISA>(const Problem& problem, const Config& config, char* workspace,
                                      const Pool& pool) {
  const int64_t count = problem.geometry.groups * PatchGemmLayout(problem, config).group_tasks();
  pool.run(config.threads, [&](int64_t thread) {
    with_any_element(problem.dtype, [&](auto element) {
      const CONVKIT_ISA::Engine<decltype(element)> engine(problem, config, workspace, thread);
      const Range tasks = Range::part(count, thread, config.threads);
      for (int64_t task = tasks.first; task < tasks.stop; ++task) engine.run(task);
    });
  });
}

}  // namespace convkit::cpu
