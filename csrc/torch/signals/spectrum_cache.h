// Finds the spectra that Filters keep, by their kernel's storage. Whether one still fits the
// kernel's values is for its user to check. An entry goes at the first signal call after its kernel
// has.
#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>

namespace convkit {

struct KeptSpectrum {
  at::Tensor bytes;
  at::Tensor taps;        // on a CPU: a copy of those that it was made of
  uint64_t identity = 0;  // differs for all that were ever kept
};

class SpectrumCache {
 public:
  struct Key {
    std::vector<int64_t> form;  // all else that the spectrum depends on
    c10::StreamId stream = 0;
  };

  // It outlives PyTorch's allocator.
  static SpectrumCache& get();

  // A graph takes that of any stream, which then stays as long as its kernel.
  std::optional<KeptSpectrum> find(const at::Tensor& kernel, const Key& key,
                                   bool for_graph = false);

  // Returns it with its identity.
  KeptSpectrum keep(const at::Tensor& kernel, Key key, KeptSpectrum spectrum);

  void drop_orphans();

 private:
  struct Entry {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    Key key;
    KeptSpectrum spectrum;
    bool is_in_graph = false;

    bool is_of(const at::Tensor& kernel) const {
      return storage._unsafe_get_target() == kernel.storage().unsafeGetStorageImpl();
    }
  };

  std::mutex mutex_;
  std::list<Entry> entries_;  // the last that was used comes last
  uint64_t last_identity_ = 0;
};

}  // namespace convkit
