#pragma once

#include <utility>

#include "core/problem.h"

namespace convkit::gpu {

// With the filter along the rows, if it lay along the columns.
inline Problem along_rows(Problem problem) {
  if (problem.geometry.y.is_pointwise()) return problem;
  std::swap(problem.geometry.y, problem.geometry.x);
  for (Strided* tensor : {&problem.input, &problem.weight, &problem.output})
    std::swap(tensor->row, tensor->column);
  return problem;
}

}  // namespace convkit::gpu
