#include "base/error.h"
#include "model_loader/expression.h"
#include "model_loader/lowerings.h"

namespace convserve {
namespace {

using enum Binary::Kind;

// The mean and the variance of each channel over the batch. Nets with standardised weights, such as
// NFNet, are exported with these taken over their filters.
std::pair<ValueId, ValueId> batch_statistics(NodeReader& node) {
  const ValueId x = node.input(0);
  const ValueId rank = node.add(ShapeOf{}, {node.add(ShapeOf{}, {x})});
  const ValueId spatial = node.add(Range{}, {node.add_integers({2}), rank, node.add_integers({1})});
  const ValueId axes = node.add(Concat{}, {node.add_integers({0}), spatial});
  const ValueId mean = node.add(Reduce{Reduce::Kind::Mean}, {x, axes});
  const ValueId centred = node.add(Binary{Sub}, {x, mean});
  return {node.add(Reshape{}, {mean, node.add_integers({-1})}),
          node.add(Reduce{Reduce::Kind::Mean, false},
                   {node.add(Binary{Mul}, {centred, centred}), axes})};
}

ValueId lower_batch_norm(NodeReader& node) {
  // Exporters wrote spatial=0 beside per-channel parameters; other parameters fail their shape
  // rule.
  node.ignore({"spatial", "is_test"});
  const double momentum = node.real("momentum", 0.9F);
  // Before opset 14, only the further outputs say so.
  const bool is_training = node.flag("training_mode", node.opset() < 14 && node.has_output(1));
  const auto [mean, spread] =
      is_training ? batch_statistics(node) : std::pair{node.input(3), node.input(4)};
  for (size_t i = 3; is_training && i < 5; ++i) {
    node.add_extra_output(
        node.add(Binary{Add},
                 {node.add(Binary{Mul}, {node.input(i), node.add_scalar(momentum)}),
                  node.add(Binary{Mul}, {i == 3 ? mean : spread, node.add_scalar(1 - momentum)})}));
  }
  const ValueId variance =
      node.add(Binary{Add}, {spread, node.add_scalar(node.real("epsilon", 1e-5F))});
  const ValueId scale =
      node.add(Binary{Div}, {node.input(1), node.add(Unary{Unary::Kind::Sqrt}, {variance})});
  const ValueId shift =
      node.add(Binary{Sub}, {node.input(2), node.add(Binary{Mul}, {mean, scale})});
  return node.add(ScaleShift{}, {node.input(0), scale, shift});
}

// The mean and the inverse of the deviation, which go away if nothing reads them.
void add_layer_statistics(NodeReader& node, const LayerNorm& op) {
  const ValueId x = node.input(0);
  const Expression count = Expression(node, x).shape(op.axis).shape();
  const ValueId axes = (count.counting() - count).id();
  const ValueId mean = node.add(Reduce{Reduce::Kind::Mean}, {x, axes});
  const ValueId centred = node.add(Binary{Sub}, {x, mean});
  const ValueId variance =
      node.add(Reduce{Reduce::Kind::Mean}, {node.add(Binary{Mul}, {centred, centred}), axes});
  const ValueId deviation = node.add(
      Unary{Unary::Kind::Sqrt}, {node.add(Binary{Add}, {variance, node.add_scalar(op.epsilon)})});
  node.add_extra_output(mean);
  node.add_extra_output(node.add(Unary{Unary::Kind::Reciprocal}, {deviation}));
}

ValueId lower_layer_norm(NodeReader& node) {
  node.ignore({"stash_type"});  // Statistics are never taken in less than float32.
  const LayerNorm op{node.integer("axis", -1), node.real("epsilon", 1e-5F)};
  if (node.output_count() > 1) add_layer_statistics(node, op);
  return node.add(op, node.inputs());
}

// Spelled as exporters spell it, which is the form that split runs recognise.
ValueId lower_group_norm(NodeReader& node) {
  node.ignore({"stash_type"});
  const int64_t groups = node.integer("num_groups", 0);
  if (groups < 1) reject("num_groups must be positive, but is {}", groups);
  const ValueId x = node.input(0);
  const bool is_per_channel = node.opset() >= 21;
  const auto for_groups = [&](size_t input, double neutral) {
    return is_per_channel
               ? node.add(Expand{}, {node.add_scalar(neutral), node.add_integers({groups})})
               : node.input(input);
  };
  const Expression image(node, x);
  // This fails unless the groups divide the channels.
  const Expression channels = image.size(1).counting().reshaped({groups, -1});
  const ValueId grouped =
      image.reshaped({image.size(0), groups, channels.size(1) * image.shape(2).product()}).id();
  const ValueId normalized = node.add(InstanceNorm{node.real("epsilon", 1e-5F)},
                                      {grouped, for_groups(1, 1), for_groups(2, 0)});
  const ValueId result =
      node.add(Reshape{.allow_zero = true}, {normalized, node.add(ShapeOf{}, {x})});
  return is_per_channel ? node.add(ScaleShift{}, {result, node.input(1), node.input(2)}) : result;
}

// A vector of zeros stays one.
ValueId lower_lp_norm(NodeReader& node) {
  const int64_t order = node.integer("p", 2);
  if (order != 1 && order != 2) reject("p must be 1 or 2, but is {}", order);
  const ValueId x = node.input(0);
  const ValueId norm = node.add(Reduce{order == 1 ? Reduce::Kind::Sum : Reduce::Kind::L2},
                                {order == 1 ? node.add(Unary{Unary::Kind::Abs}, {x}) : x,
                                 node.add_integers({node.integer("axis", -1)})});
  const ValueId is_zero = node.add(Binary{Equal}, {norm, node.add_scalar(0)});
  return node.add(Binary{Div},
                  {x, node.add(Binary{Add}, {norm, node.add(Cast{DType::Float32}, {is_zero})})});
}

// The sum over neighbouring channels is one of shifted views.
ValueId lower_lrn(NodeReader& node) {
  constexpr int64_t kLargestSize = 255;
  const int64_t size = node.integer("size", 0);
  if (size < 1 || size > kLargestSize) {
    fail(Code::Unimplemented, "size must be from 1 to {}, but is {}", kLargestSize, size);
  }
  const ValueId x = node.input(0);
  const ValueId channel_axis = node.add_integers({1});
  const ValueId squares =
      node.add(Pad{}, {node.add(Binary{Mul}, {x, x}), node.add_integers({(size - 1) / 2, size / 2}),
                       kAbsent, channel_axis});
  ValueId sum = kAbsent;
  for (int64_t i = 0; i < size; ++i) {
    const ValueId end = node.add_integers({i + 1 == size ? INT64_MAX : i + 1 - size});
    const ValueId part = node.add(Slice{}, {squares, node.add_integers({i}), end, channel_axis});
    sum = i == 0 ? part : node.add(Binary{Add}, {sum, part});
  }
  const double factor = node.real("alpha", 1e-4F) / static_cast<double>(size);
  const ValueId base = node.add(Binary{Add}, {node.add(Binary{Mul}, {sum, node.add_scalar(factor)}),
                                              node.add_scalar(node.real("bias", 1))});
  return node.add(Binary{Div},
                  {x, node.add(Binary{Pow}, {base, node.add_scalar(node.real("beta", 0.75F))})});
}

}  // namespace

void add_norm_lowerings(Lowerings& table) {
  table["BatchNormalization"] = lower_batch_norm;
  table["InstanceNormalization"] = [](NodeReader& node) {
    return node.add(InstanceNorm{node.real("epsilon", 1e-5F)}, node.inputs());
  };
  table["LayerNormalization"] = lower_layer_norm;
  table["GroupNormalization"] = lower_group_norm;
  table["LRN"] = lower_lrn;
  table["LpNormalization"] = lower_lp_norm;

  table.limit({"LRN"}, "`size` is at most 255");
}

}  // namespace convserve
