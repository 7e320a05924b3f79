#include "backends/weight_store.h"

namespace convserve {

std::shared_ptr<const PackedWeights> WeightStore::get(const Tensor& source,
                                                      const std::string& layout, int64_t bytes,
                                                      const std::function<void(std::byte*)>& pack) {
  const std::scoped_lock lock(mutex_);
  const std::pair key{source.data(), layout};
  if (const auto found = entries_.find(key); found != entries_.end()) {
    if (auto weights = found->second.lock()) return weights;
  }
  std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
  auto weights = std::make_shared<const PackedWeights>(source, memory_.allocate(bytes), bytes);
  pack(weights->buffer.get());
  entries_[key] = weights;
  return weights;
}

}  // namespace convserve
