#pragma once

#include <variant>

#include "backends/cuda/functors/conv.h"
#include "backends/cuda/functors/maps.h"
#include "backends/cuda/functors/reduce.h"
#include "backends/cuda/functors/remap.h"
#include "backends/cuda/functors/selection.h"
#include "backends/cuda/functors/stencil.h"

namespace convserve::cuda {

using Job = std::variant<CopyJob, FloatMapJob, TypedMapJob, RemapJob, StencilJob, ReduceJob,
                         ConvJob, RankJob, PickJob>;

inline void run_on_host(const Job& job) {
  std::visit(
      [](const auto& typed) {
        for (int64_t item = 0, items = typed.items(); item < items; ++item) typed(item);
      },
      job);
}

}  // namespace convserve::cuda
