// CoreProduct<Element, kColumns>, for the GPU that is being compiled for.
#pragma once

#if defined(__CUDACC__)
#include "gpu/device/matrix_nvidia.h"
#else
#include "gpu/device/matrix_amd.h"
#endif
