#include "spectrum_cache.h"

#include <algorithm>

namespace convkit {

SpectrumCache& SpectrumCache::get() {
  static auto* const cache = new SpectrumCache;
  return *cache;
}

std::optional<KeptSpectrum> SpectrumCache::find(const at::Tensor& kernel, const Key& key,
                                                bool for_graph) {
  const std::lock_guard lock(mutex_);
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (!entry->is_of(kernel) || entry->key.form != key.form ||
        !(for_graph || entry->key.stream == key.stream))
      continue;
    entry->is_in_graph |= for_graph;
    entries_.splice(entries_.end(), entries_, entry);
    return entry->spectrum;
  }
  return std::nullopt;
}

KeptSpectrum SpectrumCache::keep(const at::Tensor& kernel, Key key, KeptSpectrum spectrum) {
  constexpr int kMostOfOneStorage = 4;  // a Filter and its adjoint, on two streams
  const std::lock_guard lock(mutex_);
  const auto may_go = [&](const Entry& entry) { return entry.is_of(kernel) && !entry.is_in_graph; };
  entries_.remove_if([&](const Entry& entry) {
    return may_go(entry) && entry.key.form == key.form && entry.key.stream == key.stream;
  });
  if (std::count_if(entries_.begin(), entries_.end(), may_go) >= kMostOfOneStorage)
    entries_.erase(std::find_if(entries_.begin(), entries_.end(), may_go));
  spectrum.identity = ++last_identity_;
  entries_.push_back({kernel.storage().getWeakStorageImpl(), std::move(key), spectrum});
  return spectrum;
}

void SpectrumCache::drop_orphans() {
  const std::lock_guard lock(mutex_);
  entries_.remove_if([](const Entry& entry) { return entry.storage.expired(); });
}

}  // namespace convkit
