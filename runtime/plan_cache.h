#pragma once

#include <list>
#include <memory>
#include <vector>

#include "runtime/plan.h"

namespace convserve {

// One graph's plans on one device, the least recently used dropped first. Like the device, it
// serves one thread at a time.
class PlanCache {
 public:
  struct Lookup {
    std::shared_ptr<const Plan> plan;
    bool was_cached = false;
    int evictions = 0;
  };

  PlanCache(Graph graph, Device& device, size_t capacity);

  Lookup get(const std::vector<Tensor>& inputs);
  // For a graph in which no input's value decides a shape.
  Lookup get(const std::vector<TensorType>& inputs);
  bool depends_on_values() const;

 private:
  struct Entry {
    std::vector<BoundInput> key;
    std::shared_ptr<const Plan> plan;
  };

  Lookup find_or_plan(std::vector<BoundInput> key);

  Graph graph_;
  Device& device_;
  size_t capacity_;
  std::vector<bool> decides_shape_;
  // Most recently used first.
  std::list<Entry> entries_;
};

}  // namespace convserve
