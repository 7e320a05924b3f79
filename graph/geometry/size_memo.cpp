#include "graph/geometry/size_memo.h"

namespace convserve {

SizeMemo::Entry SizeMemo::get(const std::vector<TensorType>& inputs, bool with_grids,
                              const std::function<Entry()>& find) {
  constexpr size_t kMostEntries = 256;
  const std::pair key{inputs, with_grids};
  std::unique_lock lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
  lock.unlock();
  const Entry entry = find();
  lock.lock();
  if (entries_.size() == kMostEntries) entries_.clear();
  return entries_[key] = entry;
}

}  // namespace convserve
