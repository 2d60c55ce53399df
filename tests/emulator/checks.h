// Each of these runs one case under every schedule, and throws if anything is amiss.
#pragma once

#include <functional>

#include "backend.h"
#include "convolution_case.h"
#include "random.h"

namespace convkit::emulator {

// The first poison reads as NaN in every dtype. The second reads as a huge finite number, which
// tells a result that was never written from one that should be NaN.
constexpr Schedule kSchedules[] = {{Order::kAscending, 0xff}, {Order::kDescending, 0x7b}};

struct Case {
  std::string name;
  // Returns false if the case does not apply to this device.
  std::function<bool(Random&)> run;
};

// Each back end has its own.
void add_kept_spectra_cases(std::vector<Case>& cases);
void add_channel_sum_cases(std::vector<Case>& cases);
void add_one_pass_cases(std::vector<Case>& cases);

void check_convolution(const ConvolutionCase& test, const Plan& plan, Random& random);

// `offsets` move the tensors off their alignment, in elements: the sources, then the targets.
void check_repack(Repack::Kind kind, int64_t quads, const std::array<int, 4>& offsets,
                  Random& random);

}  // namespace convkit::emulator
