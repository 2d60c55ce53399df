// torch_convkit._C: the planner, the shared constants and device facts.
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "common/chip_tiles.h"
#include "common/split.h"
#include "runtime.h"

namespace py = pybind11;
using namespace convkit;

namespace {

using Sides = std::pair<int, int>;

template <class Enum, size_t kCount>
std::optional<Enum> named(const char* const (&names)[kCount],
                          const std::optional<std::string>& name) {
  if (!name) return std::nullopt;
  const auto* found = std::find(names, names + kCount, *name);
  if (found == names + kCount) throw py::value_error("unknown name: " + *name);
  return static_cast<Enum>(found - names);
}

void force_plan(const std::optional<std::string>& algorithm,
                const std::optional<std::string>& variant, Sides tile, int gemm_columns, int slots,
                int64_t splits, int folds) {
  PlanOptions options{plan_options().workspace_limit};
  options.algorithm = named<Algorithm>(kAlgorithmNames, algorithm);
  options.variant = named<Variant>(kVariantNames, variant);
  options.tile = {tile.first, tile.second};
  options.gemm_columns = gemm_columns;
  options.slots = slots;
  options.splits = splits;
  options.folds = folds;
  set_plan_options(options);
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  module.attr("BACKEND") = built_backend();
  module.attr("CPU_INDEX") = kCpuIndex;
  module.attr("MAX_EXTENT") = kMaxExtent;
  module.attr("MAX_LAUNCHES_PER_CHUNK") = kMaxLaunchesPerChunk;
  module.attr("MAX_WORKGROUP_SIZE") = kMaxWorkgroupSize;
  module.attr("TRANSPOSE_PADDING") = kTransposePadding;
  module.attr("WORKSPACE_ALIGNMENT") = kWorkspaceAlignment;
  module.attr("ALGORITHMS") =
      std::vector<std::string>(std::begin(kAlgorithmNames), std::end(kAlgorithmNames));
  apply_values(ChipTileSides{},
               [&](auto... sides) { module.attr("CHIP_TILE_SIDES") = std::vector<int>{sides...}; });

  py::class_<Tile>(module, "Tile")
      .def_readonly("height", &Tile::height)
      .def_readonly("width", &Tile::width)
      .def_property_readonly("bins", [](const Tile& tile) { return tile.bins(); });

  py::class_<Plan>(module, "Plan")
      .def_property_readonly(
          "algorithm",
          [](const Plan& plan) { return kAlgorithmNames[static_cast<int>(plan.algorithm)]; })
      .def_property_readonly(
          "variant", [](const Plan& plan) { return kVariantNames[static_cast<int>(plan.variant)]; })
      .def_readonly("tile", &Plan::tile)
      .def_readonly("wound", &Plan::wound)
      .def_readonly("launches", &Plan::launches)
      .def_readonly("workspace_bytes", &Plan::workspace_bytes)
      .def_readonly("seconds", &Plan::seconds)
      .def_readonly("slots", &Plan::slots)
      .def_readonly("splits", &Plan::splits)
      .def_property_readonly("gemm_columns", [](const Plan& plan) { return plan.gemm.columns; })
      .def_property_readonly("matrix_cores",
                             [](const Plan& plan) { return plan.gemm.matrix_cores; })
      .def_property_readonly("folds", &Plan::folds);

  py::class_<DeviceLimits>(module, "DeviceLimits")
      .def_readonly("backend", &DeviceLimits::backend)
      .def_readonly("name", &DeviceLimits::name)
      .def_readonly("processors", &DeviceLimits::processors)
      .def_readonly("wavefront_size", &DeviceLimits::wavefront_size)
      .def_readonly("max_workgroup_size", &DeviceLimits::max_workgroup_size)
      .def_readonly("shared_bytes", &DeviceLimits::shared_bytes)
      .def_readonly("matrix_cores", &DeviceLimits::matrix_cores_16bit);

  module.def("device_limits", &device_limits, py::return_value_policy::copy);
  module.def("default_tile", &default_tile);
  module.def("transposed_output_size", &transposed_output_size<int64_t>);
  module.def("split_2d", [](int64_t threads, int64_t m, int64_t n) {
    const Split split = split_2d(threads, m, n);
    return std::pair{split.rows, split.columns};
  });
  module.def("plan_only", &plan_only);
  module.def("get_workspace_limit", [] { return plan_options().workspace_limit; });
  module.def("set_workspace_limit", [](int64_t bytes) {
    PlanOptions options = plan_options();
    options.workspace_limit = bytes;
    set_plan_options(options);
  });
  module.def("force_plan", &force_plan, py::arg("algorithm") = py::none(),
             py::arg("variant") = py::none(), py::arg("tile") = Sides{},
             py::arg("gemm_columns") = 0, py::arg("slots") = 0, py::arg("splits") = 0,
             py::arg("folds") = -1);
}
