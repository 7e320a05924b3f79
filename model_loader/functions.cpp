#include "model_loader/functions.h"

#include <onnx/inliner/inliner.h>

#include <map>

#include "graph/error.h"
#include "graph/text.h"

namespace convserve {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

constexpr int kDeepestCall = 64;
constexpr int64_t kMostNodes = 1 << 20;
constexpr int64_t kMostBytes = int64_t{1} << 30;

// Walks the calls as the inliner will, but stops at the limits.
class Growth {
 public:
  explicit Growth(const onnx::ModelProto& model) {
    for (const onnx::FunctionProto& function : model.functions()) {
      const Name name{normalized(function.domain()), function.name(), function.overload()};
      if (!functions_.try_emplace(name, &function, function.ByteSizeLong()).second) {
        reject("the function {} is defined twice", in_quotes(function.name()));
      }
    }
  }

  void check(const Nodes& nodes, int depth) {
    for (const onnx::NodeProto& node : nodes) {
      if (++nodes_ > kMostNodes || bytes_ > kMostBytes) {
        fail(Code::ResourceExhausted, "its functions expand to more than {} nodes or {}",
             kMostNodes, format_bytes(kMostBytes));
      }
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        check(attribute.g().node(), depth);
        for (const onnx::GraphProto& graph : attribute.graphs()) check(graph.node(), depth);
      }
      const auto called =
          functions_.find({normalized(node.domain()), node.op_type(), node.overload()});
      if (called == functions_.end()) continue;
      if (depth == kDeepestCall) {
        reject("the function {} calls itself, or is more than {} calls deep",
               in_quotes(node.op_type()), kDeepestCall);
      }
      const auto& [function, bytes] = called->second;
      bytes_ += bytes;
      for (const onnx::AttributeProto& fallback : function->attribute_proto()) {
        check(fallback.g().node(), depth + 1);
      }
      check(function->node(), depth + 1);
    }
  }

 private:
  using Name = std::tuple<std::string_view, std::string_view, std::string_view>;

  static std::string_view normalized(std::string_view domain) {
    return domain == "ai.onnx" ? "" : domain;
  }

  std::map<Name, std::pair<const onnx::FunctionProto*, int64_t>> functions_;
  int64_t nodes_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace

void inline_functions(onnx::ModelProto& model) {
  if (model.functions().empty()) return;
  Growth(model).check(model.graph().node(), 0);
  try {
    onnx::inliner::InlineLocalFunctions(model);
  } catch (const std::exception& exception) {
    reject("its functions cannot be inlined: {}", as_utf8(exception.what()));
  }
}

}  // namespace convserve
