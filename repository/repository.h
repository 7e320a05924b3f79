#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "repository/model.h"
#include "repository/model_metrics.h"

namespace convserve {

struct ModelEntry {
  std::string name;
  std::string version;
  // With neither of these, it is still loading. With both, newer files failed to replace it.
  std::shared_ptr<Model> model;
  std::string failure;
  std::shared_ptr<ModelMetrics> metrics;

  // Triton's word for it.
  std::string_view state() const;
  // Throws Unavailable, with the reason, unless it is ready.
  const std::shared_ptr<Model>& ready_model() const;
};

// The models that requests can name, and the state of each. It loads nothing itself: the engine
// puts versions here when they are ready. Any thread may call it.
class Repository {
 public:
  // Replaces all of a model's versions at once; they are given highest first. None removes it.
  void put(const std::string& name, std::vector<ModelEntry> versions);

  // An empty version means the highest that is ready, or else the highest.
  ModelEntry find(std::string_view name, std::string_view version) const;
  std::vector<ModelEntry> versions_of(std::string_view name) const;
  std::vector<ModelEntry> entries() const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::vector<ModelEntry>, std::less<>> models_;
};

}  // namespace convserve
