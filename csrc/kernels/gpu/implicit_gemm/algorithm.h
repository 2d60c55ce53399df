// Direct sums as a matrix product, whose operand is gathered from the image as it is needed.
#pragma once

#include "gpu/device/queue.h"
#include "gpu/implicit_gemm/patch_product.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

struct ImplicitGemm {
  static constexpr Traits kTraits{"implicit_gemm", "plain", Sums::kDirect};

  struct Config {
    GemmShape gemm;
    bool fold_y;  // the stride phases of this axis share one product
    bool fold_x;

    // "folds" counts the axes, x first.
    Choices choices() const {
      return gemm.choices() | Choices{{"folds", fold_y ? 2 : fold_x ? 1 : 0}};
    }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

struct ImplicitGemmWeight {
  static constexpr Traits kTraits{"implicit_gemm", "plain", Sums::kDirect};

  struct Config {
    GemmShape gemm;
    int64_t splits;  // workgroups that share one sum

    Choices choices() const { return gemm.choices() | Choices{{"splits", splits}}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

struct PatchGemm {
  static constexpr Traits kTraits{"implicit_gemm", "patches", Sums::kDirect};

  struct Config {
    GemmShape gemm;
    PatchCells cells;

    Choices choices() const { return gemm.choices(); }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
