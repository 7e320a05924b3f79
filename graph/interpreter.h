#pragma once

#include <deque>
#include <map>
#include <memory>

#include "graph/graph.h"

namespace convserve {

// Computes a graph node by node, with no plan, so shapes may depend on any value.
//
// It computes only what the outputs need, so only one branch of an If, and it lets go of a value
// after its last reader. It takes one step at a time and never waits: the caller may stop between
// any two, and runs the subnets itself.
class Interpreter {
 public:
  enum class State : uint8_t { Ready, CallsSubnet, Done };
  // Accounts for so many bytes until its result goes. It may throw.
  using Reserve = std::function<std::shared_ptr<void>(int64_t bytes)>;

  // Of all loops together.
  static constexpr int64_t kMostIterations = 100'000;

  // The graph must outlive it.
  Interpreter(const Graph& graph, std::vector<Tensor> inputs, Evaluator evaluate,
              Reserve reserve = {});

  State step();

  // After CallsSubnet: which one and with what, and then the way to give it the results.
  size_t subnet() const;
  std::vector<Tensor> subnet_inputs() const;
  void end_subnet(std::vector<Tensor> results);

  // After Done.
  std::vector<Tensor> outputs() const;

  // Its elements are not set, and it is accounted for.
  Tensor allocate(const TensorType& type) const;

 private:
  // Memory with room after a tensor's end.
  struct Room;

  struct Iterations {
    int64_t done = 0;
    int64_t most = INT64_MAX;
    bool goes_on = true;
    std::vector<Tensor> carried;
    std::vector<std::vector<Tensor>> stacks;
    // By the body's Concat that fills it.
    std::map<ValueId, std::shared_ptr<Room>> rooms;
  };

  // One evaluation of the graph, or of a loop's body.
  struct Frame {
    const Graph& graph;
    std::vector<Tensor> inputs;
    // None until it is computed. Only a Loop or a SubnetCall has more than one.
    std::vector<std::optional<std::vector<Tensor>>> values;
    std::vector<int> readers_left;
    // Each waits for the one after it.
    std::vector<ValueId> wanted;
    // If the last of those is a Loop that has begun.
    std::optional<Iterations> loop;

    Frame(const Graph& of, std::vector<Tensor> given);
    bool has(ValueId id) const;
    const Tensor& value(ValueId id) const;
    std::vector<Tensor> outputs() const;
    const Node& node() const { return graph.nodes[wanted.back()]; }
    // For that node: one that it still needs, or kAbsent.
    ValueId missing_input() const;
    void finish_node(std::vector<Tensor> results);
  };

  State advance(Frame& frame);
  Tensor compute(const Frame& frame);
  std::optional<Tensor> append(const Frame& frame, const Concat& op, const TensorType& type);
  void iterate(Frame& frame, const Loop& op);
  void end_iteration();
  Tensor stack(const std::vector<Tensor>& parts, const Port& port) const;
  std::shared_ptr<void> reserve(int64_t bytes) const {
    return reserve_ ? reserve_(bytes) : nullptr;
  }

  Evaluator evaluate_;
  Reserve reserve_;
  std::deque<Frame> frames_;
  int64_t iterations_ = 0;
};

// All at once, for a graph without subnets.
std::vector<Tensor> evaluate_graph(const Graph& graph, std::vector<Tensor> inputs,
                                   const Evaluator& evaluate);

}  // namespace convserve
