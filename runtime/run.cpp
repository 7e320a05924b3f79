#include "runtime/run.h"

#include <algorithm>

#include "graph/error.h"
#include "graph/text.h"

namespace convserve {

Run::Run(std::shared_ptr<const Plan> plan, std::vector<Tensor> inputs)
    : plan_(std::move(plan)), inputs_(std::move(inputs)) {
  if (!std::ranges::equal(inputs_, plan_->inputs, {}, &Tensor::type)) {
    fail(Code::Internal, "the inputs are not those that the plan was made for");
  }
  arena_ = plan_->device->memory().lease(plan_->arena_bytes);
  for (const TensorType& type : plan_->outputs) outputs_.emplace_back(type);
  for (const Step& step : plan_->steps) operands_.reserve(step.inputs.size());
}

std::byte* Run::resolve(const Address& address) {
  switch (address.space) {
    case Space::Arena: return arena_.get() + address.byte_offset;
    case Space::Input: return inputs_[address.index].data() + address.byte_offset;
    case Space::Output: return outputs_[address.index].data() + address.byte_offset;
    case Space::Constant:
      return const_cast<std::byte*>(plan_->constants[address.index].data()) + address.byte_offset;
  }
  std::unreachable();
}

void Run::advance() {
  const Step& step = plan_->steps[next_];
  operands_.clear();
  for (const std::optional<Address>& input : step.inputs) {
    operands_.push_back(input ? resolve(*input) : nullptr);
  }
  plan_->device->activate();
  try {
    step.kernel->run({operands_, resolve(step.output), arena_.get() + plan_->scratch_offset});
  } catch (const std::exception& exception) {
    throw Error::from(exception).within(
        text("{} {}", step.summary.op, in_quotes(step.summary.node)));
  }
  ++next_;
}

std::vector<Tensor> Run::finish() {
  while (!is_done()) advance();
  arena_.reset();
  return std::move(outputs_);
}

}  // namespace convserve
