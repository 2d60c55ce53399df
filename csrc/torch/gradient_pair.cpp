#include "gradient_pair.h"

#include <unordered_map>

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "gpu_glue.h"
#include "planar/gradient_pair.h"
#include "workspace.h"

namespace convkit {
namespace {

// A second stream costs the host about 10 us, which a model of shorter gradients has not to spare.
constexpr double kShortestSeconds = 25e-6;

// Longer launches leave few gaps to fill, and lose by sharing processors and the cache.
constexpr double kLongestLaunchSeconds = 150e-6;

bool gain_side_by_side(const Plan& image, const Plan& weight) {
  return smaller(image.seconds, weight.seconds) >= kShortestSeconds &&
         image.seconds <= product(image.launches, kLongestLaunchSeconds);
}

// One for each algorithm that can make both gradients in one pass.
const std::vector<Preference>& one_pass_algorithms() {
  static const std::vector<Preference> all = [] {
    std::vector<Preference> found;
    for (const Traits& traits : algorithms_of(/*is_gpu=*/true)) {
      if (traits.gradients == Gradients::kAlsoInOnePass)
        found.emplace_back(Forced{traits.name, traits.variant, {}});
    }
    return found;
  }();
  return all;
}

bool share_a_pass(const Plan& image, const Plan& weight) {
  return image.traits == weight.traits && makes_both_gradients(image) &&
         makes_both_gradients(weight);
}

// The weight gradient's plan for a pass that makes both gradients of depthwise upsampling, or null.
// Where that is not each one's own algorithm, it must gain enough, as it changes their last bits.
std::shared_ptr<const Plan> one_pass_plan(const ReadyCall& image, const ReadyCall& weight,
                                          int device) {
  constexpr double kLargestShare = 0.7;  // of the two plans' time
  const Geometry& geometry = image.problem.geometry;
  if (image.problem.transposed() || geometry.x.stride == 1 ||
      geometry.filters() > geometry.groups || !(geometry == weight.problem.geometry))
    return nullptr;
  if (share_a_pass(*image.plan, *weight.plan)) return weight.plan;
  if (weight.plan->seconds < kShortestSeconds) return nullptr;
  for (const Role role : {Role::kOutput, Role::kWeight}) {
    if (!forced_for(role).algorithm.empty()) return nullptr;
  }
  const double apart = image.plan->seconds + weight.plan->seconds;
  for (const Preference& preference : one_pass_algorithms()) {
    std::shared_ptr<const Plan> plan = cached_plan(weight.problem, device, &preference);
    if (makes_both_gradients(*plan) && plan->seconds <= kLargestShare * apart &&
        share_a_pass(*cached_plan(image.problem, device, &preference), *plan))
      return plan;
  }
  return nullptr;
}

// A stream that leaves another and comes back to it, so that to the allocator, to the caller and to
// a graph under capture, all its work is the other's.
class Detour {
 public:
  // One for each, as a detour stays in a capture until that ends. Its stream is from PyTorch's
  // pool.
  static Detour& of_current_stream(c10::Device device) {
    thread_local std::unordered_map<c10::Stream, Detour> detours;
    const c10::Stream main = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
    return detours.try_emplace(main, main).first->second;
  }

  explicit Detour(c10::Stream main)
      : main_(main),
        side_(c10::impl::VirtualGuardImpl(main.device_type())
                  .getStreamFromGlobalPool(main.device(), /*isHighPriority=*/false)) {}

  template <class Aside, class Ahead>
  void run(const Aside& aside, const Ahead& ahead) {
    follow(side_, main_);
    try {
      {
        const c10::StreamGuard guard(side_);
        aside();
      }
      ahead();
    } catch (...) {
      follow(main_, side_);
      throw;
    }
    follow(main_, side_);
  }

 private:
  // An event that a thread kept could outlive the driver, and abort the process at its exit.
  static void follow(const c10::Stream& follower, const c10::Stream& leader) {
    c10::Event event(leader.device_type());
    event.record(leader);
    event.block(follower);
  }

  c10::Stream main_;
  c10::Stream side_;
};

}  // namespace

bool goes_straight_to_kernels(at::TensorList tensors) {
  using Key = c10::DispatchKey;
  constexpr c10::DispatchKeySet kPassive{
      Key::CPU,          Key::AutogradCPU,  Key::AutocastCPU,     Key::CUDA,
      Key::AutogradCUDA, Key::AutocastCUDA, Key::ADInplaceOrView, Key::BackendSelect};
  return kPassive.isSupersetOf(c10::impl::tls_local_dispatch_key_set().included_) &&
         std::all_of(tensors.begin(), tensors.end(), [&](const at::Tensor& tensor) {
           return kPassive.isSupersetOf(tensor.key_set());
         });
}

std::pair<at::Tensor, at::Tensor> run_gradients(const char* name, const PreferredCall& image,
                                                const PreferredCall& weight) {
  const at::Device device = image.call.first.device();
  if (!device.is_cuda() || !has_sums(image.call) || !has_sums(weight.call) ||
      call_recorder() != nullptr) {
    return {run_convolution(name, image.call, image.preference),
            run_convolution(name, weight.call, weight.preference)};
  }
  require_own_storages(name, image.call);
  require_own_storages(name, weight.call);
  const c10::DeviceGuard guard(device);
  const auto ready = [](const PreferredCall& each) {
    return ReadyCall(each.call, allocate_result(each.call, each.call.first.options()),
                     each.preference);
  };
  const ReadyCall of_image = ready(image);
  const ReadyCall of_weight = ready(weight);
  if (const std::shared_ptr<const Plan> plan = one_pass_plan(of_image, of_weight, device.index())) {
    const Workspace workspace(plan->workspace_bytes, device);
    convolve_in_one_pass_on_gpu(device.index(), of_image.problem, of_weight.problem, *plan,
                                workspace.data());
    return {of_image.result, of_weight.result};
  }
  const auto in_turn = [&] { return std::pair{of_image.run(), of_weight.run()}; };
  if (!gain_side_by_side(*of_image.plan, *of_weight.plan)) return in_turn();
  const auto pair_in = [&](char* workspace) {
    return GradientPair({of_image.problem, *of_image.plan}, {of_weight.problem, *of_weight.plan},
                        workspace);
  };
  const int64_t bytes = pair_in(nullptr).bytes;
  if (bytes > plan_options(device.index()).workspace_limit) return in_turn();

  const Workspace workspace(bytes, device);
  const GradientPair pair = pair_in(workspace.data());
  const auto starter = [&](const PlannedProblem& each, int64_t offset) {
    return [&, offset] {
      convolve_on_gpu(device.index(), each.problem, each.plan, workspace.data() + offset);
    };
  };
  if (pair.copy) copy_planes_on_gpu(device.index(), *pair.copy);
  Detour::of_current_stream(device).run(starter(pair.weight, pair.weight_offset),
                                        starter(pair.image, pair.image_offset));
  return {of_image.result, of_weight.result};
}

}  // namespace convkit
