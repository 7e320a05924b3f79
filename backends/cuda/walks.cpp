#include "backends/cuda/walks.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/gpu.h"
#include "base/error.h"

namespace convserve::cuda {

static_assert(kMostAxes == kMaxRank);

void check_fault(int32_t fault) {
  if (fault == std::to_underlying(Fault::DivisionByZero)) reject("an integer is divided by zero");
  if (fault != std::to_underlying(Fault::None)) reject("an index of a Gather is out of range");
}

Located Located::part(const Box& box) const {
  Located result = *this;
  result.elements.data += view.offset_of(origin(box)) * width_of(elements.element);
  result.view.region = box;
  return result;
}

Located Located::broadcast_to(const View& output) const {
  Located result = part(broadcast_footprint({0, view.whole, output.whole, output.region}));
  result.view = {view.dtype, output.whole, output.region, view.broadcast_strides(output.rank())};
  return result;
}

Grid make_grid(const Shape& shape, const AxisOrder& axes,
               const std::vector<std::pair<const Strides*, Steps*>>& walks) {
  Grid grid{.rank = 0};
  for (size_t i = axes.size(); i-- > 0;) {
    const size_t axis = axes[i];
    if (shape[axis] == 1) continue;
    const int last = grid.rank - 1;
    const auto continues = [&](const auto& walk) {
      return (*walk.first)[axis] == (*walk.second)[last] * grid.sizes[last];
    };
    if (last >= 0 && std::ranges::all_of(walks, continues)) {
      grid.sizes[last] *= shape[axis];
      continue;
    }
    for (const auto& [strides, steps] : walks) (*steps)[grid.rank] = (*strides)[axis];
    grid.sizes[grid.rank++] = shape[axis];
  }
  grid.rank = std::max(grid.rank, 1);
  return grid;
}

CopyFunctor copy_functor(const View& from, const std::byte* source, const View& to,
                         std::byte* target) {
  CopyFunctor functor{.unit_bytes = size_of(to.dtype)};
  functor.source.data = const_cast<std::byte*>(source);
  functor.target.data = target;
  functor.grid =
      make_grid(to.shape(), to.memory_order(),
                {{&from.strides, &functor.source.steps}, {&to.strides, &functor.target.steps}});
  const bool has_runs = functor.source.steps[0] == 1 && functor.target.steps[0] == 1;
  // Everything that a unit's size must divide, and the largest unit.
  auto bits = reinterpret_cast<uintptr_t>(source) | reinterpret_cast<uintptr_t>(target) |
              sizeof(Lanes) | (functor.grid.sizes[0] * functor.unit_bytes);
  for (int axis = 0; axis < functor.grid.rank; ++axis) {
    functor.source.steps[axis] *= functor.unit_bytes;
    functor.target.steps[axis] *= functor.unit_bytes;
    if (axis > 0) bits |= functor.source.steps[axis] | functor.target.steps[axis];
  }
  if (!has_runs) return functor;
  const int64_t unit = int64_t{1} << std::countr_zero(bits);
  functor.grid.sizes[0] = functor.grid.sizes[0] * functor.unit_bytes / unit;
  functor.unit_bytes = functor.source.steps[0] = functor.target.steps[0] = unit;
  return functor;
}

MapChain::MapChain(Located output, const std::optional<Located>& input)
    : output_(std::move(output)), strides_{Strides(output_.view.rank(), 0)} {
  functor_.output = {output_.elements};
  if (!input) return;
  const Located read = input->broadcast_to(output_.view);
  functor_.input = {read.elements};
  strides_[0] = read.view.strides;
}

MapChain& MapChain::then(const Unary& op) {
  functor_.steps.at(functor_.step_count++) = {.unary = op.kind, .alpha = op.alpha, .beta = op.beta};
  strides_.emplace_back(output_.view.rank(), 0);
  return *this;
}

MapChain& MapChain::then(Binary::Kind kind, const Located& operand) {
  const Located read = operand.broadcast_to(output_.view);
  functor_.steps.at(functor_.step_count++) = {.operand = {read.elements}, .binary = kind};
  strides_.push_back(read.view.strides);
  return *this;
}

FloatMapFunctor MapChain::functor() const {
  FloatMapFunctor functor = functor_;
  std::vector<std::pair<const Strides*, Steps*>> walks = {
      {&output_.view.strides, &functor.output.steps}, {strides_.data(), &functor.input.steps}};
  for (int i = 0; i < functor.step_count; ++i) {
    walks.emplace_back(&strides_[i + 1], &functor.steps[i].operand.steps);
  }
  functor.grid = make_grid(output_.view.shape(), output_.view.memory_order(), walks);
  functor.lanes = functor.grid.sizes[0] % kLanes == 0 ? kLanes : 1;
  return functor;
}

}  // namespace convserve::cuda
