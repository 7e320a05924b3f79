#include <algorithm>
#include <limits>

#include "graph/rewrites/quantized.h"
#include "graph/rewrites/rewrites.h"

namespace convserve {
namespace {

// So many products of two differences of bytes always fit in 32 bits.
constexpr int64_t kLongestSum = INT32_MAX / (UINT8_MAX * UINT8_MAX);

// The Quantize that it undoes, if that is all that reads a layer's result.
ValueId rounding_of_a_layer(const Graph& graph, ValueId id, const std::vector<int>& uses) {
  const auto* back = per_tensor<Dequantize>(graph, id);
  if (back == nullptr || uses[id] != 1) return kAbsent;
  const ValueId bytes = graph.nodes[id].inputs[0];
  const auto* there = graph.op<Quantize>(bytes);
  if (there == nullptr || uses[bytes] != 1 || there->quantization != back->quantization) {
    return kAbsent;
  }
  ValueId layer = graph.nodes[bytes].inputs[0];
  if (graph.op<Unary>(layer) != nullptr && uses[layer] == 1) layer = graph.nodes[layer].inputs[0];
  return uses[layer] == 1 && epilogue_of(graph.nodes[layer].op) != nullptr ? bytes : kAbsent;
}

void round_in_place(Graph& graph, ValueId sum, const std::vector<int>& uses) {
  const Node& node = graph.nodes[sum];
  const auto is_whole = [&](ValueId id) { return graph.nodes[id].type == node.type; };
  if (!std::ranges::all_of(node.inputs, is_whole)) return;
  for (const ValueId operand : node.inputs) {
    const ValueId bytes = rounding_of_a_layer(graph, operand, uses);
    if (bytes == kAbsent) continue;
    graph.nodes[operand].op = fake_quantize(graph.op<Quantize>(bytes)->quantization);
    graph.nodes[operand].inputs = graph.nodes[bytes].inputs;
    return;
  }
}

// Quantising never reverses an order, so clipping before it equals clipping after it.
void fold_bounds(const Graph& graph, Quantization& quantization, ValueId& input) {
  const auto* op = graph.op<Unary>(input);
  if (op == nullptr || (op->kind != UnaryKind::Relu && op->kind != UnaryKind::Clip)) return;
  const bool is_clip = op->kind == UnaryKind::Clip;
  const auto bounds_at = [&](int64_t position) {
    const float most = is_clip ? op->beta : std::numeric_limits<float>::infinity();
    return std::pair{quantization.quantize(is_clip ? op->alpha : 0, position),
                     quantization.quantize(most, position)};
  };
  for (int64_t i = 1; i < std::ssize(quantization.scales); ++i) {
    if (bounds_at(i) != bounds_at(0)) return;
  }
  std::tie(quantization.low, quantization.high) = bounds_at(0);
  input = graph.nodes[input].inputs[0];
}

bool is_simple_step(const EpilogueStep& step) {
  const auto* unary = std::get_if<Unary>(&step);
  return unary == nullptr || is_activation(unary->kind);
}

// The axes on which a layer's scales may differ, and how many products make one of its sums.
struct LayerAxes {
  std::optional<int64_t> input;
  std::optional<int64_t> weights;
  int64_t output = 1;
  int64_t products = 0;
};

std::optional<LayerAxes> layer_axes(const Graph& graph, const Node& node) {
  const Shape& weights = graph.nodes[node.inputs[1]].type.shape;
  if (const auto* op = std::get_if<MatMul>(&node.op)) {
    if (weights.size() != 2) return std::nullopt;
    return LayerAxes{.weights = op->transpose_b ? 0 : 1,
                     .output = std::ssize(node.type.shape) - 1,
                     .products = weights[op->summed_axis(1, weights)]};
  }
  if (const auto* op = std::get_if<Conv>(&node.op)) {
    if (!op->window.is_compact()) return std::nullopt;
    return LayerAxes{.input = weights[1] == 1 ? std::optional(1) : std::nullopt,
                     .weights = 0,
                     .products = element_count(weights) / weights[0]};
  }
  const auto& op = std::get<ConvTranspose>(node.op);
  if (!op.window.is_compact()) return std::nullopt;
  return LayerAxes{.weights = 1, .products = element_count(weights) / weights[1] / op.group};
}

bool varies_only_along(const Quantization& quantization, std::optional<int64_t> axis) {
  return quantization.is_per_tensor() || quantization.axis == axis;
}

class Absorber {
 public:
  explicit Absorber(Graph& graph)
      : graph_(graph), uses_(graph.use_counts()), output_axes_(graph.nodes.size()) {}

  void run() && {
    for (ValueId id = 0; id < uses_.size(); ++id) {
      const Node& node = graph_.nodes[id];
      if (node.inputs.empty() || node.type.bytes() == 0) continue;
      if (is_any_of<Quantize, Lookup>(node.op)) {
        join_producer(id);
      } else if (epilogue_of(node.op) != nullptr) {
        encode_layer(id);
      } else if (is_any_of<Reduce>(node.op)) {
        average_bytes(id);
      } else if (can_read_bytes(node)) {
        encode_inputs(id, {}, 0);
      }
    }
    graph_.tidy();
  }

 private:
  bool can_read_bytes(const Node& node) const {
    const auto is_float = [&](ValueId id) { return graph_.nodes[id].type.dtype == DType::Float32; };
    if (!std::ranges::all_of(node.inputs, is_float)) return false;
    if (const auto* op = std::get_if<Unary>(&node.op)) return is_activation(op->kind);
    if (const auto* op = std::get_if<Pool>(&node.op)) {
      return op->kind == Pool::Kind::Average && op->window.kernel[0] < kTallWindow;
    }
    if (const auto* op = std::get_if<Binary>(&node.op)) {
      return op->kind <= BinaryKind::Div || op->kind == BinaryKind::PRelu;
    }
    const auto* resize = std::get_if<Resize>(&node.op);
    if (resize == nullptr) return is_any_of<ScaleShift>(node.op);
    return !only_moves(node.op) && resize->axes.size() <= 4;
  }

  // Those from `first` on that have one scale.
  void encode_inputs(ValueId id, Encodings encodings, size_t first) {
    Node& node = graph_.nodes[id];
    for (size_t i = first; i < node.inputs.size(); ++i) {
      const auto* op = per_tensor<Dequantize>(graph_, node.inputs[i]);
      if (op == nullptr) continue;
      encodings.inputs.resize(i + 1);
      encodings.inputs[i] = op->quantization;
      node.inputs[i] = graph_.nodes[node.inputs[i]].inputs[0];
    }
    if (encodings.inputs.empty()) return;
    node.op.encodings = std::make_shared<const Encodings>(std::move(encodings));
  }

  void encode_layer(ValueId id) {
    Node& node = graph_.nodes[id];
    const auto* input = graph_.op<Dequantize>(node.inputs[0]);
    const auto* weights = graph_.op<Dequantize>(node.inputs[1]);
    if (input == nullptr || weights == nullptr) return;
    const ValueId pixels = graph_.nodes[node.inputs[0]].inputs[0];
    const ValueId filters = graph_.nodes[node.inputs[1]].inputs[0];
    const std::optional<LayerAxes> axes = layer_axes(graph_, node);
    if (!axes || axes->products > kLongestSum || graph_.constant(filters) == nullptr ||
        graph_.constant(pixels) != nullptr ||
        (node.input(2) != kAbsent && graph_.constant(node.input(2)) == nullptr) ||
        !varies_only_along(input->quantization, axes->input) ||
        !varies_only_along(weights->quantization, axes->weights) ||
        !std::ranges::all_of(*epilogue_of(node.op), is_simple_step)) {
      return;
    }
    node.inputs[0] = pixels;
    node.inputs[1] = filters;
    output_axes_[id] = axes->output;
    encode_inputs(id, {.inputs = {input->quantization, weights->quantization}},
                  kFirstEpilogueInput);
  }

  // The mean is taken of the bytes themselves, so that a split run can sum it band by band.
  void average_bytes(ValueId id) {
    const Node node = graph_.nodes[id];
    const auto* op = per_tensor<Dequantize>(graph_, node.inputs[0]);
    if (op == nullptr || std::get<Reduce>(node.op).kind != Reduce::Kind::Mean) return;
    const Quantization quantization = op->quantization;
    ValueId value =
        add_like(graph_, id, DType::Float32, node.op, graph_.nodes[node.inputs[0]].inputs);
    const auto apply = [&](BinaryKind kind, double number) {
      const ValueId operand = graph_.add_constant(Tensor::from_reals({}, {number}));
      value = add_like(graph_, id, DType::Float32, Binary{kind}, {value, operand});
    };
    if (quantization.zero_point() != 0) apply(BinaryKind::Sub, quantization.zero_point());
    apply(BinaryKind::Mul, quantization.scale());
    replace_value(graph_, id, value);
  }

  // A Quantize joins an operator that reads bytes, and a Lookup joins a layer that writes them.
  void join_producer(ValueId id) {
    const ValueId source = graph_.nodes[id].inputs[0];
    Node producer = graph_.nodes[source];
    if (!producer.op.encodings || uses_[source] != 1) return;
    Encodings encodings = *producer.op.encodings;
    if (const auto* op = graph_.op<Quantize>(id)) {
      if (!varies_only_along(op->quantization, output_axes_[source])) return;
      encodings.output = op->quantization;
    } else if (output_axes_[source] && graph_.nodes[id].type.dtype == DType::UInt8) {
      encodings.table = *graph_.op<Lookup>(id)->table;
    } else {
      return;
    }
    if (!encodings.table) output_axes_[id] = output_axes_[source];
    producer.op.encodings = std::make_shared<const Encodings>(std::move(encodings));
    producer.type = graph_.nodes[id].type;
    graph_.nodes[id] = std::move(producer);
  }

  Graph& graph_;
  const std::vector<int> uses_;
  // For a layer on integers that has no table yet: the axis of its output's channels.
  std::vector<std::optional<int64_t>> output_axes_;
};

}  // namespace

void shorten_quantized_chains(Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    const auto* op = graph.op<Binary>(id);
    if (op != nullptr && op->kind == BinaryKind::Add) round_in_place(graph, id, uses);
  }
  for (Node& node : graph.nodes) {
    auto* op = std::get_if<Quantize>(&node.op);
    if (op != nullptr && uses[node.inputs[0]] == 1) {
      fold_bounds(graph, op->quantization, node.inputs[0]);
    }
  }
  graph.tidy();
}

void absorb_quantization(Graph& graph) { Absorber(graph).run(); }

}  // namespace convserve
