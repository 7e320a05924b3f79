#include "graph/interpreter.h"

#include <algorithm>

#include "base/error.h"
#include "graph/rewrites/rewrites.h"

namespace convserve {
namespace {

int64_t sole_integer(const Tensor& value, std::string_view role) {
  if (value.size() != 1) reject("its {} is {}, not one value", role, format_type(value.type()));
  return value.integers()[0];
}

template <class Optional>
auto& known(Optional& optional) {
  if (!optional) fail(Code::Internal, "the interpreter read what it has not computed");
  return *optional;
}

Tensor held_with(const Tensor& value, std::shared_ptr<void> reservation) {
  if (!reservation) return value;
  using Both = std::pair<std::shared_ptr<void>, Tensor>;
  return {value.type(), std::make_shared<Both>(std::move(reservation), value), value.data()};
}

}  // namespace

struct Interpreter::Room {
  std::vector<std::shared_ptr<void>> reservations;
  Tensor bytes;
  int64_t used = 0;
};

Interpreter::Frame::Frame(const Graph& of, std::vector<Tensor> given)
    : graph(of), inputs(std::move(given)), values(of.nodes.size()), readers_left(of.use_counts()) {
  for (size_t i = graph.outputs.size(); i-- > 0;) wanted.push_back(graph.outputs[i].value);
}

bool Interpreter::Frame::has(ValueId id) const {
  return id == kAbsent || values[id] || graph.constant(id) != nullptr;
}

const Tensor& Interpreter::Frame::value(ValueId id) const {
  return values[id] ? known(values[id]).at(0) : *graph.constant(id);
}

std::vector<Tensor> Interpreter::Frame::outputs() const {
  std::vector<Tensor> results;
  results.reserve(graph.outputs.size());
  for (const Port& output : graph.outputs) results.push_back(value(output.value));
  return results;
}

ValueId Interpreter::Frame::missing_input() const {
  std::span<const ValueId> needed = node().inputs;
  if (is_any_of<If>(node().op)) {
    if (!has(needed[2])) return needed[2];
    needed = needed.subspan(sole_integer(value(needed[2]), "condition") != 0 ? 0 : 1, 1);
  }
  const auto missing = std::ranges::find_if(needed, [&](ValueId id) { return !has(id); });
  return missing != needed.end() ? *missing : kAbsent;
}

void Interpreter::Frame::finish_node(std::vector<Tensor> results) {
  for (const ValueId input : node().inputs) {
    if (input != kAbsent && --readers_left[input] == 0 && values[input])
      known(values[input]).clear();
  }
  values[wanted.back()] = std::move(results);
  wanted.pop_back();
}

Interpreter::Interpreter(const Graph& graph, std::vector<Tensor> inputs, Evaluator evaluate,
                         Reserve reserve)
    : evaluate_(std::move(evaluate)), reserve_(std::move(reserve)) {
  frames_.emplace_back(graph, std::move(inputs));
}

Interpreter::State Interpreter::step() {
  Frame& frame = frames_.back();
  while (!frame.wanted.empty() && frame.has(frame.wanted.back())) frame.wanted.pop_back();
  if (frame.wanted.empty() && frames_.size() == 1) return State::Done;
  try {
    if (!frame.wanted.empty()) return advance(frame);
    end_iteration();
    return State::Ready;
  } catch (const std::exception& exception) {
    Error error = Error::from(exception);
    for (size_t i = frames_.size(); i-- > 0;) {
      if (!frames_[i].wanted.empty()) error = error.within(frames_[i].node().description());
    }
    throw Error(error);
  }
}

Interpreter::State Interpreter::advance(Frame& frame) {
  for (ValueId id = frame.missing_input(); id != kAbsent; id = frame.missing_input()) {
    frame.wanted.push_back(id);
  }
  const Op& op = frame.node().op;
  if (is_any_of<SubnetCall>(op)) return State::CallsSubnet;
  if (const auto* loop = std::get_if<Loop>(&op)) {
    iterate(frame, *loop);
  } else if (const auto* input = std::get_if<Input>(&op)) {
    frame.finish_node({std::exchange(frame.inputs.at(input->index), {})});
  } else {
    frame.finish_node({compute(frame)});
  }
  return State::Ready;
}

Tensor Interpreter::compute(const Frame& frame) {
  const Node& node = frame.node();
  if (const auto* result = std::get_if<ResultOf>(&node.op)) {
    return known(frame.values[node.inputs[0]]).at(result->index);
  }
  if (is_any_of<If>(node.op)) {
    return frame.value(node.inputs[frame.value(node.inputs[2]).integers()[0] != 0 ? 0 : 1]);
  }
  Arguments arguments;
  std::vector<const Tensor*> operands;
  for (const ValueId id : node.inputs) {
    const Tensor* operand = id == kAbsent ? nullptr : &frame.value(id);
    operand != nullptr ? arguments.add(operand->type(), operand) : arguments.add_absent();
    if (operands.size() < first_parameter(node.op)) operands.push_back(operand);
  }
  Op op = node.op;
  const TensorType type = resolve(op, arguments);
  if (const auto* made = std::get_if<Constant>(&op)) {
    return held_with(made->value, reserve(type.bytes()));
  }
  if (is_any_of<Identity, Reshape>(op) ||
      (is_any_of<Cast, Expand>(op) && operands[0]->type() == type)) {
    return operands[0]->reshaped(type.shape);
  }
  if (const auto* concat = std::get_if<Concat>(&op)) {
    if (std::optional<Tensor> longer = append(frame, *concat, type)) return *longer;
  }
  std::shared_ptr<void> reservation = reserve(type.bytes());
  return held_with(evaluate_node(op, operands, type, evaluate_), std::move(reservation));
}

// A loop that gathers its results in a carried tensor, as Mask R-CNN's does, would otherwise copy
// them all in each iteration. What is already there never changes, so its readers are safe.
std::optional<Tensor> Interpreter::append(const Frame& frame, const Concat& op,
                                          const TensorType& type) {
  const std::vector<ValueId>& parts = frame.node().inputs;
  if (frames_.size() == 1 || frame.graph.op<Input>(parts[0]) == nullptr ||
      element_count({type.shape.begin(), type.shape.begin() + op.axis}) != 1) {
    return std::nullopt;
  }
  std::shared_ptr<Room>& room = known(frames_[frames_.size() - 2].loop).rooms[frame.wanted.back()];
  const Tensor& first = frame.value(parts[0]);
  const bool continues = room && first.data() == room->bytes.data() &&
                         first.type().bytes() == room->used && type.bytes() <= room->bytes.size();
  // Pages that are never written take no memory.
  std::shared_ptr<void> reservation = reserve(type.bytes() - (continues ? room->used : 0));
  if (!continues)
    room = std::make_shared<Room>(Room{{}, Tensor({DType::UInt8, {2 * type.bytes()}})});
  room->reservations.push_back(std::move(reservation));
  for (const ValueId id : std::span(parts).subspan(continues ? 1 : 0)) {
    const Tensor& part = frame.value(id);
    std::copy_n(part.data(), part.type().bytes(), room->bytes.data() + room->used);
    room->used += part.type().bytes();
  }
  return Tensor(type, room, room->bytes.data());
}

void Interpreter::iterate(Frame& frame, const Loop& op) {
  const std::vector<ValueId>& given = frame.node().inputs;
  if (!frame.loop) {
    Iterations& first = frame.loop.emplace(Iterations{});
    if (given[0] != kAbsent) first.most = sole_integer(frame.value(given[0]), "trip count");
    if (given[1] != kAbsent) first.goes_on = sole_integer(frame.value(given[1]), "condition") != 0;
    for (size_t i = 0; i < op.carried; ++i) first.carried.push_back(frame.value(given[2 + i]));
    first.stacks.resize(op.body->outputs.size() - 1 - op.carried);
  }
  Iterations& loop = *frame.loop;
  if (!loop.goes_on || loop.done >= loop.most) {
    std::vector<Tensor> results = std::move(loop.carried);
    for (const std::vector<Tensor>& parts : loop.stacks) {
      results.push_back(stack(parts, op.body->outputs[1 + results.size()]));
    }
    frame.loop.reset();
    frame.finish_node(std::move(results));
    return;
  }
  if (++iterations_ > kMostIterations) {
    fail(Code::ResourceExhausted, "the model's loops pass the limit of {} iterations for a request",
         kMostIterations);
  }
  std::vector<Tensor> inputs = {Tensor::from_integers({DType::Int64, {}}, {loop.done}),
                                Tensor::from_integers({DType::Bool, {}}, {1})};
  inputs.append_range(std::exchange(loop.carried, {}));
  for (size_t i = inputs.size(); i < given.size(); ++i) inputs.push_back(frame.value(given[i]));
  frames_.emplace_back(*op.body, std::move(inputs));
}

void Interpreter::end_iteration() {
  const std::vector<Tensor> results = frames_.back().outputs();
  frames_.pop_back();
  Frame& frame = frames_.back();
  Iterations& loop = known(frame.loop);
  const size_t first_stacked = results.size() - loop.stacks.size();
  if (frame.node().inputs[1] != kAbsent) loop.goes_on = sole_integer(results[0], "condition") != 0;
  for (size_t i = 1; i < results.size(); ++i) {
    (i < first_stacked ? loop.carried : loop.stacks[i - first_stacked]).push_back(results[i]);
  }
  ++loop.done;
}

Tensor Interpreter::stack(const std::vector<Tensor>& parts, const Port& port) const {
  TensorType type =
      parts.empty() ? TensorType{port.dtype, port.shape.value_or(Shape{})} : parts[0].type();
  std::ranges::replace(type.shape, kDynamic, 0);
  type.shape.insert(type.shape.begin(), std::ssize(parts));
  if (type.shape.size() > kMaxRank) reject("a stack would have more than {} axes", kMaxRank);
  Tensor result = allocate(type);
  std::byte* next = result.data();
  for (const Tensor& part : parts) {
    if (part.type() != parts[0].type()) {
      reject("its iterations give {} and {}, which cannot be stacked", format_type(parts[0].type()),
             format_type(part.type()));
    }
    next = std::copy_n(part.data(), part.type().bytes(), next);
  }
  return result;
}

Tensor Interpreter::allocate(const TensorType& type) const {
  std::shared_ptr<void> reservation = reserve(type.bytes());
  return held_with(Tensor(type), std::move(reservation));
}

size_t Interpreter::subnet() const { return std::get<SubnetCall>(frames_.back().node().op).subnet; }

std::vector<Tensor> Interpreter::subnet_inputs() const {
  const Frame& frame = frames_.back();
  std::vector<Tensor> inputs;
  inputs.reserve(frame.node().inputs.size());
  for (const ValueId id : frame.node().inputs) inputs.push_back(frame.value(id));
  return inputs;
}

void Interpreter::end_subnet(std::vector<Tensor> results) {
  frames_.back().finish_node(std::move(results));
}

std::vector<Tensor> Interpreter::outputs() const {
  const Frame& frame = frames_.front();
  std::vector<Tensor> results = frame.outputs();
  for (size_t i = 0; i < results.size(); ++i) {
    require_declared_dtype(frame.graph.outputs[i], results[i].dtype());
  }
  return results;
}

std::vector<Tensor> evaluate_graph(const Graph& graph, std::vector<Tensor> inputs,
                                   const Evaluator& evaluate) {
  Interpreter interpreter(graph, std::move(inputs), evaluate);
  for (;;) {
    const Interpreter::State state = interpreter.step();
    if (state == Interpreter::State::Done) return interpreter.outputs();
    if (state == Interpreter::State::CallsSubnet) fail(Code::Internal, "no one runs its subnets");
  }
}

}  // namespace convserve
