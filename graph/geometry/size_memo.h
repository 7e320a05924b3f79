#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "graph/geometry/output_grid.h"

namespace convserve {

// What was found out about the sizes that a model has seen. Any thread may use it.
class SizeMemo {
 public:
  struct Entry {
    ImageSize padded;
    // Empty unless they were asked for, or the size needs padding.
    std::vector<std::optional<OutputGrid>> grids;
  };

  Entry get(const std::vector<TensorType>& inputs, bool with_grids,
            const std::function<Entry()>& find);

 private:
  std::mutex mutex_;
  std::map<std::pair<std::vector<TensorType>, bool>, Entry> entries_;
};

}  // namespace convserve
