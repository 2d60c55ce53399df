#include "kept_route.h"

#include <algorithm>
#include <list>
#include <mutex>

#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/accumulate.h>

#include "gpu_glue.h"
#include "runtime.h"

namespace convkit {
namespace {

// The room for each Filter's spectrum. What it holds is checked against the kernel on the device,
// at every call; this only finds it. An entry goes at the first call after its kernel has.
class KeptSpectra {
 public:
  struct Room {
    at::Tensor bytes;
    uint64_t identity = 0;
  };

  Room find(const at::Tensor& kernel, const gpu::KeptPlan& plan, bool flips, bool conjugates) {
    const at::Device device = kernel.device();
    std::vector<int64_t> key{kernel.storage_offset(), kernel.is_neg(), flips, conjugates,
                             plan.shape.is_complex};
    for (size_t i = 0; i < plan.tiles.size(); ++i)
      key.insert(key.end(),
                 {plan.shape.axes[i].taps, plan.shape.axes[i].before, plan.tiles[i].length});
    const c10::StreamId stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device).id();
    const bool is_capturing = is_capturing_on_gpu(device.index());
    const std::lock_guard lock(mutex_);
    const auto is_own = [&](const Entry& entry) {
      return entry.storage._unsafe_get_target() == kernel.storage().unsafeGetStorageImpl();
    };
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (!is_own(*entry) || entry->key != key || !(is_capturing || entry->stream == stream))
        continue;
      entry->is_in_graph |= is_capturing;
      entries_.splice(entries_.end(), entries_, entry);
      return entry->room;
    }
    const auto may_go = [&](const Entry& entry) { return is_own(entry) && !entry.is_in_graph; };
    if (std::count_if(entries_.begin(), entries_.end(), may_go) >= kMostOfOneStorage)
      entries_.erase(std::find_if(entries_.begin(), entries_.end(), may_go));
    Room room{allocate_bytes(plan.kept_bytes(), kernel)};
    // A graph's own memory is not for keeping.
    if (is_capturing) return room;
    room.identity = ++last_identity_;
    room.bytes.narrow(0, 0, gpu::KeptPlan::kFingerprintBytes).zero_();
    entries_.push_back({kernel.storage().getWeakStorageImpl(), std::move(key), stream, room});
    return room;
  }

  void drop_orphans() {
    const std::lock_guard lock(mutex_);
    entries_.remove_if([](const Entry& entry) { return entry.storage.expired(); });
  }

  // It outlives PyTorch's allocator.
  static KeptSpectra& get() {
    static auto* const spectra = new KeptSpectra;
    return *spectra;
  }

 private:
  static constexpr int kMostOfOneStorage = 4;  // a Filter and its adjoint, on two streams

  struct Entry {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    std::vector<int64_t> key;
    c10::StreamId stream;
    Room room;
    bool is_in_graph = false;
  };

  std::mutex mutex_;
  std::list<Entry> entries_;  // the last that was used comes last
  uint64_t last_identity_ = 0;
};

}  // namespace

at::Tensor allocate_bytes(int64_t count, const at::Tensor& like) {
  return at::empty({count}, like.options().dtype(at::kByte));
}

std::optional<gpu::KeptShape> kept_shape(const SignalCall& call, const SignalLayout& layout) {
  const at::ScalarType type = call.dtype;
  const auto rank = static_cast<int64_t>(layout.margins().size());
  if (!call.first.is_cuda() || call.result == Role::kWeight ||
      (type != at::kFloat && type != at::kComplexFloat) || call.first.scalar_type() != type ||
      call.second.scalar_type() != type || rank < 2 || call.sliding.dims.front() != -rank)
    return std::nullopt;
  const auto images = [&](Role role) {
    const at::IntArrayRef sizes = layout.shape(role);
    return c10::multiply_integers(sizes.slice(0, sizes.size() - rank));
  };
  if (images(Role::kWeight) > 1 || images(Role::kInput) != images(Role::kOutput))
    return std::nullopt;
  gpu::KeptShape shape{{}, call.sliding.boundary, type == at::kComplexFloat, images(Role::kOutput)};
  auto* axis = shape.axes.end() - rank;
  for (const Margins& margins : layout.margins()) {
    if (larger(margins.extent(), margins.length) > gpu::kLongestKeptAxis) return std::nullopt;
    const auto size = [&](Role role) { return static_cast<int>(layout.shape(role)[margins.dim]); };
    *axis++ = {size(Role::kInput), size(Role::kWeight), size(Role::kOutput),
               static_cast<int>(margins.before)};
  }
  return shape;
}

std::optional<gpu::KeptPlan> kept_plan(const gpu::KeptShape& shape, const at::Device& device,
                                       const std::optional<KeptRival>& rival) {
  const DeviceLimits& limits = device_limits(device.index());
  const int64_t room = plan_options(device.index()).workspace_limit;
  std::optional<gpu::KeptPlan> plan = gpu::KeptPlan::of(shape, limits, room);
  // A spectrum that serves one call is scratch memory too.
  if (plan && rival && rival->transforms_kernel)
    plan = gpu::KeptPlan::of(shape, limits, larger(room - plan->kept_bytes(), 0));
  if (!plan || !rival) return plan;
  const std::string forced = forced_for(Role::kOutput).algorithm;
  if (!forced.empty()) return forced == gpu::kKeptSpectra ? plan : std::nullopt;
  const Problem layer = shape.as_layer();
  const double seconds = plan->seconds + (rival->transforms_kernel ? plan->kernel_seconds : 0);
  const bool wins =
      seconds * handicap(layer, gpu::kKeptTraits) <
      shape.seconds_by_layer(cached_plan(layer, device.index())->seconds, rival->layer_passes);
  return wins ? plan : std::nullopt;
}

at::Tensor filter_by_kept_spectrum(const SignalCall& call, const SignalLayout& layout) {
  if (!call.first.is_cuda()) return {};
  KeptSpectra::get().drop_orphans();
  const Sliding& sliding = call.sliding;
  std::optional<gpu::KeptShape> shape = kept_shape(call, layout);
  if (!shape || call_recorder() != nullptr) return {};
  // With a new real kernel, a layer's tiles are the better transform.
  if (!sliding.reuses_kernel && !shape->is_complex &&
      forced_for(Role::kOutput).algorithm != gpu::kKeptSpectra)
    return {};
  const bool is_adjoint = call.result == Role::kInput;
  const bool is_circle = sliding.boundary == Boundary::kCircular &&
                         call.first.numel() == c10::multiply_integers(layout.shape(call.result));
  // Mending knows no sums over margins. So those are results of their own, and are folded after it.
  const bool folds = is_adjoint && sliding.boundary != Boundary::kZeros && !is_circle;
  at::DimVector size(layout.shape(call.result));
  if (folds) {
    shape->boundary = Boundary::kZeros;
    for (gpu::KeptAxis& axis : shape->axes) axis = {axis.extent(), axis.taps, axis.results, 0};
    for (const Margins& axis : layout.margins()) size[axis.dim] = axis.extent();
  }
  const at::Device device = call.first.device();
  const std::optional<gpu::KeptPlan> plan =
      kept_plan(*shape, device, KeptRival{!sliding.reuses_kernel});
  if (!plan) return {};

  const c10::DeviceGuard guard(device);
  const bool conjugates = shape->is_complex && call.second.is_conj() != is_adjoint;
  const at::Tensor taps =
      (call.second.is_conj() ? call.second.conj() : call.second).resolve_neg().contiguous();
  const KeptSpectra::Room room =
      sliding.reuses_kernel ? KeptSpectra::get().find(call.second, *plan, sliding.flips, conjugates)
                            : KeptSpectra::Room{allocate_bytes(plan->kept_bytes(), taps)};
  const at::Tensor source = call.first.resolve_conj().resolve_neg().contiguous();
  const at::Tensor result = at::empty(size, source.options());
  const at::Tensor workspace = allocate_bytes(plan->workspace_bytes(), source);
  filter_by_kept_on_gpu(
      device.index(), *plan,
      {floats_of(taps), sliding.flips, conjugates, bytes_of(room.bytes), room.identity}, is_adjoint,
      floats_of(source), floats_of(result), bytes_of(workspace));
  return folds ? fold(result, layout.margins(), sliding.boundary) : result;
}

}  // namespace convkit
