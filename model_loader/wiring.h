#pragma once

#include <string>
#include <vector>

namespace onnx {
class GraphProto;
class NodeProto;
}  // namespace onnx

namespace convserve {

// A node's inputs, and all that the graphs in it read. With `only_outer`, what those graphs define
// themselves is left out.
std::vector<std::string> names_read(const onnx::NodeProto& node, bool only_outer = false);

// ONNX asks for nodes in order of execution, but graph editors do not always keep to that.
std::vector<int> execution_order(const onnx::GraphProto& graph);

}  // namespace convserve
