// torch_convkit._C: the planner, the shared constants and device facts.
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/split.h"
#include "gpu/chip/fused_layout.h"
#include "routing/table.h"
#include "runtime.h"

namespace py = pybind11;
using namespace convkit;

namespace {

void bind_constants(py::module_& module) {
  module.attr("MAX_EXTENT") = kMaxExtent;
  module.attr("MAX_LAUNCHES_PER_CHUNK") = kMaxLaunchesPerChunk;
  module.attr("MAX_WORKGROUP_SIZE") = kMaxWorkgroupSize;
  module.attr("TRANSPOSE_PADDING") = kTransposePadding;
  module.attr("WORKSPACE_ALIGNMENT") = kWorkspaceAlignment;
  const auto listed = [](auto... sides) { return std::vector<int>{sides...}; };
  apply_values(gpu::ChipTileSides{},
               [&](auto... sides) { module.attr("CHIP_TILE_SIDES") = listed(sides...); });
  apply_values(gpu::BoundedTileSides{},
               [&](auto... sides) { module.attr("BOUNDED_TILE_SIDES") = listed(sides...); });
  apply_values(gpu::StoredTileSides{},
               [&](auto... sides) { module.attr("STORED_TILE_SIDES") = listed(sides...); });

  py::class_<Tile>(module, "Tile")
      .def(py::init<int, int>())
      .def_readonly("height", &Tile::height)
      .def_readonly("width", &Tile::width)
      .def_property_readonly("bins", [](const Tile& tile) { return tile.bins(); });

  module.def("default_tile", &default_tile);
  module.def("transposed_output_size", &transposed_output_size<int64_t>);
  module.def("split_2d", [](int64_t threads, int64_t m, int64_t n) {
    const Split split = split_2d(threads, m, n);
    return std::pair{split.rows, split.columns};
  });
}

void bind_devices(py::module_& module) {
  module.attr("BACKEND") = built_backend();
  module.attr("CPU_INDEX") = kCpuIndex;
  py::class_<DeviceLimits>(module, "DeviceLimits")
      .def(py::init())
      .def_readwrite("backend", &DeviceLimits::backend)
      .def_readwrite("name", &DeviceLimits::name)
      .def_readwrite("is_gpu", &DeviceLimits::is_gpu)
      .def_readwrite("processors", &DeviceLimits::processors)
      .def_readwrite("wavefront_size", &DeviceLimits::wavefront_size)
      .def_readwrite("max_workgroup_size", &DeviceLimits::max_workgroup_size)
      .def_readwrite("shared_bytes", &DeviceLimits::shared_bytes)
      .def_readwrite("shared_bytes_per_processor", &DeviceLimits::shared_bytes_per_processor)
      .def_readwrite("matrix_cores_16bit", &DeviceLimits::matrix_cores_16bit)
      .def_readwrite("matrix_cores_tf32", &DeviceLimits::matrix_cores_tf32)
      .def_readwrite("matrix_cores_float32", &DeviceLimits::matrix_cores_float32)
      .def_readwrite("matrix_cores_depth_rows", &DeviceLimits::matrix_cores_depth_rows)
      .def_readwrite("async_copies", &DeviceLimits::async_copies)
      .def_readwrite("early_launches", &DeviceLimits::early_launches);
  module.def("device_limits", &device_limits, py::return_value_policy::copy);
}

void bind_planner(py::module_& module) {
  py::enum_<Role>(module, "Role")
      .value("OUTPUT", Role::kOutput)
      .value("INPUT", Role::kInput)
      .value("WEIGHT", Role::kWeight);
  py::class_<Problem>(module, "Problem").def_readonly("role", &Problem::result);
  py::class_<Traits>(module, "Traits")
      .def_readonly("algorithm", &Traits::name)
      .def_readonly("variant", &Traits::variant)
      .def_property_readonly("is_spectral",
                             [](const Traits& traits) { return traits.sums == Sums::kByTransform; })
      .def_property_readonly("takes_volumes",
                             [](const Traits& traits) { return traits.takes == Takes::kVolumes; })
      .def("follows_boundary", [](const Traits& traits, Role role, bool is_circular) {
        return traits.follows_boundary(role,
                                       is_circular ? Boundary::kCircular : Boundary::kReflect);
      });
  py::class_<Plan>(module, "Plan")
      .def_property_readonly("algorithm", [](const Plan& plan) { return plan.traits->name; })
      .def_property_readonly("variant", [](const Plan& plan) { return plan.traits->variant; })
      .def_property_readonly("choices", [](const Plan& plan) { return choices_of(plan); })
      .def_readonly("launches", &Plan::launches)
      .def_readonly("workspace_bytes", &Plan::workspace_bytes)
      .def_readonly("seconds", &Plan::seconds)
      .def("__repr__", py::overload_cast<const Plan&>(&describe));
  py::class_<Forced>(module, "Forced")
      .def(py::init<std::string, std::string, Choices>())
      .def_readonly("algorithm", &Forced::algorithm)
      .def_readonly("variant", &Forced::variant)
      .def_readonly("choices", &Forced::choices);
  py::class_<CostTable>(module, "CostTable")
      .def(py::init<CostTable::Values>())
      .def_static("of_device", &CostTable::of_device)
      .def("by_name", &CostTable::by_name);
  py::class_<PlanOptions>(module, "PlanOptions")
      .def(py::init())
      .def_readwrite("workspace_limit", &PlanOptions::workspace_limit)
      .def_readwrite("allow_tf32", &PlanOptions::allow_tf32)
      .def_readwrite("allow_matrix_cores", &PlanOptions::allow_matrix_cores);
  module.def("handicap", &handicap);
  module.def("algorithms_of", &algorithms_of);
  module.def("best_plans",
             [](const Problem& problem, const DeviceLimits& device, PlanOptions options,
                const Forced& forced, const CostTable* costs, int count) {
               options.forced = forced;
               options.costs = costs;
               return best_plans(problem, device, options, count);
             });
}

void bind_runtime(py::module_& module) {
  py::class_<RecordedCall>(module, "RecordedCall")
      .def_readonly("problem", &RecordedCall::problem)
      .def_readonly("device_index", &RecordedCall::device_index)
      .def_readonly("runs", &RecordedCall::runs)
      .def_readonly("other_launches", &RecordedCall::other_launches)
      .def_readonly("allows_tf32", &RecordedCall::allows_tf32);
  module.def("record_call", &record_call);
  module.def("cached_plan", [](const Problem& problem, int device_index, bool allows_tf32) {
    const std::shared_ptr<const Plan> plan =
        cached_plan(problem, device_index, nullptr, allows_tf32);
    if (plan == nullptr) throw std::runtime_error("torch_convkit: no plan takes this wide weight");
    return *plan;
  });
  module.def("plan_options", &plan_options);
  module.def("set_workspace_limit", &set_workspace_limit);
  module.def("drop_orphaned_spectra", &drop_orphaned_spectra);
  module.def("force_plans", &force_plans);
}

void bind_routing(py::module_& module) {
  using routing::Decision;
  py::class_<Decision>(module, "Decision")
      .def(py::init([](const routing::Signature::Numbers& signature, std::string device,
                       std::string call, bool ours, std::string reason, int64_t count,
                       std::optional<double> our_seconds, std::optional<double> torch_seconds,
                       const std::optional<Forced>& plan) {
        return Decision{routing::Signature::from_numbers(signature),
                        std::move(device),
                        std::move(call),
                        {ours, plan ? std::make_shared<const Preference>(*plan) : nullptr},
                        std::move(reason),
                        count,
                        our_seconds,
                        torch_seconds};
      }))
      .def_property_readonly("signature", [](const Decision& d) { return d.signature.numbers(); })
      .def_property_readonly("role",
                             [](const Decision& d) { return static_cast<Role>(d.signature.role); })
      .def_property_readonly("ours", [](const Decision& d) { return d.route.ours; })
      .def_property_readonly("plan",
                             [](const Decision& d) {
                               return d.route.preference ? std::optional(d.route.preference->plan)
                                                         : std::nullopt;
                             })
      .def_readonly("device", &Decision::device)
      .def_readonly("call", &Decision::call)
      .def_readonly("reason", &Decision::reason)
      .def_readonly("count", &Decision::count)
      .def_readonly("our_seconds", &Decision::our_seconds)
      .def_readonly("torch_seconds", &Decision::torch_seconds);
  module.attr("MAX_DECISIONS") = routing::kMostDecisions;
  module.def("routing", [] { return routing::name_of(routing::current_choose()); });
  module.def("decisions", &routing::list_decisions);
  module.def("load_decisions", &routing::load_decisions);
  module.def("forget_decisions", &routing::forget_decisions);
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  bind_constants(module);
  bind_devices(module);
  bind_planner(module);
  bind_runtime(module);
  bind_routing(module);
}
