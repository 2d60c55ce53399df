// The constants of the estimates. Each is declared beside its formula, with a value that was
// counted or measured by hand. A device's table (fitted_costs.inc) replaces those that were fitted.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/export.h"

namespace convkit {

// At namespace scope only, so that all are known before the first table is made.
class Cost {
 public:
  Cost(const char* name, double by_hand);

 private:
  friend class CostTable;

  size_t index_;
};

class CONVKIT_EXPORT CostTable {
 public:
  using Values = std::map<std::string, double>;

  // The values by hand, but for `changes`. An unknown name is an error.
  explicit CostTable(const Values& changes = {});

  // By DeviceLimits::name. A device that was never fitted gets those of an H100 or an AVX2 CPU.
  static const CostTable& of_device(const std::string& name);

  double operator[](const Cost& cost) const { return values_[cost.index_]; }

  Values by_name() const;

 private:
  std::vector<double> values_;
};

}  // namespace convkit
