#include "model_loader/functions.h"

#include <onnx/inliner/inliner.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"

namespace convserve {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

constexpr int kDeepestCall = 64;
constexpr int64_t kMostInlinedNodes = 1 << 20;
constexpr int64_t kMostBytes = int64_t{1} << 30;

using Attribute = onnx::AttributeProto;

// Walks the calls as the inliner will, but stops at the limits. It writes each function's default
// attributes into its calls, since the inliner would drop them.
class CallWalker {
 public:
  // What a function's body takes from the calls that lead to it.
  struct Caller {
    int depth = 0;
    // No attribute or name that the body is given is larger.
    int64_t bytes = 0;
    std::set<std::string_view> attributes;
  };

  explicit CallWalker(onnx::ModelProto& model) {
    for (onnx::FunctionProto& function : *model.mutable_functions()) {
      const Name name{normalized(function.domain()), function.name(), function.overload()};
      if (!functions_.try_emplace(name, &function).second) {
        reject("the function {} is defined twice", in_quotes(function.name()));
      }
    }
  }

  void walk(Nodes& nodes, const Caller& caller) {
    for (onnx::NodeProto& node : nodes) {
      count(node, caller);
      for (Attribute& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) walk(*attribute.mutable_g()->mutable_node(), caller);
        for (onnx::GraphProto& graph : *attribute.mutable_graphs()) {
          walk(*graph.mutable_node(), caller);
        }
      }
      const auto called =
          functions_.find({normalized(node.domain()), node.op_type(), node.overload()});
      if (called != functions_.end()) {
        walk(*called->second->mutable_node(), enter(node, *called->second, caller));
      }
    }
  }

 private:
  void count(const onnx::NodeProto& node, const Caller& caller) {
    const int64_t references =
        std::ranges::count_if(node.attribute(), &Attribute::has_ref_attr_name);
    if (caller.depth > 0) {
      bytes_ += static_cast<int64_t>(node.ByteSizeLong()) +
                (caller.bytes * (references + node.input_size() + node.output_size()));
    }
    if (++nodes_ > kMostInlinedNodes || bytes_ > kMostBytes) {
      fail(Code::ResourceExhausted, "its functions expand to more than {} nodes or {}",
           kMostInlinedNodes, format_bytes(kMostBytes));
    }
  }

  static Caller enter(onnx::NodeProto& call, const onnx::FunctionProto& function,
                      const Caller& outer) {
    const std::string name = in_quotes(function.name());
    if (outer.depth == kDeepestCall) {
      reject("the function {} calls itself, or is more than {} calls deep", name, kDeepestCall);
    }
    for (const Attribute& fallback : function.attribute_proto()) {
      if (!std::ranges::contains(call.attribute(), fallback.name(), &Attribute::name)) {
        *call.add_attribute() = fallback;
      }
    }
    Caller inner{outer.depth + 1,
                 std::max<int64_t>(outer.bytes, static_cast<int64_t>(call.ByteSizeLong()))};
    for (const Attribute& given : call.attribute()) {
      if (given.has_g() || given.graphs_size() > 0) {
        fail(Code::Unimplemented, "the function {} takes a graph, which is not supported", name);
      }
      if (given.ref_attr_name().empty() || outer.attributes.contains(given.ref_attr_name())) {
        inner.attributes.insert(given.name());
      } else if (std::ranges::contains(function.attribute_proto(), given.name(),
                                       &Attribute::name)) {
        fail(Code::Unimplemented, "the function {} is handed an absent attribute for its {}", name,
             in_quotes(given.name()));
      }
    }
    return inner;
  }

  using Name = std::tuple<std::string_view, std::string_view, std::string_view>;

  static std::string_view normalized(std::string_view domain) {
    return domain == "ai.onnx" ? "" : domain;
  }

  std::map<Name, onnx::FunctionProto*> functions_;
  int64_t nodes_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace

void inline_functions(onnx::ModelProto& model) {
  if (model.functions().empty()) return;
  CallWalker(model).walk(*model.mutable_graph()->mutable_node(), {});
  try {
    onnx::inliner::InlineLocalFunctions(model);
  } catch (const std::exception& exception) {
    reject("its functions cannot be inlined: {}", as_utf8(exception.what()));
  }
}

}  // namespace convserve
