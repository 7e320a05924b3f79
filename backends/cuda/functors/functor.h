#pragma once

#include <variant>

#include "backends/cuda/functors/conv.h"
#include "backends/cuda/functors/grid_sample.h"
#include "backends/cuda/functors/maps.h"
#include "backends/cuda/functors/recurrence.h"
#include "backends/cuda/functors/reduce.h"
#include "backends/cuda/functors/remap.h"
#include "backends/cuda/functors/selection.h"
#include "backends/cuda/functors/stencil.h"

namespace convserve::cuda {

using Functor = std::variant<CopyFunctor, FloatMapFunctor, TypedMapFunctor, RemapFunctor,
                             StencilFunctor, ReduceFunctor, ConvFunctor, RankFunctor, PickFunctor,
                             SampleFunctor, RecurrenceFunctor>;

inline void run_on_host(const Functor& functor) {
  std::visit(
      [](const auto& typed) {
        for (int64_t item = 0, items = typed.items(); item < items; ++item) typed(item);
      },
      functor);
}

}  // namespace convserve::cuda
