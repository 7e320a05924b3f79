#include "model_loader/wiring.h"

#include <onnx/onnx_pb.h>

#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "model_loader/node_reader.h"

namespace convserve {

std::vector<std::string> names_read(const onnx::NodeProto& node, bool only_outer) {
  std::vector<std::string> names(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    std::vector<std::string> inner;
    std::unordered_set<std::string_view> own;
    for (const onnx::TensorProto& tensor : attribute.g().initializer()) own.insert(tensor.name());
    for (const onnx::ValueInfoProto& input : attribute.g().input()) own.insert(input.name());
    for (const onnx::ValueInfoProto& output : attribute.g().output())
      inner.push_back(output.name());
    for (const onnx::NodeProto& step : attribute.g().node()) {
      inner.append_range(names_read(step, only_outer));
      own.insert(step.output().begin(), step.output().end());
    }
    if (only_outer)
      std::erase_if(inner, [&](const std::string& name) { return own.contains(name); });
    names.append_range(inner);
  }
  return names;
}

std::vector<int> execution_order(const onnx::GraphProto& graph) {
  std::unordered_map<std::string_view, int> producers;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : graph.node(i).output()) {
      if (!name.empty()) producers[name] = i;
    }
  }
  std::vector<int> waiting_for(graph.node_size());
  std::vector<std::vector<int>> readers(graph.node_size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : names_read(graph.node(i), /*only_outer=*/true)) {
      if (const auto producer = producers.find(name); producer != producers.end()) {
        readers[producer->second].push_back(i);
        ++waiting_for[i];
      }
    }
    if (waiting_for[i] == 0) ready.push(i);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int reader : readers[order.back()]) {
      if (--waiting_for[reader] == 0) ready.push(reader);
    }
  }
  for (int i = 0; i < graph.node_size(); ++i) {
    if (waiting_for[i] > 0) {
      reject("the graph has a cycle at or before node {}",
             in_quotes(NodeReader::name_of(graph.node(i))));
    }
  }
  return order;
}

}  // namespace convserve
