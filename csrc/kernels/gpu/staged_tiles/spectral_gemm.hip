// Mixes channels in the frequency domain. The operands' real and imaginary parts are rows of
// their own, so a real product leaves each complex one as a 2 x 2 block.
#include "gpu/shared/gemm.h"
#include "gpu/staged_tiles/spectral_gemm.h"

namespace convkit::gpu {
namespace {

struct SpectralJob {
  StagedLayout layout;
  Extents size;
  GemmShape shape;
  char* workspace;
  bool adds;
};

template <class Kind>
CONVKIT_KERNEL(kGemmThreads, Kind::kResident)
spectral_gemm(CONVKIT_PARAMETERS(SpectralJob) job, int64_t first_workgroup) {
  using Element = typename Kind::Element;
  constexpr int kColumns = Kind::kColumns;
  const Extents& size = job.size;
  int64_t bin = workgroup_index(first_workgroup);
  const int64_t first_column = take_digit(bin, ceil_div(2 * size.columns, kColumns)) * kColumns;
  const int64_t first_row = take_digit(bin, ceil_div(2 * size.rows, kGemmRows)) * kGemmRows;
  const int64_t group = take_digit(bin, size.groups);
  const auto row_of = [&](const StagedLayout::Matrices& matrices, int64_t row) CONVKIT_FLATTENED {
    return reinterpret_cast<Element*>(job.workspace + matrices.offset) + bin * matrices.bin_pitch +
           group * matrices.group_pitch + row * matrices.row_pitch;
  };
  const int packets = ceil_div(static_cast<int>(size.terms), kPacketSize<Element>);
  const int64_t pitch_bytes = job.layout.left.row_pitch * sizeof(Element);
  typename Kind::Product product;
  multiply_steps<kColumns>(
      product, job.shape.stages, ceil_div(packets, kPacketsPerStep),
      each_in_turn(MatrixLoader<kGemmRows>(row_of(job.layout.left, first_row), pitch_bytes,
                                           2 * size.rows - first_row, packets),
                   MatrixLoader<kColumns>(row_of(job.layout.right, first_column), pitch_bytes,
                                          2 * size.columns - first_column, packets)));

  constexpr int kPitch = kColumns + kPacketSize<float>;
  float* const tile = reinterpret_cast<float*>(shared_memory());
  product.for_each([&](int row, int column, float sum)
                       CONVKIT_FLATTENED { tile[row * kPitch + column] = sum; });
  __syncthreads();

  constexpr int kPairs = kColumns / 2;
  const int column = thread_index() % kPairs * 2;
  if (first_column + column >= 2 * size.columns) return;
  const auto stop = static_cast<int>(smaller(size.rows - first_row / 2, kGemmRows / 2));
  Element* const corner = row_of(job.layout.result, first_row / 2) + first_column + column;
#pragma unroll 4
  for (int row = thread_index() / kPairs; row < stop; row += kGemmThreads / kPairs) {
    const auto of_real = *reinterpret_cast<const Complex<float>*>(tile + 2 * row * kPitch + column);
    const auto of_imaginary =
        *reinterpret_cast<const Complex<float>*>(tile + (2 * row + 1) * kPitch + column);
    const Complex<float> sum{of_real.re + of_imaginary.im, of_imaginary.re - of_real.im};
    auto& result = *reinterpret_cast<Complex<Element>*>(corner + row * job.layout.result.row_pitch);
    if constexpr (std::is_same_v<Element, float>) {
      const int64_t to_carry = (job.layout.carries - job.layout.result.offset) / sizeof(result);
      add_part(result, job.layout.carries < 0 ? nullptr : &result + to_carry, sum, !job.adds);
    } else {
      // The planner sees that 16-bit sums come in one part.
      result = {narrowed<Element>(sum.re), narrowed<Element>(sum.im)};
    }
  }
}

}  // namespace

void multiply_spectra(const StagedTiles::Config& config, const StagedLayout& layout,
                      const Chunk& chunk, char* workspace, const Queue& queue) {
  const Extents& size = chunk.size;
  const int64_t workgroups = config.tile.odd_bins() * size.groups *
                             ceil_div(2 * size.rows, kGemmRows) *
                             ceil_div(2 * size.columns, config.gemm.columns);
  with_gemm_kind(config.spectrum_type, config.gemm, [&](auto kind) {
    // Spectra would overflow float16.
    if constexpr (!std::is_same_v<typename decltype(kind)::Element, Float16>) {
      launch(spectral_gemm<decltype(kind)>, gemm_launch(workgroups, config.gemm, sizeof(float)),
             queue, SpectralJob{layout, size, config.gemm, workspace, chunk.first.terms > 0});
    } else {
      throw_not_compiled(static_cast<int>(config.spectrum_type));
    }
  });
}

}  // namespace convkit::gpu
