#include "unfolding/slabs.h"

#include "core/workspace.h"
#include "spectral/correlation.h"

namespace convkit {
namespace {

// Whether each cell reads one slice, and that exists.
bool reads_single_slices(const Axis& z, bool transposed) {
  if (z.padding != 0) return false;
  return transposed ? z.kernel == z.stride && z.dilation == 1 && z.input <= z.output * z.stride
                    : z.kernel == 1 && (z.output - 1) * z.stride < z.input;
}

}  // namespace

Slabs::Slabs(const Problem& problem, const Slab& size, char* workspace)
    : problem_(problem),
      size_(size),
      workspace_(workspace),
      z_(phases_of(problem.geometry.z, problem.transposed())),
      sums_parts_(is_weight() && (size.samples < problem.geometry.batch || size.cells < z_.cells)),
      // The parts of a sum could leave float16's narrow range, though the sum does not.
      dtype_(sums_parts_ && problem.dtype == DType::kFloat16 ? DType::kFloat32 : problem.dtype) {
  const Geometry& geometry = problem.geometry;
  source_ = {problem.source(), geometry.groups * problem.sources(), problem.source_size(geometry.y),
             problem.source_size(geometry.x), z_.cell_step};
  target_ = {problem.target(), geometry.groups * problem.targets(), problem.target_size(geometry.y),
             problem.target_size(geometry.x), z_.period};
  const int64_t taps = problem.transposed() ? z_.most_taps() : larger(terms(0).taps, 1);
  Sections sections;
  const auto place = [&](Image& image, bool is_plain, int64_t slices) {
    const bool has_one_stride =
        size.samples == 1 || size.cells == 1 ||
        image.tensor.outer == size.cells * image.cell_step * image.tensor.slice;
    if (is_plain && has_one_stride && dtype_ == problem.dtype) return;
    image.copy = sections.add(size.samples * size.cells * slices * image.channels * image.height *
                              image.width * element_bytes(dtype_));
  };
  place(source_, reads_single_slices(geometry.z, problem.transposed()), taps);
  place(target_, true, 1);
  weights_ = geometry.filters() * taps * geometry.y.kernel * geometry.x.kernel;
  taps_offset_ = sections.add(weights_ * element_bytes(dtype_));
  const int64_t sum_bytes = sums_parts_ ? weights_ * element_bytes(arithmetic_type(dtype_)) : 0;
  totals_offset_ = sections.add(sum_bytes);
  carries_offset_ = sections.add(sum_bytes);
  bytes_ = sections.total();
}

Phases::Phase Slabs::terms(int64_t phase) const {
  if (problem_.transposed()) return z_.at(phase);
  const TapRange useful = useful_taps(z_.axis);
  return {useful.first, useful.count, useful.first * z_.axis.dilation - z_.axis.padding};
}

int64_t Slabs::cells(int64_t phase) const {
  return multiples_below(problem_.target_size(z_.axis) - phase, z_.period);
}

SlabStep Slabs::step(int64_t phase, int64_t sample, int64_t cell) const {
  const Slab slab{smaller(size_.samples, problem_.geometry.batch - sample),
                  smaller(size_.cells, cells(phase) - cell)};
  return {phase, sample, cell, {slab, larger(terms(phase).taps, 1)}};
}

char* Slabs::section(int64_t offset) const {
  return workspace_ == nullptr ? nullptr : workspace_ + offset;
}

// A copy keeps its image's order of channels and pixels.
Strided Slabs::as_samples(const Image& image, const SlabStep& step, int64_t first_slice,
                          int64_t taps) const {
  const Strided& tensor = image.tensor;
  if (image.copy < 0) {
    const int64_t slice = first_slice + step.first_cell * image.cell_step;
    return {advanced(tensor.data, step.first_sample * tensor.outer + slice * tensor.slice, dtype_),
            size_.cells == 1 ? tensor.outer : image.cell_step * tensor.slice, tensor.channel,
            tensor.row, tensor.column};
  }
  const int64_t channels = image.channels * taps;
  const int64_t pixels = image.height * image.width;
  const int64_t column = tensor.channels_last() ? channels : 1;
  return {section(image.copy), channels * pixels, tensor.channels_last() ? 1 : pixels,
          image.width * column, column};
}

Problem Slabs::image_problem(const SlabStep& step) const {
  Problem image = problem_;
  Geometry& geometry = image.geometry;
  image.dtype = dtype_;
  geometry.z = kAbsentAxis;
  geometry.batch = step.shape.samples * step.shape.cells;
  (image.transposed() ? geometry.outputs : geometry.inputs) *= step.shape.taps;
  (image.transposed() ? image.output : image.input) =
      as_samples(source_, step, terms(step.phase).first_source, step.shape.taps);
  (image.transposed() ? image.input : image.output) = as_samples(target_, step, step.phase, 1);
  // Taps that keep their order of channels and pixels are copied in runs.
  const bool is_interleaved = problem_.weight.channels_last() && problem_.geometry.inputs > 1;
  const int64_t column = is_interleaved ? geometry.inputs : 1;
  image.weight = {section(taps_offset_), geometry.inputs * geometry.taps(),
                  is_interleaved ? 1 : geometry.taps(), geometry.x.kernel * column, column};
  return image;
}

BoxCopy Slabs::copy_of_taps(int64_t phase) const {
  const Geometry& geometry = problem_.geometry;
  const Phases::Phase own = terms(phase);
  const Problem image = image_problem(step(phase, 0, 0));
  const Strided& weight = problem_.weight;
  const int64_t unfolded_tap = problem_.sources() * image.weight_source_stride();
  const auto dim = [&](int64_t count, int64_t in_weight, int64_t unfolded, int64_t depth = 0) {
    return is_weight() ? BoxCopy::Dim{count, unfolded, in_weight, depth}
                       : BoxCopy::Dim{count, in_weight, unfolded, depth};
  };
  BoxCopy copy(
      weight.data, problem_.dtype, image.weight.data, dtype_,
      {dim(geometry.groups, problem_.weight_group_stride(), image.weight_group_stride()),
       dim(problem_.targets(), problem_.weight_target_stride(), image.weight_target_stride()),
       dim(is_weight() ? geometry.z.kernel : larger(own.taps, 1), z_.tap_step * weight.slice,
           unfolded_tap, 1),
       dim(problem_.sources(), problem_.weight_source_stride(), image.weight_source_stride()),
       dim(geometry.y.kernel, weight.row, image.weight.row),
       dim(geometry.x.kernel, weight.column, image.weight.column)});
  copy.depths = own.taps;
  copy.first = own.first_tap * (is_weight() ? -unfolded_tap : weight.slice);
  if (!is_weight()) return copy;
  copy.from = sums_parts_ ? section(totals_offset_) : image.weight.data;
  copy.from_type = sums_parts_ ? arithmetic_type(dtype_) : dtype_;
  copy.to = weight.data;
  copy.to_type = problem_.dtype;
  copy.first_depth = -own.first_tap;
  return copy;
}

std::optional<BoxCopy> Slabs::copy_of_source(const SlabStep& step) const {
  if (source_.copy < 0) return std::nullopt;
  const Phases::Phase own = terms(step.phase);
  const SlabShape& shape = step.shape;
  const Strided& from = source_.tensor;
  const Strided to = as_samples(source_, step, 0, shape.taps);
  const int64_t sources = problem_.sources();
  BoxCopy copy(
      from.data, problem_.dtype, to.data, dtype_,
      {{shape.samples, from.outer, shape.cells * to.outer},
       {shape.cells, z_.cell_step * from.slice, to.outer, z_.cell_step},
       {problem_.geometry.groups, sources * from.channel, shape.taps * sources * to.channel},
       {shape.taps, z_.source_step * from.slice, sources * to.channel, z_.source_step},
       {sources, from.channel, to.channel},
       {source_.height, from.row, to.row},
       {source_.width, from.column, to.column}});
  copy.first_depth = own.first_source + step.first_cell * z_.cell_step;
  copy.first = step.first_sample * from.outer + copy.first_depth * from.slice;
  copy.depths = own.taps == 0 ? 0 : problem_.source_size(z_.axis);
  return copy;
}

std::optional<BoxCopy> Slabs::copy_of_target(const SlabStep& step) const {
  if (target_.copy < 0) return std::nullopt;
  const Strided& tensor = target_.tensor;
  const Strided copy = as_samples(target_, step, 0, 1);
  const int64_t slice = step.phase + step.first_cell * z_.period;
  void* const own = advanced(tensor.data, step.first_sample * tensor.outer + slice * tensor.slice,
                             problem_.dtype);
  const auto dim = [&](int64_t count, int64_t in_tensor, int64_t in_copy) {
    return is_weight() ? BoxCopy::Dim{count, in_tensor, in_copy}
                       : BoxCopy::Dim{count, in_copy, in_tensor};
  };
  return BoxCopy(
      is_weight() ? own : copy.data, problem_.dtype, is_weight() ? copy.data : own, dtype_,
      {dim(step.shape.samples, tensor.outer, step.shape.cells * copy.outer),
       dim(step.shape.cells, z_.period * tensor.slice, copy.outer),
       dim(target_.channels, tensor.channel, copy.channel),
       dim(target_.height, tensor.row, copy.row), dim(target_.width, tensor.column, copy.column)});
}

std::optional<BoxCopy> Slabs::sum_of_parts(const SlabStep& step) const {
  if (!sums_parts_) return std::nullopt;
  BoxCopy sum(section(taps_offset_), dtype_, section(totals_offset_), arithmetic_type(dtype_),
              {{weights_, 1, 1}});
  sum.carries = section(carries_offset_);
  sum.is_first_part = step.first_sample == 0 && step.first_cell == 0;
  return sum;
}

}  // namespace convkit
