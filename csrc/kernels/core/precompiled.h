// The standard headers of nearly every file here. For most, parsing them is half the work.
#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include <algorithm>
#include <any>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>
