// Transposes between channels-last tensors and their planar copies.
#include "common/planar_copies.h"
#include "gpu/algorithms.h"
#include "gpu/divider.h"
#include "gpu/platform.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kSide = 64;  // of the block of channels and pixels that a workgroup turns
constexpr int kStep = kThreads / kSide;

template <class Bits>
constexpr int kPitch = kSide + (sizeof(Bits) < sizeof(uint32_t) ? 2 : 1);

struct Transposition {
  Strided interleaved;
  Strided planar;
  int64_t channels;
  int pixels;
  Divider width;
};

template <class Bits, bool kToPlanar>
CONVKIT_KERNEL(kThreads, 4)
transpose(CONVKIT_PARAMETERS(Transposition) job, int64_t first_workgroup) {
  int64_t sample = workgroup_index(first_workgroup);
  const int64_t first_channel = take_digit(sample, ceil_div(job.channels, kSide)) * kSide;
  const auto first_pixel =
      static_cast<int>(take_digit(sample, ceil_div(job.pixels, kSide))) * kSide;
  const auto channels = static_cast<int>(smaller(job.channels - first_channel, kSide));
  const int pixels = smaller(job.pixels - first_pixel, kSide);
  const int along = thread_index() % kSide;
  const int first_across = thread_index() / kSide;
  Bits* const interleaved = static_cast<Bits*>(job.interleaved.data) +
                            sample * job.interleaved.outer + first_channel + along;
  Bits* const planar = static_cast<Bits*>(job.planar.data) + sample * job.planar.outer +
                       first_channel * job.planar.channel + first_pixel + along;
  // Calls visit(i, element in memory, element in the block) for this thread's share of one side.
  const auto visit_side = [&](bool is_planar, const auto& visit) CONVKIT_FLATTENED {
    Bits* const block = reinterpret_cast<Bits*>(shared_memory());
    static_for<kSide / kStep>([&](int i) CONVKIT_FLATTENED {
      const int across = first_across + i * kStep;
      if (is_planar) {
        if (across < channels && along < pixels)
          visit(i, planar[across * job.planar.channel], block[across * kPitch<Bits> + along]);
      } else if (across < pixels && along < channels) {
        int y = first_pixel + across;
        const int x = job.width.take_digit(y);
        visit(i, interleaved[y * job.interleaved.row + x * job.interleaved.column],
              block[along * kPitch<Bits> + across]);
      }
    });
  };
  Bits values[kSide / kStep] = {};
  visit_side(!kToPlanar,
             [&](int i, Bits& memory, Bits& /*block*/) CONVKIT_FLATTENED { values[i] = memory; });
  visit_side(!kToPlanar,
             [&](int i, Bits& /*memory*/, Bits& block) CONVKIT_FLATTENED { block = values[i]; });
  __syncthreads();
  visit_side(kToPlanar,
             [](int /*i*/, Bits& memory, Bits& block) CONVKIT_FLATTENED { memory = block; });
}

// Copies the tensor in the role `role` of a piece, if it has a planar copy.
template <bool kToPlanar>
void copy_tensor(const PlanarPiece& piece, Role role, const Queue& queue) {
  const Geometry& geometry = piece.planar.geometry;
  const bool is_input = role == Role::kInput;
  const int64_t width = is_input ? geometry.x.input : geometry.x.output;
  const Transposition job{
      is_input ? piece.original.input : piece.original.output,
      is_input ? piece.planar.input : piece.planar.output,
      geometry.groups * (is_input ? geometry.inputs : geometry.outputs),
      static_cast<int>(width * (is_input ? geometry.y.input : geometry.y.output)), Divider(width)};
  if (job.planar.data == job.interleaved.data) return;
  const auto run = [&](auto bits) {
    using Bits = decltype(bits);
    launch(transpose<Bits, kToPlanar>,
           {geometry.batch * ceil_div(job.channels, kSide) * ceil_div(job.pixels, kSide), kThreads,
            kSide * kPitch<Bits> * static_cast<int>(sizeof(Bits))},
           queue, job);
  };
  switch (element_bytes(piece.planar.dtype)) {
    case sizeof(uint16_t):
      return run(uint16_t{});
    case sizeof(uint32_t):
      return run(uint32_t{});
    default:
      return run(uint64_t{});
  }
}

}  // namespace

void run_on_planar_copies(Launcher& launcher, const Problem& problem, const Plan& plan,
                          char* workspace, const Queue& queue) {
  const int64_t total = PlanarPiece::total(problem);
  for (int64_t first = 0; first < total; first += plan.planar_piece) {
    const PlanarPiece piece(problem, first, smaller(plan.planar_piece, total - first), workspace);
    for (const Role role : {Role::kInput, Role::kOutput}) {
      if (role != problem.result) copy_tensor<true>(piece, role, queue);
    }
    launcher(piece.planar, plan, workspace + piece.bytes, queue);
    if (problem.result != Role::kWeight) copy_tensor<false>(piece, problem.result, queue);
  }
}

}  // namespace convkit::gpu
