#include "kept_route.h"

#include <cstring>

#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/accumulate.h>

#include "cpu_glue.h"
#include "gpu_glue.h"
#include "plan/cache.h"
#include "runtime.h"
#include "spectrum_cache.h"
#include "workspace.h"

namespace convkit {
namespace {

// Whether to take kept spectra, of which `seconds` is the estimate. by_layer(the seconds of a
// layer's plans, further passes over the images) is that of the other way.
template <class Estimate>
bool takes_kept(const KeptShape& shape, int device_index, double seconds,
                const Estimate& by_layer) {
  const std::string forced = forced_for(Role::kOutput).algorithm;
  if (!forced.empty()) return forced == kKeptSpectra;
  const Problem layer = shape.as_layer();
  const double score = seconds * handicap(layer, kKeptTraits);
  if (!shape.is_complex) return score < by_layer(cached_plan(layer, device_index)->seconds, 0);
  // Four layers read both parts twice, and their results are then put together.
  constexpr int kPassesOfFour = 4;
  const ComplexChoice choice = cached_way(layer, device_index, /*allows_tf32=*/false);
  return score < by_layer(choice.score, choice.way == ComplexWay::kFourLayers ? kPassesOfFour : 0);
}

// The sums of `shape`, or their adjoint.
struct KeptCall {
  const SignalCall& signal;
  KeptShape shape;
  bool is_adjoint;
  at::DimVector size;  // of the result

  bool keeps() const { return signal.sliding.spectrum == Spectrum::kKept; }
  const at::Tensor& kernel() const { return signal.second; }
  at::Tensor source() const { return signal.first.resolve_conj().resolve_neg().contiguous(); }
  // Not conjugated, where the kernel is.
  at::Tensor taps() const {
    return (kernel().is_conj() ? kernel().conj() : kernel()).resolve_neg().contiguous();
  }

  SpectrumCache::Key key(bool flips, bool conjugates, at::IntArrayRef of_plan) const {
    std::vector<int64_t> form{kernel().storage_offset(), kernel().is_neg(), flips, conjugates,
                              static_cast<int64_t>(signal.dtype)};
    for (const KeptAxis& axis : shape.axes) form.push_back(axis.taps);
    form.insert(form.end(), of_plan.begin(), of_plan.end());
    return {std::move(form)};
  }
};

// What it holds is checked against the kernel on the device, at every call.
KeptSpectrum room_on_gpu(const KeptCall& call, const gpu::KeptPlan& plan, bool conjugates) {
  const at::Tensor& kernel = call.kernel();
  if (!call.keeps()) return {allocate_bytes(plan.kept_bytes(), kernel)};
  const auto& [z, y, x] = plan.shape.axes;
  SpectrumCache::Key key = call.key(call.signal.sliding.flips, conjugates,
                                    {z.before, y.before, x.before, plan.tiles[0].length,
                                     plan.tiles[1].length, plan.tiles[2].length});
  const at::Device device = kernel.device();
  key.stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device).id();
  const bool is_capturing = is_capturing_on_gpu(device.index());
  if (const auto found = SpectrumCache::get().find(kernel, key, is_capturing)) return *found;
  const KeptSpectrum room{allocate_bytes(plan.kept_bytes(), kernel)};
  // A graph's own memory is not for keeping.
  if (is_capturing) return room;
  room.bytes.narrow(0, 0, gpu::KeptPlan::kFingerprintBytes).zero_();
  return SpectrumCache::get().keep(kernel, std::move(key), room);
}

at::Tensor filter_on_gpu(const KeptCall& call) {
  const at::Device device = call.kernel().device();
  const std::optional<gpu::KeptPlan> plan = kept_plan(call.shape, device, KeptRival{!call.keeps()});
  if (!plan) return {};
  const c10::DeviceGuard guard(device);
  const bool conjugates = call.shape.is_complex && call.kernel().is_conj() != call.is_adjoint;
  const at::Tensor taps = call.taps();
  const KeptSpectrum room = room_on_gpu(call, *plan, conjugates);
  const at::Tensor source = call.source();
  const at::Tensor result = allocate(call.size, source.options());
  const Workspace workspace(plan->workspace_bytes(), device);
  filter_by_kept_on_gpu(
      device.index(), *plan,
      {floats_of(taps), call.signal.sliding.flips, conjugates, bytes_of(room.bytes), room.identity},
      call.is_adjoint, floats_of(source), floats_of(result), workspace.data());
  return result;
}

std::optional<cpu::KeptPlan> plan_on_cpu(const KeptShape& shape, const DeviceLimits& device,
                                         bool serves_one_call) {
  struct Setting {
    std::array<KeptAxis, 3> axes;
    Boundary boundary;
    int16_t is_complex;
    int16_t serves_one_call;
    int processors;
    int wavefront_size;
    int64_t limit;
  };
  thread_local PlanCache<Setting, std::optional<cpu::KeptPlan>> cache;
  const int64_t limit = plan_options(kCpuIndex).workspace_limit;
  return *cache.get(shape.as_layer(),
                    {shape.axes, shape.boundary, shape.is_complex, serves_one_call,
                     device.processors, device.wavefront_size, limit},
                    [&](const Problem& /*layer*/) {
                      return cpu::KeptPlan::of(shape, device, limit, serves_one_call);
                    });
}

// A spectrum is never written once it is kept, so threads may share a Filter.
at::Tensor filter_on_cpu(const KeptCall& call) {
  const KeptShape shape = call.is_adjoint ? call.shape.adjoint() : call.shape;
  const DeviceLimits device = device_limits(kCpuIndex);
  const std::optional<cpu::KeptPlan> plan = plan_on_cpu(shape, device, !call.keeps());
  const auto by_layer = [&](double seconds, int passes) {
    return cpu::seconds_by_layer(shape, seconds, passes, device);
  };
  if (!plan || !takes_kept(shape, kCpuIndex,
                           plan->seconds + (call.keeps() ? 0 : plan->kernel_seconds), by_layer))
    return {};
  const bool flips = call.signal.sliding.flips != call.is_adjoint;
  const bool conjugates = call.kernel().is_conj();
  const SpectrumCache::Key key =
      call.key(flips, conjugates,
               {plan->depth, plan->height, plan->width, shape.is_volume(),
                cpu::KeptPlan::winds(shape), device.wavefront_size});
  const at::Tensor taps = call.taps();
  const std::optional<KeptSpectrum> found =
      call.keeps() ? SpectrumCache::get().find(call.kernel(), key) : std::nullopt;
  const bool is_new = !found || std::memcmp(found->taps.const_data_ptr(), taps.const_data_ptr(),
                                            taps.nbytes()) != 0;
  const cpu::KeptLayout layout(*plan, cpu::vector_bytes(device));
  const at::Tensor kept = is_new ? allocate_bytes(layout.kept_bytes, taps) : found->bytes;
  const at::Tensor source = call.source();
  const at::Tensor result = allocate(call.size, source.options());
  const Workspace workspace(layout.workspace_bytes, at::kCPU);
  cpu::filter_by_kept(*plan,
                      {taps.const_data_ptr(), flips, conjugates, bytes_of(kept), is_new,
                       source.const_data_ptr(), result.mutable_data_ptr(), workspace.data()},
                      torch_pool());
  if (is_new && call.keeps()) SpectrumCache::get().keep(call.kernel(), key, {kept, taps.clone()});
  return result;
}

at::Tensor folded(const at::Tensor& extended, const KeptShape& shape, at::IntArrayRef size) {
  const c10::DeviceGuard guard(extended.device());
  const at::Tensor result = allocate(size, extended.options());
  for (const MarginCopy& step :
       shape.fold(extended.data_ptr(), result.data_ptr()).steps(shape.boundary)) {
    if (result.is_cpu()) {
      cpu::fold_margins(step, torch_pool());
    } else {
      fold_margins_on_gpu(result.get_device(), step);
    }
  }
  return result;
}

}  // namespace

at::Tensor allocate(at::IntArrayRef size, const at::TensorOptions& options) {
  at::Tensor tensor = at::empty(size, options);
  if (tensor.is_cpu())
    cpu::prefer_huge_pages(tensor.mutable_data_ptr(), static_cast<int64_t>(tensor.nbytes()));
  return tensor;
}

std::optional<KeptShape> kept_shape(const SignalCall& call, const SignalLayout& layout) {
  const at::ScalarType type = call.dtype;
  const auto rank = static_cast<int64_t>(layout.margins().size());
  const at::ScalarType real = at::toRealValueType(type);
  if (call.result == Role::kWeight || (real != at::kFloat && real != at::kDouble) ||
      call.first.scalar_type() != type || call.second.scalar_type() != type ||
      call.sliding.dims.front() != -rank || (rank == 1 && call.first.is_cuda()))
    return std::nullopt;
  const auto images = [&](Role role) {
    const at::IntArrayRef sizes = layout.shape(role);
    return c10::multiply_integers(sizes.slice(0, sizes.size() - rank));
  };
  if (images(Role::kWeight) > 1 || images(Role::kInput) != images(Role::kOutput))
    return std::nullopt;
  KeptShape shape{{},
                  call.sliding.boundary,
                  at::isComplexType(type),
                  images(Role::kOutput),
                  real == at::kFloat ? DType::kFloat32 : DType::kFloat64};
  auto* axis = shape.axes.end() - rank;
  for (const Margins& margins : layout.margins()) {
    // The adjoint's margins reach twice as far.
    if (margins.extent() > kMaxGridExtent / 4) return std::nullopt;
    const auto size = [&](Role role) { return static_cast<int>(layout.shape(role)[margins.dim]); };
    *axis++ = {size(Role::kInput), size(Role::kWeight), size(Role::kOutput),
               static_cast<int>(margins.before)};
  }
  return shape;
}

std::optional<gpu::KeptPlan> kept_plan(const KeptShape& shape, const at::Device& device,
                                       const std::optional<KeptRival>& rival) {
  const DeviceLimits& limits = device_limits(device.index());
  const int64_t room = plan_options(device.index()).workspace_limit;
  std::optional<gpu::KeptPlan> plan = gpu::KeptPlan::of(shape, limits, room);
  // A spectrum that serves one call is scratch memory too.
  if (plan && rival && rival->transforms_kernel)
    plan = gpu::KeptPlan::of(shape, limits, larger(room - plan->kept_bytes(), 0));
  if (!plan || !rival) return plan;
  const double seconds = plan->seconds + (rival->transforms_kernel ? plan->kernel_seconds : 0);
  const auto by_layer = [&](double layer_seconds, int passes) {
    return gpu::seconds_by_layer(shape, layer_seconds, passes + rival->layer_passes);
  };
  return takes_kept(shape, device.index(), seconds, by_layer) ? plan : std::nullopt;
}

at::Tensor filter_by_kept_spectrum(const SignalCall& call, const SignalLayout& layout) {
  SpectrumCache::get().drop_orphans();
  const Sliding& sliding = call.sliding;
  const std::optional<KeptShape> shape = kept_shape(call, layout);
  if (!shape || call_recorder() != nullptr) return {};
  // With a new real kernel and no margins to fill, a layer's tiles are the better transform.
  const bool may_pay =
      sliding.spectrum == Spectrum::kKept ||
      (sliding.spectrum == Spectrum::kOnce && (shape->is_complex || layout.has_boundary()));
  if (!may_pay && forced_for(Role::kOutput).algorithm != kKeptSpectra) return {};
  KeptCall kept{call, *shape, call.result == Role::kInput,
                at::DimVector(layout.shape(call.result))};
  if (!layout.has_boundary()) kept.shape.boundary = Boundary::kZeros;
  const bool is_circle = sliding.boundary == Boundary::kCircular &&
                         call.first.numel() == c10::multiply_integers(kept.size);
  // Mending knows no sums over margins. So those are results of their own, and are folded after it.
  const bool folds = kept.is_adjoint && layout.has_boundary() && !is_circle;
  if (folds) {
    kept.shape = shape->written_out();
    for (const Margins& axis : layout.margins()) kept.size[axis.dim] = axis.extent();
  }
  const at::Tensor result = call.first.is_cpu() ? filter_on_cpu(kept) : filter_on_gpu(kept);
  return folds && result.defined() ? folded(result, *shape, layout.shape(call.result)) : result;
}

}  // namespace convkit
