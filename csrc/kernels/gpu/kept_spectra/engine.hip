// The order of the sweeps, and how a kept spectrum follows its kernel.
//
// A kernel can change in ways that the host never learns of, as under a replayed graph. So each
// call takes fingerprints of it on the device, and the kernel's sweeps run only if one has changed.
// They write nothing that is kept but finished bins, so calls that overlap all write the same.
#include "gpu/kept_spectra/engine.h"

#include "gpu/kept_spectra/mending.h"
#include "gpu/kept_spectra/sweeps.h"

namespace convkit::gpu {
namespace {

constexpr int kFingerprintThreads = 1024;
constexpr int kWordsAtOnce = 16;  // of a thread

struct Fingerprinting {
  const uint32_t* words;
  unsigned count;
  uint64_t identity;
  const uint64_t* kept;
  uint64_t* found;
  int* changes;
};

// A bijection in which each bit stirs all others.
CONVKIT_DEVICE uint64_t stirred(uint64_t bits) {
  constexpr uint64_t kOddGoldenRatio = 0x9e3779b97f4a7c15;
  constexpr int kHalf = 32;
  static_for<2>([&](int /*round*/) CONVKIT_FLATTENED {
    bits *= kOddGoldenRatio;
    bits ^= bits >> kHalf;
  });
  return bits;
}

CONVKIT_KERNEL(kFingerprintThreads, 1)
take_fingerprints(CONVKIT_PARAMETERS(Fingerprinting) job, int64_t /*first_workgroup*/) {
  allow_early_launch();
  uint64_t sum = stirred(stirred(job.identity) + threadIdx.x);
  const unsigned threads = gridDim.x * kFingerprintThreads;
#pragma unroll 1
  for (unsigned first = blockIdx.x * kFingerprintThreads + threadIdx.x; first < job.count;
       first += kWordsAtOnce * threads) {
    uint32_t words[kWordsAtOnce] = {};
    static_for<kWordsAtOnce>([&](int i) CONVKIT_FLATTENED {
      if (first + i * threads < job.count) words[i] = job.words[first + i * threads];
    });
    // A chain, so that each word's place counts.
    static_for<kWordsAtOnce / 2>([&](int i) CONVKIT_FLATTENED {
      sum = stirred(sum ^ same_bits<uint64_t>(Values<uint32_t, 2>{words[2 * i], words[2 * i + 1]}));
    });
  }
  sum = of_all_lanes(static_cast<unsigned long long>(sum),
                     [](auto a, auto b) CONVKIT_FLATTENED { return a + b; });
  auto* const sums = reinterpret_cast<uint64_t*>(shared_memory());
  if (lane_index() == 0) sums[wavefront_index()] = sum;
  __syncthreads();
  if (thread_index() > 0) return;
  for (int i = 1; i < kFingerprintThreads / kWavefrontSize; ++i) sum += sums[i];
  job.found[blockIdx.x] = sum;
  job.changes[blockIdx.x] = sum == job.kept[blockIdx.x] ? 0 : 1;
}

// Which of an axis's sizes a tensor has.
using Side = int KeptAxis::*;

class KeptEngine {
 public:
  KeptEngine(const KeptPlan& plan, char* kept, char* workspace, const Queue& queue)
      : plan_(plan), shape_(plan.shape), kept_(kept), workspace_(workspace), queue_(queue) {}

  int* troubles() const { return reinterpret_cast<int*>(workspace_); }
  float* room() const {
    return reinterpret_cast<float*>(workspace_ +
                                    (takes_kernel_ ? KeptPlan::kHeadBytes : plan_.images_offset()));
  }

  // The kernel's next transform then depends on them.
  void check_kernel(const KeptKernel& kernel) {
    const int64_t words = shape_.floats(&KeptAxis::taps);
    fingerprints_ = static_cast<int>(
        smaller(ceil_div(words, kWordsAtOnce * kFingerprintThreads), kMostFingerprints));
    launch(
        take_fingerprints,
        {fingerprints_, kFingerprintThreads,
         kFingerprintThreads / queue_.device.wavefront_size * static_cast<int>(sizeof(uint64_t)),
         next_start()},
        queue_,
        Fingerprinting{reinterpret_cast<const uint32_t*>(kernel.taps), static_cast<unsigned>(words),
                       kernel.identity, kept_fingerprints(), fingerprints(), changes()});
  }

  void transform_kernel(const KeptKernel& kernel) {
    if (kernel.identity != 0) check_kernel(kernel);
    takes_kernel_ = true;
    RowSweep sweep = rows(PixelStep::kLoadTaps, &KeptAxis::taps);
    sweep.first = kernel.taps;
    sweep.before = shape_.axes[2].before;
    sweep.flips = kernel.flips;
    sweep.imaginary_sign = kernel.conjugates ? -1 : 1;
    sweep.troubles = troubles();
    run(sweep, 2);
    if (shape_.is_volume()) sweep_columns(1, ColumnStep::kTransform, &KeptAxis::taps, nullptr);
    sweep_columns(outermost(), ColumnStep::kKeep, &KeptAxis::taps, nullptr);
    takes_kernel_ = false;
  }

  // Calls body(first image) for each chunk, to which the sweeps below then apply.
  template <class Body>
  void for_chunks(const Body& body) {
    for (int64_t first = 0; first < shape_.images; first += plan_.chunk) {
      images_ = static_cast<int>(smaller(plan_.chunk, shape_.images - first));
      body(first);
    }
  }
  int images() const { return takes_kernel_ ? 1 : images_; }

  void load(const float* source, Side side, int* flags, bool goes_ahead = false) {
    RowSweep sweep = rows(PixelStep::kLoad, side);
    sweep.goes_ahead = goes_ahead;
    sweep.first = source;
    sweep.row_taps = shape_.axes[2].taps;
    sweep.troubles = flags;
    run(sweep, 2);
  }

  // What follows load(), once the kernel's spectrum is whole.
  void filter(bool is_adjoint, float* target, int* flags) {
    multiply(is_adjoint);
    RowSweep sweep = rows(PixelStep::kStore, source_side(!is_adjoint));
    sweep.target = target;
    sweep.troubles = flags == nullptr ? nullptr : flags + 1;
    sweep.fingerprints = fingerprints();
    sweep.kept_fingerprints = kept_fingerprints();
    sweep.fingerprint_count = std::exchange(fingerprints_, 0);
    run(sweep, 2);
  }

  // All between the rows' transform and their inverse.
  void multiply(bool is_adjoint) {
    const Side source = source_side(is_adjoint);
    const Side target = source_side(!is_adjoint);
    if (shape_.is_volume()) sweep_columns(1, ColumnStep::kTransform, source, nullptr);
    sweep_columns(outermost(), is_adjoint ? ColumnStep::kFilterAdjoint : ColumnStep::kFilter,
                  source, target);
    if (shape_.is_volume()) sweep_columns(1, ColumnStep::kInvert, nullptr, target);
  }

  RowSweep rows(PixelStep step, Side side) const {
    const auto& [z, y, x] = shape_.axes;
    const int slice_lines = plan_.row_lines(y.*side);
    const int all_lines = images() * z.*side * slice_lines;
    const auto& [depth, height, width] = plan_.tiles;
    // Each real operand's half spectrum is twice what it should be.
    const double gain =
        product(depth.length, height.length, width.length, shape_.is_complex ? 1 : 4);
    return {sweep_of(2, ceil_div(all_lines, width.lines)),
            step,
            margins(2, side),
            y.*side,
            all_lines,
            Divider(slice_lines),
            Divider(z.*side),
            slice_pitch(),
            pair_pitch(),
            static_cast<float>(1 / gain)};
  }

  template <class Job>
  void run(Job sweep, int axis) {
    const SweepTile& tile = plan_.tiles.at(axis);
    sweep.lets_pass = takes_kernel_ && plan_.has_kernel_room();
    sweep.goes_back = std::exchange(goes_back_, !goes_back_);
    // Few, so that they leave room for the launch that passes them.
    sweep.workgroups =
        sweep.change_count > 0 ? smaller(sweep.tiles, queue_.device.processors) : sweep.tiles;
    launch_sweep(sweep, {sweep.workgroups, tile.threads(), tile.bytes(), next_start()}, queue_);
  }

  // Mending lets no launch start before it has ended.
  void wait_at_next_launch() { start_ = Start::kInTurn; }

  static Side source_side(bool is_adjoint) {
    return is_adjoint ? &KeptAxis::results : &KeptAxis::samples;
  }

 private:
  int outermost() const { return shape_.is_volume() ? 0 : 1; }
  int slice_pitch() const { return plan_.held_rows(takes_kernel_) * plan_.columns(); }
  int pair_pitch() const { return 2 * plan_.held_rows(takes_kernel_); }
  uint64_t* kept_fingerprints() const { return reinterpret_cast<uint64_t*>(kept_); }
  uint64_t* fingerprints() const {
    return reinterpret_cast<uint64_t*>(workspace_ + KeptPlan::kFingerprintsOffset);
  }
  int* changes() const { return reinterpret_cast<int*>(workspace_ + KeptPlan::kChangesOffset); }
  Start next_start() { return std::exchange(start_, Start::kEarly); }

  // Without a side, those of a whole spectrum.
  LineMargins margins(int index, Side side) const {
    const KeptAxis& axis = shape_.axes.at(index);
    const int length = plan_.tiles.at(index).length;
    if (side == nullptr) return LineMargins(length);
    return side != &KeptAxis::samples || length == axis.samples
               ? LineMargins(axis.*side)
               : LineMargins(axis, shape_.boundary);
  }

  Sweep sweep_of(int axis, int tiles) const {
    return {SweepLines(plan_.tiles.at(axis)),
            reinterpret_cast<Complex<float>*>(room()),
            static_cast<int>(plan_.held_values(takes_kernel_)),
            tiles,
            !shape_.is_complex,
            /*goes_back=*/false,
            changes(),
            takes_kernel_ ? fingerprints_ : 0};
  }

  void sweep_columns(int axis, ColumnStep step, Side source, Side target) {
    const bool is_depth = axis == 0;
    const int width = is_depth ? slice_pitch() : plan_.columns();
    const int matrices = is_depth ? 1 : shape_.axes[0].*(source == nullptr ? target : source);
    const int tiles = ceil_div(width, plan_.tiles.at(axis).lines);
    // A real line moves both of its rows at once, and a complex one two columns.
    const int row_step = is_depth ? slice_pitch() : shape_.is_complex ? 2 : 1;
    run(ColumnSweep{sweep_of(axis, images() * matrices * tiles), step, margins(axis, source),
                    step == ColumnStep::kKeep ? LineMargins(0) : margins(axis, target), width,
                    slice_pitch(), Divider(tiles), Divider(matrices), row_step,
                    is_depth ? 2 * row_step : 4, is_depth || shape_.is_complex ? 1 : 2,
                    is_depth ? 2 : pair_pitch(), is_depth ? kLastRadix : 2,
                    reinterpret_cast<ValuePair*>(kept_ + KeptPlan::kFingerprintBytes),
                    source == &KeptAxis::taps ? shape_.axes.at(axis).before : 0},
        axis);
  }

  const KeptPlan& plan_;
  const KeptShape& shape_;
  char* kept_;
  char* workspace_;
  const Queue& queue_;
  Start start_ = Start::kInTurn;
  bool goes_back_ = false;
  int images_ = 0;
  bool takes_kernel_ = false;  // in the place of the images
  int fingerprints_ = 0;       // that have yet to become the kept ones
};

}  // namespace

void filter_by_kept(const KeptPlan& plan, const KeptKernel& kernel, bool is_adjoint,
                    const float* source, float* target, char* workspace, const Queue& queue) {
  KeptEngine engine(plan, kernel.kept, workspace, queue);
  engine.transform_kernel(kernel);
  KeptShape sums = is_adjoint ? plan.shape.adjoint() : plan.shape;
  KeptKernel taps = kernel;
  if (is_adjoint) {
    taps.flips = !taps.flips;
    taps.conjugates = !taps.conjugates;
  }
  engine.for_chunks([&](int64_t first) {
    const float* const from = source + first * sums.floats(&KeptAxis::samples);
    float* const to = target + first * sums.floats(&KeptAxis::results);
    engine.load(from, KeptEngine::source_side(is_adjoint), engine.troubles(),
                /*goes_ahead=*/first == 0 && plan.has_kernel_room());
    engine.filter(is_adjoint, to, engine.troubles());
    sums.images = engine.images();
    mend_kept(sums, taps, from, to, engine.troubles(), engine.room(), queue);
    engine.wait_at_next_launch();
  });
}

void start_solver(const KeptPlan& plan, const KeptKernel& kernel, const float* known,
                  float* coverage, char* workspace, const Queue& queue) {
  KeptEngine engine(plan, kernel.kept, workspace, queue);
  engine.transform_kernel(kernel);
  if (coverage == nullptr) return;
  const int64_t pixels = plan.shape.floats(&KeptAxis::samples);
  engine.for_chunks([&](int64_t first) {
    engine.load(known + first * pixels, &KeptAxis::results, nullptr);
    engine.filter(/*is_adjoint=*/true, coverage + first * pixels, nullptr);
  });
}

void run_solver(const KeptPlan& plan, char* kept, const SolverSteps& steps, char* workspace,
                const Queue& queue) {
  KeptEngine engine(plan, kept, workspace, queue);
  engine.for_chunks([&](int64_t first) {
    const int64_t skipped = first * plan.shape.floats(&KeptAxis::samples);
    RowSweep ratio = engine.rows(PixelStep::kRatio, &KeptAxis::results);
    RowSweep update = engine.rows(PixelStep::kUpdate, &KeptAxis::samples);
    ratio.floors = update.floors = steps.floors + first;
    ratio.first = steps.observed + skipped;
    ratio.second = steps.background == nullptr ? nullptr : steps.background + skipped;
    update.first = steps.start + skipped;
    update.second = steps.coverage == nullptr || steps.shares_coverage ? steps.coverage
                                                                       : steps.coverage + skipped;
    update.shares_second = steps.shares_coverage && plan.shape.images > 1;
    update.least_coverage = steps.least_coverage;
    update.target = steps.estimate + skipped;
    engine.load(update.first, &KeptAxis::samples, nullptr);
    for (int step = 1; step <= steps.count; ++step) {
      engine.multiply(/*is_adjoint=*/false);
      engine.run(ratio, 2);
      engine.multiply(/*is_adjoint=*/true);
      if (step == steps.count) update.step = PixelStep::kLastUpdate;
      engine.run(update, 2);
      update.first = update.target;
    }
  });
}

}  // namespace convkit::gpu
