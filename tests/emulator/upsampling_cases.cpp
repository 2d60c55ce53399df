// Depthwise upsampling on a GPU and its two gradients, with vectors along the pixels and along the
// channels.
#include "aspects.h"
#include "gpu/upsampling/algorithm.h"

namespace convkit::emulator {
namespace {

constexpr const char* kDecimation = "decimation";
constexpr const char* kTapBlocks = "tap_blocks";

enum Kind { kPixels, kRaggedPixels, kChannels, kShiftedChannels };

Kind kind_of(const Problem& problem) {
  if (!problem.target().channels_last())
    return gpu::has_whole_row_vectors(problem) ? kPixels : kRaggedPixels;
  const auto address = reinterpret_cast<uintptr_t>(problem.source().data);
  return address % kVectorBytes == 0 ? kChannels : kShiftedChannels;
}

void add_case(CaseList& list, DType dtype, Kind kind, int stride, int terms) {
  constexpr const char* kNames[] = {"pixels_", "ragged_pixels_", "channels_", "shifted_channels_"};
  Recipe recipe{Role::kInput, dtype};
  non_finite(recipe);
  recipe.layouts = kind == kChannels ? Layouts::kChannelsLast : Layouts::kAny;
  const bool is_planar = kind == kPixels || kind == kRaggedPixels;
  recipe.groups = is_planar ? Interval{1, 3} : Interval{8, 8};
  recipe.sources = {1, 1};
  recipe.targets = {1, is_planar ? 2 : 1};
  recipe.y = {{3, 50}, {1, terms * stride}, {stride, stride}, {1, 1}, {0, 2}};
  recipe.x = {
      {3, 24}, {(terms - 1) * stride - 1, terms * stride}, {stride, stride}, {1, 1}, {0, 2}};
  recipe.force("thread_rows", stride == 2 ? 5 : 2);
  recipe.accepts = [=](const Problem& problem, const Plan&) {
    return kind_of(problem) == kind &&
           gpu::has_terms(problem.geometry, gpu::kFewTerms) == (terms == gpu::kFewTerms);
  };
  list.add_as_it_is({kDirect, kUpsampling},
                    kNames[kind] + std::to_string(stride) + "_terms_" + std::to_string(terms),
                    recipe);
}

void add_decimation(CaseList& list, const char* variant, Role role, DType dtype, Layouts layouts,
                    int stride) {
  constexpr const char* kNames[] = {"planes_", "channels_", "any_layout_"};
  Recipe recipe{role, dtype};
  if (stride % 2 != 0) non_finite(recipe);
  recipe.layouts = layouts;
  recipe.batch = {1, 2};
  const int channels = stride == 2 ? 68 : 8;
  recipe.groups = layouts == Layouts::kChannelsLast ? Interval{channels, channels} : Interval{1, 5};
  recipe.sources = recipe.targets = {1, 1};
  recipe.y = {{3, 12 * stride}, {1, 4 * stride}, {1, stride}, {1, 1}, {0, 2}};
  recipe.x = {{3, 4 * stride}, {1, 4 * stride}, {stride, stride}, {1, 1}, {0, 2}};
  if (variant == kTapBlocks) {
    recipe.force("thread_rows", stride == 2 ? 9 : 4);
    recipe.force("turns", stride == 2 ? 1 : 2);
  } else if (role == Role::kWeight && stride < 5) {
    recipe.force("splits", 2);
  } else if (role == Role::kOutput && stride > 5) {
    recipe.force("sharers", 1);  // for sums that are too long to be plain
  }
  list.add_as_it_is({kDirect, variant}, kNames[static_cast<int>(layouts)] + std::to_string(stride),
                    recipe);
}

// They leave a workgroup lanes for only some of the channels.
void add_many_sharers(CaseList& list, DType dtype) {
  constexpr int kSharers = 32;
  Recipe recipe{Role::kOutput, dtype};
  recipe.layouts = Layouts::kChannelsLast;
  recipe.batch = recipe.sources = recipe.targets = {1, 1};
  recipe.groups = {60, 60};
  recipe.y = {{3, 12}, {1, 4}, {1, 3}};
  recipe.x = {{40, 70}, {kSharers, kSharers}, {8, 16}};
  recipe.force("sharers", kSharers);
  list.add_as_it_is({kDirect, kDecimation}, "many_sharers", recipe);
}

}  // namespace

void add_upsampling_cases(CaseList& list) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    for (const Kind kind : {kPixels, kRaggedPixels, kChannels, kShiftedChannels}) {
      for (const int stride : {2, 3, 4, 5, 8}) add_case(list, dtype, kind, stride, gpu::kFewTerms);
      for (const int stride : {2, 3, 5}) add_case(list, dtype, kind, stride, gpu::kMostTerms);
    }
    add_many_sharers(list, dtype);
    for (const Layouts layouts : {Layouts::kContiguous, Layouts::kChannelsLast, Layouts::kAny}) {
      for (const Role role : {Role::kOutput, Role::kWeight}) {
        for (const int stride : {2, 3, 9})
          add_decimation(list, kDecimation, role, dtype, layouts, stride);
        for (const int stride : {2, 3, 4, 5})
          add_decimation(list, kTapBlocks, role, dtype, layouts, stride);
      }
    }
  }
}

}  // namespace convkit::emulator
