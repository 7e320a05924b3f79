#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "server/model.h"

namespace convserve {

struct ModelEntry {
  std::string name;
  std::string version;
  // With neither of these, it is still loading.
  std::shared_ptr<Model> model;
  std::string failure;

  // Triton's word for it.
  std::string_view state() const;
  // Throws Unavailable, with the reason, unless it is ready.
  const std::shared_ptr<Model>& ready_model() const;
};

// The models that requests can name, and the state of each.
class Repository {
 public:
  // Adds the entry, or replaces the one with its name and version. Higher versions come first.
  void put(ModelEntry entry);

  // An empty version means the highest that is ready, or else the highest.
  ModelEntry find(std::string_view name, std::string_view version) const;
  std::vector<ModelEntry> entries() const;

 private:
  mutable std::mutex mutex_;
  std::vector<ModelEntry> entries_;
};

}  // namespace convserve
