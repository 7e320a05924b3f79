#include "server/repository.h"

#include <algorithm>

#include "graph/text.h"

namespace convserve {

std::string_view ModelEntry::state() const {
  if (model) return "READY";
  return failure.empty() ? "LOADING" : "UNAVAILABLE";
}

const std::shared_ptr<Model>& ModelEntry::ready_model() const {
  if (model) return model;
  if (failure.empty()) fail(Code::Unavailable, "model {} is still loading", in_quotes(name));
  fail(Code::Unavailable, "model {} failed to load: {}", in_quotes(name), failure);
}

void Repository::put(ModelEntry entry) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(entries_, [&](const ModelEntry& held) {
    return held.name == entry.name && held.version == entry.version;
  });
  (found == entries_.end() ? entries_.emplace_back() : *found) = std::move(entry);
}

ModelEntry Repository::find(std::string_view name, std::string_view version) const {
  const std::scoped_lock lock(mutex_);
  const ModelEntry* highest = nullptr;
  std::vector<std::string> versions;
  for (const ModelEntry& entry : entries_) {
    if (entry.name != name) continue;
    if (version.empty() ? entry.model != nullptr : entry.version == version) return entry;
    if (highest == nullptr) highest = &entry;
    versions.push_back(entry.version);
  }
  if (highest == nullptr) {
    fail(Code::NotFound, "there is no model {}; `convserve status` lists those there are",
         in_quotes(name));
  }
  if (version.empty() || highest->version.empty()) return *highest;
  if (!parse_version(version)) {
    reject("model {}: a version is a whole number, not {}", in_quotes(name), in_quotes(version));
  }
  fail(Code::NotFound, "model {} serves version {}, not {}", in_quotes(name), join(versions),
       version);
}

std::vector<ModelEntry> Repository::entries() const {
  const std::scoped_lock lock(mutex_);
  return entries_;
}

}  // namespace convserve
