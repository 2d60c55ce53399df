// CoreProduct<Element, kColumns>, for the GPU that is being compiled for.
#pragma once

#if defined(__CUDACC__)
#include "gpu/matrix_nvidia.h"
#else
#include "gpu/matrix_amd.h"
#endif
