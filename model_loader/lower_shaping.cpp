#include <bit>

#include "base/error.h"
#include "model_loader/expression.h"
#include "model_loader/lowerings.h"

namespace convserve {
namespace {

ValueId lower_constant(NodeReader& node) {
  if (node.has("value_float")) return node.add_scalar(node.real("value_float", 0));
  if (node.has("value_ints")) return node.add_integers(node.integers("value_ints"));
  if (node.has("value_int")) {
    return node.add_constant(
        Tensor::from_integers({DType::Int64, {}}, {node.integer("value_int", 0)}));
  }
  if (node.has("value_floats")) {
    const std::vector<double> values = node.reals("value_floats");
    return node.add_constant(Tensor::from_reals({DType::Float32, {std::ssize(values)}}, values));
  }
  return node.add_constant(node.tensor("value"));
}

ValueId lower_constant_of_shape(NodeReader& node) {
  const ValueId value =
      node.has("value") ? node.add_constant(node.tensor("value").reshaped({})) : node.add_scalar(0);
  return node.add(Expand{}, {value, node.input(0)});
}

ValueId lower_slice(NodeReader& node) {
  return node.add(Slice{}, {node.input(0), node.attribute_or_input("starts", 1),
                            node.attribute_or_input("ends", 2), node.attribute_or_input("axes", 3),
                            node.optional_input(4)});
}

ValueId lower_split(NodeReader& node) {
  const auto parts = static_cast<int64_t>(node.output_count());
  if (node.integer("num_outputs", parts) != parts) {
    reject("num_outputs does not match its {} outputs", parts);
  }
  const std::vector<ValueId> inputs = {node.input(0), node.attribute_or_input("split", 1)};
  const int64_t axis = node.integer("axis", 0);
  for (int64_t part = 1; part < parts; ++part) {
    node.add_extra_output(node.add(SplitPart{axis, part, parts}, inputs));
  }
  return node.add(SplitPart{axis, 0, parts}, inputs);
}

ValueId lower_pad(NodeReader& node) {
  using enum Pad::Mode;
  const Pad op{node.choice<Pad::Mode>(
      "mode", {{"constant", Constant}, {"reflect", Reflect}, {"edge", Edge}, {"wrap", Wrap}})};
  const ValueId value =
      node.has("value") ? node.add_scalar(node.real("value", 0)) : node.optional_input(2);
  return node.add(
      op, {node.input(0), node.attribute_or_input("pads", 1), value, node.optional_input(3)});
}

ValueId lower_random(NodeReader& node, bool is_normal) {
  const DType like = node.inputs().empty() ? DType::Float32 : node.dtype_of(node.input(0));
  const Expression shape = node.inputs().empty()
                               ? Expression::integers(node, node.integers("shape"))
                               : Expression::input(node, 0).shape();
  Random op{.is_normal = is_normal};
  if (node.has("seed")) op.seed = std::bit_cast<uint32_t>(node.real("seed", 0));
  const double start = node.real(is_normal ? "mean" : "low", 0);
  const double scale = is_normal ? node.real("scale", 1) : node.real("high", 1) - start;
  return (shape.apply(op) * scale + start).cast(node.element_type("dtype").value_or(like)).id();
}

template <class Operator>
ValueId with_axes(NodeReader& node) {
  return node.add(Operator{}, {node.input(0), node.attribute_or_input("axes", 1)});
}

template <class Operator>
ValueId without_attributes(NodeReader& node) {
  return node.add(Operator{}, node.inputs());
}

template <class Operator>
Lowering with_integer(std::string_view attribute, int64_t fallback) {
  return [=](NodeReader& node) {
    return node.add(Operator{node.integer(attribute, fallback)}, node.inputs());
  };
}

}  // namespace

void add_shaping_lowerings(Lowerings& table) {
  table["Constant"] = lower_constant;
  table["ConstantOfShape"] = lower_constant_of_shape;
  table["Identity"] = [](NodeReader& node) { return node.input(0); };
  table["Shape"] = [](NodeReader& node) {
    return node.add(ShapeOf{node.integer("start", 0), node.integer("end", INT64_MAX)},
                    node.inputs());
  };
  table["RandomNormal"] = table["RandomNormalLike"] = std::bind_back(lower_random, true);
  table["RandomUniform"] = table["RandomUniformLike"] = std::bind_back(lower_random, false);
  table["Range"] = without_attributes<Range>;
  table["Reshape"] = [](NodeReader& node) {
    return node.add(Reshape{node.flag("allowzero")}, node.inputs());
  };
  table["Flatten"] = with_integer<Flatten>("axis", 1);
  table["Squeeze"] = with_axes<Squeeze>;
  table["Unsqueeze"] = with_axes<Unsqueeze>;
  table["Transpose"] = [](NodeReader& node) {
    return node.add(Transpose{node.integers("perm")}, node.inputs());
  };
  table["Slice"] = lower_slice;
  table["Split"] = lower_split;
  table["Expand"] = without_attributes<Expand>;
  table["Concat"] = with_integer<Concat>("axis", 1);
  table["Pad"] = lower_pad;
  table["Tile"] = without_attributes<Tile>;
  table["Gather"] = with_integer<Gather>("axis", 0);
  table["Size"] = [](NodeReader& node) {
    return Expression::input(node, 0).shape().product().reshaped({}).id();
  };
  table["SpaceToDepth"] = with_integer<SpaceToDepth>("blocksize", 0);
  table["DepthToSpace"] = [](NodeReader& node) {
    const bool channel_major = node.choice<bool>("mode", {{"DCR", false}, {"CRD", true}});
    return node.add(DepthToSpace{node.integer("blocksize", 0), channel_major}, node.inputs());
  };

  table.limit({"Pad"},
              "A negative pad is refused where the other side would copy from the cropped part");
  table.limit({"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"},
              "In the tail. With a `seed`, every request gets the same numbers");
  table.limit({"Range"}, "At most 2^24 elements");
  table.limit({"Constant"}, "No strings or sparse tensors");
}

}  // namespace convserve
