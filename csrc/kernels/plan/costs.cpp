#include "plan/costs.h"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace convkit {
namespace {

struct DeclaredCost {
  const char* name;
  double by_hand;
};

std::vector<DeclaredCost>& declared_costs() {
  static std::vector<DeclaredCost> costs;
  return costs;
}

// A GPU and a CPU, whose costs have different names and so make one table for all others.
constexpr std::array<const char*, 2> kReferenceDevices{"NVIDIA H100 80GB HBM3", "avx2"};
constexpr const char* kOtherDevices = "";

std::map<std::string, CostTable> fitted_tables() {
  struct Row {
    const char* device;
    const char* cost;
    double value;
  };
  const std::vector<Row> rows{
#include "plan/fitted_costs.inc"
  };
  std::map<std::string, CostTable::Values> values;
  for (const Row& row : rows) values[row.device][row.cost] = row.value;
  for (const char* reference : kReferenceDevices)
    values[kOtherDevices].insert(values[reference].begin(), values[reference].end());
  std::map<std::string, CostTable> tables;
  for (const auto& [device, fitted] : values) tables.emplace(device, fitted);
  return tables;
}

}  // namespace

Cost::Cost(const char* name, double by_hand) : index_(declared_costs().size()) {
  declared_costs().push_back({name, by_hand});
}

CostTable::CostTable(const Values& changes) {
  const std::vector<DeclaredCost>& declared = declared_costs();
  for (const DeclaredCost& cost : declared) values_.push_back(cost.by_hand);
  for (const auto& change : changes) {
    const auto found =
        std::find_if(declared.begin(), declared.end(),
                     [&](const DeclaredCost& cost) { return change.first == cost.name; });
    if (found == declared.end())
      throw std::invalid_argument("torch_convkit: there is no cost named " + change.first);
    values_[found - declared.begin()] = change.second;
  }
}

const CostTable& CostTable::of_device(const std::string& name) {
  static const std::map<std::string, CostTable> fitted = fitted_tables();
  const auto found = fitted.find(name);
  return found == fitted.end() ? fitted.at(kOtherDevices) : found->second;
}

CostTable::Values CostTable::by_name() const {
  Values values;
  for (size_t i = 0; i < values_.size(); ++i) values[declared_costs()[i].name] = values_[i];
  return values;
}

}  // namespace convkit
