// What nearly every file here includes. Parsing it once halves the time to compile them.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>
