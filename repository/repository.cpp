#include "repository/repository.h"

#include <algorithm>

#include "base/text.h"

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

void Repository::put(const std::string& name, std::vector<ModelEntry> versions) {
  const std::scoped_lock lock(mutex_);
  // The old ones leave with `versions`, and so are freed outside the lock.
  std::swap(models_[name], versions);
  if (models_[name].empty()) models_.erase(name);
}

std::vector<ModelEntry> Repository::versions_of(std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = models_.find(name);
  return found != models_.end() ? found->second : std::vector<ModelEntry>{};
}

ModelEntry Repository::find(std::string_view name, std::string_view version) const {
  const std::vector<ModelEntry> entries = versions_of(name);
  std::vector<std::string> versions;
  for (const ModelEntry& entry : entries) {
    if (version.empty() ? entry.model != nullptr : entry.version == version) return entry;
    if (!entry.version.empty()) versions.push_back(entry.version);
  }
  if (entries.empty()) {
    fail(Code::NotFound, "there is no model {} loaded; `convserve status` lists those there are",
         in_quotes(name));
  }
  if (version.empty() || versions.empty()) return entries.front();
  if (!parse_version(version)) {
    reject("model {}: a version is a whole number, not {}", in_quotes(name), in_quotes(version));
  }
  fail(Code::NotFound, "model {} serves version {}, not {}", in_quotes(name), join(versions),
       version);
}

std::vector<ModelEntry> Repository::entries() const {
  const std::scoped_lock lock(mutex_);
  std::vector<ModelEntry> all;
  for (const auto& [name, versions] : models_) all.append_range(versions);
  return all;
}

}  // namespace convserve
