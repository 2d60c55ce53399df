// Both gradients of a layer read the gradient of its result. Where each would make a whole planar
// copy of that, one serves both.
#pragma once

#include <optional>

#include "planar/algorithm.h"

namespace convkit {

struct PlannedProblem {
  Problem problem;
  const Plan& plan;
};

// The workspace holds the shared copy, then what else each gradient needs.
class GradientPair {
 public:
  PlannedProblem image;
  PlannedProblem weight;
  std::optional<PlanarCopy> copy;  // to make first
  int64_t image_offset = 0;
  int64_t weight_offset;
  int64_t bytes;

  // With no `workspace`, only the sizes are of use.
  GradientPair(const PlannedProblem& of_image, const PlannedProblem& of_weight, char* workspace)
      : image(of_image), weight(of_weight) {
    const Role shared = image.problem.transposed() ? Role::kOutput : Role::kInput;
    // A volume may have been flattened for one gradient alone.
    if (copies_whole(image) && copies_whole(weight) &&
        image.problem.geometry == weight.problem.geometry) {
      Problem alone = image.problem;
      // A target that counts as planar gets no copy.
      (shared == Role::kInput ? alone.output : alone.input).channel = 0;
      const PlanarPiece piece(alone, {}, SamplesAndGroups::of(alone), workspace);
      if (!piece.copies.empty()) {
        copy = piece.copies.front();
        image_offset = piece.bytes;
        for (Problem* problem : {&image.problem, &weight.problem})
          (shared == Role::kInput ? problem->input : problem->output) = copy->planar;
      }
    }
    weight_offset = round_up(image.plan.workspace_bytes, kWorkspaceAlignment);
    bytes = weight_offset + weight.plan.workspace_bytes - image_offset;
  }

 private:
  static bool copies_whole(const PlannedProblem& each) {
    const auto* const config = std::any_cast<PlanarCopies::Config>(&each.plan.config);
    return config != nullptr && config->piece.samples == each.problem.geometry.batch &&
           config->piece.groups == each.problem.geometry.groups;
  }
};

}  // namespace convkit
