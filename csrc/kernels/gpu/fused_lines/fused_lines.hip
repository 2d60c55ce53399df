// The two teams of a workgroup transform a line each, round after round.
//
// For an output or an input gradient, the first line is the filter, whose spectrum is kept; each of
// the others is multiplied by it and inverted. For a weight gradient, the teams take a tile of the
// input and one of the output's gradient. The sum of their products is kept, and inverted once.
#include "gpu/device/parameters.h"
#include "gpu/fused_lines/complex_samples.h"
#include "gpu/fused_lines/samples.h"

namespace convkit::gpu {
namespace {

struct FusedLineJob : LineJob {
  FusedLineShape shape;
  float scale;
  Divider by_members;
};

enum class Lines { kReal, kBounded, kComplex };

// What one workgroup does.
struct LineWork : LineShare {
  const FusedLineJob& job;

  CONVKIT_DEVICE LineWork(const FusedLineJob& of, int workgroup)
      : LineShare(of, workgroup, of.correlation.is_weight_gradient()), job(of) {}

  CONVKIT_DEVICE int rounds() const { return is_weight ? count : count / kLineTeams + 1; }

  // Which of the workgroup's tiles a team takes; -1 for the filter. It may be past the last.
  CONVKIT_DEVICE int tile(int round, int team) const {
    return is_weight ? round : round * kLineTeams + team - 1;
  }

  CONVKIT_DEVICE bool takes_right(int tile, int team) const {
    return is_weight ? team == 1 : tile < 0;
  }

  template <Lines kLines>
  CONVKIT_DEVICE auto source(int tile, int team, int member) const {
    const bool is_right = takes_right(tile, team);
    const LineSet& set = is_right ? job.right : job.left;
    const LinePlace place = operand(job, is_right, tile);
    if constexpr (kLines == Lines::kComplex) {
      return ComplexLineSamples(set, place, job.by_members, member, tile < 0);
    } else {
      return LineSamples<(kLines == Lines::kBounded)>(set, place, job.by_members, member);
    }
  }

  // Returns whether all results were finite before they were scaled.
  template <Lines kLines>
  CONVKIT_DEVICE bool store(int tile, bool exists, int member, const LineTransform& line,
                            LineValues& z, Complex<float> bias) const {
    const LinePlace place = result(job, tile, exists);
    if constexpr (kLines == Lines::kComplex) {
      return ComplexLineSamples(job.result, place, job.by_members, member, is_weight)
          .store(z, job.scale, bias);
    } else {
      return LineSamples<false>(job.result, place, job.by_members, member)
          .store(line, z, job.scale, bias.re);
    }
  }
};

// Of a weight gradient: the first team has the input's spectrum, and the second the gradient's.
// Each hands half of its bins over, and adds the products of the other half. It ends with a
// barrier.
CONVKIT_DEVICE void add_products(const LineTransform& line, int team, const LineValues& z,
                                 const LineTransform::Bins& sums) {
  constexpr int kHalf = kLineRadix / 2;
  const LineTransform::Bins own = line.own_bins();
  const LineTransform::Bins other = line.bins_in(1 - team);
  static_for<kHalf>([&](int i) CONVKIT_FLATTENED {
    // A choice between the places themselves would keep the line in scratch memory.
    const auto either = [&](float high, float low)
                            CONVKIT_FLATTENED { return team == 0 ? high : low; };
    own[i] = {either(z[kHalf + i].re, z[i].re), either(z[kHalf + i].im, z[i].im)};
  });
  __syncthreads();
  if (team == 0) {
    static_for<kHalf>([&](int i)
                          CONVKIT_FLATTENED { add_times_conjugate(sums[i], z[i], other[i]); });
  } else {
    static_for<kHalf>([&](int i) CONVKIT_FLATTENED {
      add_times_conjugate(sums[kHalf + i], other[i], z[kHalf + i]);
    });
  }
  __syncthreads();
}

// Of a complex weight gradient, after post(). Either part spoils all entries.
CONVKIT_DEVICE bool has_non_finite_part(const ResultTiles& tiles) {
  MendingBoard& board = MendingBoard::get();
  bool found = false;
#pragma unroll 1
  for (int turn = 0; turn < 2 * tiles.terms.count && !any_lane(found); ++turn) {
    const int part = turn % 2;
    found = has_non_finite_operand(board.plan.correlation, {tiles.group, part}, part,
                                   tiles.terms.first + turn / 2, thread_index(), workgroup_size());
  }
  return Team{wavefront_index(), workgroup_size() / kWavefrontSize}.any(found, &board.vote);
}

// Mending takes each part of an output, and each entry of a weight gradient's matrices, by itself.
CONVKIT_DEVICE void mend_parts(const FusedLineJob& job, int troubles, ResultTiles tiles) {
  const bool is_weight = job.correlation.is_weight_gradient();
  if (!is_weight) tiles.terms.count = 2;
  post(job);
  if (is_weight && has_non_finite_part(tiles)) return;
#pragma unroll 1
  for (int entry = 0; entry < (is_weight ? 4 : 2); ++entry) {
    __syncthreads();
    tiles.column = entry % 2;
    if (is_weight) tiles.first_row = entry / 2;
    mend_posted_tiles<false>(troubles, tiles);
  }
}

// Where shared memory rules the widest tiles out, the others get their registers.
[[maybe_unused]] constexpr int kMostThreads =
    FusedLineShape(kMostLineThreads * kLineRadix).bytes() <= kSharedBytesCeiling
        ? kMostLineThreads
        : kMostLineThreads / 2;

template <Lines kLines>
CONVKIT_KERNEL(kMostThreads, 1)
fused_lines(CONVKIT_PARAMETERS(FusedLineJob) parameters, int64_t first_workgroup) {
  constexpr bool kIsComplex = kLines == Lines::kComplex;
  const FusedLineJob& job = read_late(parameters);
  const FusedLineShape& shape = job.shape;
  const LineWork work(job, static_cast<int>(workgroup_index(first_workgroup)));
  const int team = thread_index() < shape.members ? 0 : 1;
  const int member = thread_index() - team * shape.members;
  const LineTransform line(shape, team, member);
  const LineTransform::Bins kept = line.bins_in(kLineTeams);
  if (work.is_weight && team == 1)
    static_for<kLineRadix>([&](int i) CONVKIT_FLATTENED { kept[i] = {0, 0}; });
  int& flag = *reinterpret_cast<int*>(shared_memory() + shape.flag());
  if (thread_index() == 0) flag = 0;
  const Complex<float> bias{bias_of<float>(job.correlation.bias, work.group, work.column),
                            kIsComplex ? bias_of<float>(job.correlation.bias, work.group, 1) : 0};
  int troubles = job.mending.possible & kZero;

  // Calls each pass in turn, unless the team has no line. It then leaves the processor to the
  // other.
  const auto run_passes = [&](bool has_line, const auto& first, const auto& middle,
                              const auto& last) CONVKIT_FLATTENED {
    const bool works = any_lane(has_line);
    if (works) first();
    sync_team(team, shape.members);
    if (shape.middle > 1) {
      if (works) middle();
      sync_team(team, shape.members);
    }
    if (works) last();
  };

#pragma unroll 1
  for (int round = 0; round < work.rounds(); ++round) {
    const int tile = work.tile(round, team);
    const bool screens = !work.is_weight && tile >= 0;
    LineValues z = {};
    run_passes(
        tile < work.count,
        [&]() CONVKIT_FLATTENED {
          const auto source = work.source<kLines>(tile, team, member);
          if constexpr (kIsComplex) {
            source.load(work.takes_right(tile, team), z);
          } else {
            source.load_dense(z);
          }
          if (round + 1 < work.rounds())
            work.source<kLines>(work.tile(round + 1, team), team, member).prefetch_all();
          if constexpr (kIsComplex) {
            if (screens && is_suspect(z))
              static_for<kLineRadix>([&](int i)
                                         CONVKIT_FLATTENED { troubles |= screen_parts(z[i]); });
          } else if (!source.is_dense() || (screens && is_suspect(z))) {
            troubles |= source.load_singly(line, screens, z);
          }
          line.split_first(z);
        },
        [&]() CONVKIT_FLATTENED { line.middle_pass<true>(); },
        [&]() CONVKIT_FLATTENED { line.split_last(z); });

    if (work.is_weight) {
      add_products(line, team, z, kept);
      if (round + 1 < work.rounds()) continue;
      static_for<kLineRadix>([&](int i) CONVKIT_FLATTENED { z[i] = kept[i]; });
    } else {
      if (round == 0) {
        if (team == 0) static_for<kLineRadix>([&](int i) CONVKIT_FLATTENED { kept[i] = z[i]; });
        __syncthreads();
      }
      static_for<kLineRadix>([&](int i)
                                 CONVKIT_FLATTENED { z[i] = times_conjugate(z[i], kept[i]); });
    }

    const bool has_result = work.is_weight ? team == 1 : tile >= 0 && tile < work.count;
    run_passes(
        has_result, [&]() CONVKIT_FLATTENED { line.merge_last(z); },
        [&]() CONVKIT_FLATTENED { line.middle_pass<false>(); },
        [&]() CONVKIT_FLATTENED {
          line.merge_first(z);
          if (!work.store<kLines>(tile, has_result, member, line, z, bias) && has_result)
            troubles |= kOverflow;
        });
  }

  if (troubles != 0) atomicOr(&flag, troubles);
  __syncthreads();
  troubles = flag & job.mending.possible;
  if (troubles == 0) return;
  if constexpr (kIsComplex) {
    mend_parts(job, troubles, work.results(job));
  } else {
    mend_tiles<kLines == Lines::kBounded>(job, troubles, work.results(job));
  }
}

}  // namespace

void FusedLines::run(const Problem& problem, const Config& config, char* workspace,
                     const Queue& queue) {
  const int values = parts_of(problem) * config.width;
  const FusedLineShape shape(values);
  if (!is_among(LineMiddleRadices{}, shape.middle)) throw_not_compiled(shape.middle);
  const LineDeal deal(problem, config, workspace);
  FusedLineJob job{{deal, shape.threads(), shape.flag(), queue.device},
                   shape,
                   2 / static_cast<float>(values),
                   Divider(shape.members)};
  if (problem.is_complex != 0) job.by_column = job.by_row = Divider(1);
  deal.run(problem, queue, [&] {
    launch(problem.is_complex != 0         ? fused_lines<Lines::kComplex>
           : deal.correlation.is_bounded() ? fused_lines<Lines::kBounded>
                                           : fused_lines<Lines::kReal>,
           {line_filters(problem) * deal.splits, shape.threads(), shape.bytes()}, queue, job);
  });
}

}  // namespace convkit::gpu
