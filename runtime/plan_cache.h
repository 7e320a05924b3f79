#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "graph/rewrites/excerpt.h"
#include "runtime/plan.h"

namespace convserve {

// The types of a graph's inputs, and the values of those that decide a shape.
using PlanKey = std::vector<BoundInput>;

// One graph's plans, the least recently used dropped first. Any thread may call it, and none
// waits while another is planning.
class PlanCache {
 public:
  struct Lookup {
    std::shared_ptr<const Plan> plan;
    bool was_cached = false;
    int evictions = 0;
  };

  // The inputs that can also come as an image's samples, by their index and the samples' type.
  using Normalizations = std::map<std::pair<size_t, DType>, Normalization>;

  // `batches` is as for make_plan().
  PlanCache(Graph graph, size_t capacity, bool batches = false, Normalizations normalizations = {});

  // Values that decide no shape are passed over.
  Lookup get(std::vector<BoundInput> inputs, const std::vector<Device*>& devices,
             const Excerpt& excerpt = {});
  // The same without planning: null if there is none.
  std::shared_ptr<const Plan> get_cached(std::vector<BoundInput> inputs,
                                         const std::vector<Device*>& devices,
                                         const Excerpt& excerpt = {});
  // Drops the plans that no one else holds, to free their weights, and returns how many.
  int drop_unused();

  // Null if there is none. It does not count as a use.
  std::shared_ptr<const Plan> peek(const PlanKey& key, const std::vector<Device*>& devices,
                                   const Excerpt& excerpt = {}) const;

  const Graph& graph() const { return graph_; }
  bool takes_samples(size_t input, DType dtype) const {
    return normalizations_.contains({input, dtype});
  }
  bool batches() const { return batches_; }
  bool depends_on_values() const;
  // Drops the values that decide no shape.
  void make_key(std::vector<BoundInput>& inputs) const;

  size_t capacity() const { return capacity_; }
  bool is_full() const;
  // Most recently used first, each once. Those of padded images and regions are left out.
  std::vector<PlanKey> keys_in_use() const;

 private:
  struct Entry {
    PlanKey key;
    std::vector<Device*> devices;
    Excerpt excerpt;
    std::shared_ptr<const Plan> plan;
  };

  std::list<Entry>::const_iterator find(const PlanKey& key, const std::vector<Device*>& devices,
                                        const Excerpt& excerpt = {}) const;

  Graph graph_;
  size_t capacity_;
  bool batches_;
  Normalizations normalizations_;
  std::vector<bool> decides_shape_;
  mutable std::mutex mutex_;
  // Most recently used first.
  std::list<Entry> entries_;
};

}  // namespace convserve
