// All that the operator library takes from libtorch_hip.so, so that it links without a ROCm build
// of PyTorch. It is never called.
#include <cstdint>

extern "C" __attribute__((visibility("default"))) int32_t
aoti_torch_get_current_cuda_stream(int32_t /*device_index*/, void** /*stream*/) {
  return 1;
}
