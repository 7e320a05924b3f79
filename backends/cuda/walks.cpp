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

CopyJob copy_job(const View& from, const std::byte* source, const View& to, std::byte* target) {
  CopyJob job{.unit_bytes = size_of(to.dtype)};
  job.source.data = const_cast<std::byte*>(source);
  job.target.data = target;
  job.grid = make_grid(to.shape(), to.memory_order(),
                       {{&from.strides, &job.source.steps}, {&to.strides, &job.target.steps}});
  const bool has_runs = job.source.steps[0] == 1 && job.target.steps[0] == 1;
  // Everything that a unit's size must divide, and the largest unit.
  auto bits = reinterpret_cast<uintptr_t>(source) | reinterpret_cast<uintptr_t>(target) |
              sizeof(Lanes) | (job.grid.sizes[0] * job.unit_bytes);
  for (int axis = 0; axis < job.grid.rank; ++axis) {
    job.source.steps[axis] *= job.unit_bytes;
    job.target.steps[axis] *= job.unit_bytes;
    if (axis > 0) bits |= job.source.steps[axis] | job.target.steps[axis];
  }
  if (!has_runs) return job;
  const int64_t unit = int64_t{1} << std::countr_zero(bits);
  job.grid.sizes[0] = job.grid.sizes[0] * job.unit_bytes / unit;
  job.unit_bytes = job.source.steps[0] = job.target.steps[0] = unit;
  return job;
}

MapChain::MapChain(Located output, const std::optional<Located>& input)
    : output_(std::move(output)), strides_{Strides(output_.view.rank(), 0)} {
  job_.output = {output_.elements};
  if (!input) return;
  const Located read = input->broadcast_to(output_.view);
  job_.input = {read.elements};
  strides_[0] = read.view.strides;
}

MapChain& MapChain::then(const Unary& op) {
  job_.steps.at(job_.step_count++) = {.unary = op.kind, .alpha = op.alpha, .beta = op.beta};
  strides_.emplace_back(output_.view.rank(), 0);
  return *this;
}

MapChain& MapChain::then(Binary::Kind kind, const Located& operand) {
  const Located read = operand.broadcast_to(output_.view);
  job_.steps.at(job_.step_count++) = {.operand = {read.elements}, .binary = kind};
  strides_.push_back(read.view.strides);
  return *this;
}

FloatMapJob MapChain::job() const {
  FloatMapJob job = job_;
  std::vector<std::pair<const Strides*, Steps*>> walks = {
      {&output_.view.strides, &job.output.steps}, {strides_.data(), &job.input.steps}};
  for (int i = 0; i < job.step_count; ++i) {
    walks.emplace_back(&strides_[i + 1], &job.steps[i].operand.steps);
  }
  job.grid = make_grid(output_.view.shape(), output_.view.memory_order(), walks);
  job.lanes = job.grid.sizes[0] % kLanes == 0 ? kLanes : 1;
  return job;
}

}  // namespace convserve::cuda
