// What differs between the supported versions of PyTorch.
#pragma once

#include <torch/version.h>

#define CONVKIT_TORCH_AT_LEAST(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

#if CONVKIT_TORCH_AT_LEAST(10)
#define CONVKIT_CONVOLUTION_PRECISION at::Float32Op::CONV
#else
#define CONVKIT_CONVOLUTION_PRECISION "conv"
#endif

#if CONVKIT_TORCH_AT_LEAST(13)
#define CONVKIT_MAKE_NODE(Type, ...) c10::make_intrusive<Type>(__VA_ARGS__)
#else
#define CONVKIT_MAKE_NODE(Type, ...) \
  std::shared_ptr<Type>(new Type(__VA_ARGS__), torch::autograd::deleteNode)
#endif
