#include "tests/support/random_models.h"

#include <cmath>

#include "backends/reference/reference.h"
#include "base/text.h"
#include "runtime/selftest.h"

namespace convserve::test {
namespace {

class ModelBuilder {
 public:
  ModelBuilder(std::mt19937& engine, int64_t most_elements)
      : engine_(engine), most_elements_(most_elements) {}

  ModelText build() && {
    model_.opset = 19;
    const int64_t rank = one_of<int64_t>({3, 4, 4, 4, 4, 4, 5});
    Shape shape = {one_of<int64_t>({1, 1, 1, 2}), between(1, 4)};
    const int64_t longest = rank == 3 ? 400 : 400 / rank / (rank == 5 ? 4 : 1);
    while (std::ssize(shape) < rank) shape.push_back(between(1, longest));
    while (element_count(shape) > most_elements_) *std::ranges::max_element(shape) /= 2;
    add_input(shape);
    for (int64_t layers = between(1, 12); layers > 0; --layers) try_layer();

    model_.outputs = {{last().name, DType::Float32}};
    const Value& other = one_of(values_);
    if (chance(3) && other.name != last().name)
      model_.outputs.emplace_back(other.name, DType::Float32);
    if (last().shape.size() == 4 && chance(5)) {
      model_.nodes += text(" out = Transpose<perm=[0,2,3,1]>({})", last().name);
      model_.outputs[0].first = "out";
    }
    return model_;
  }

 private:
  struct Value {
    std::string name;
    Shape shape;
  };

  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(engine_() % (most - least + 1));
  }
  bool chance(int64_t one_in) { return between(1, one_in) == 1; }
  template <class T>
  T one_of(const std::vector<T>& choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }
  std::string word(const std::vector<std::string>& choices) { return one_of(choices); }

  const Value& last() const { return values_.back(); }
  int64_t channels() const { return last().shape[1]; }
  int64_t spatial_rank() const { return std::ssize(last().shape) - 2; }
  std::string new_name() { return text("v{}", names_++); }

  Shape numbers(int64_t count, int64_t least, int64_t most) {
    Shape result;
    while (std::ssize(result) < count) result.push_back(between(least, most));
    return result;
  }

  std::string constant(const Tensor& value) {
    model_.weights.emplace_back(new_name(), value);
    return model_.weights.back().first;
  }

  std::string weights(const Shape& shape, double scale = 1) {
    std::vector<double> values = random_tensor({DType::Float32, shape}, engine_()).reals();
    for (double& value : values) value *= scale;
    return constant(floats(shape, values));
  }

  // These add a node and return its name. The last two read the newest value first.
  std::string node(const std::string& op, const std::string& inputs) {
    std::string name = new_name();
    model_.nodes += text(" {} = {}({})", name, op, inputs);
    return name;
  }
  std::string node(const std::string& op) { return node(op, last().name); }
  std::string with(const std::string& op, const std::string& operands) {
    return node(op, last().name + ", " + operands);
  }

  // On a slope, so that statistics taken over part of it differ from the whole's.
  std::string new_input(const Shape& shape) {
    std::vector<double> values = random_tensor({DType::Float32, shape}, engine_()).reals();
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] += static_cast<double>(i) / static_cast<double>(values.size());
    }
    model_.inputs.emplace_back(new_name(), floats(shape, values));
    return model_.inputs.back().first;
  }

  void add_input(const Shape& shape) {
    if (shape.size() == 4 && chance(4)) {
      const std::string input = new_input({shape[0], shape[2], shape[3], shape[1]});
      values_.push_back({node("Transpose<perm=[0,3,1,2]>", input), shape});
    } else {
      values_.push_back({node("Identity", new_input(shape)), shape});
    }
  }

  std::string convolution(bool is_transposed) {
    const int64_t rank = spatial_rank();
    const int64_t group = chance(3) ? channels() : 1;
    const int64_t filters = group * between(1, group > 1 ? 2 : 9);
    Shape shape =
        is_transposed ? Shape{channels(), filters / group} : Shape{filters, channels() / group};
    const Shape kernel = numbers(rank, 1, 4);
    shape.append_range(kernel);
    const std::string op = text(
        "{}<group={}, strides={}, dilations={}, pads={}>", is_transposed ? "ConvTranspose" : "Conv",
        group, format_shape(numbers(rank, 1, chance(2) ? 1 : 3)),
        format_shape(numbers(rank, 1, chance(2) ? 1 : 5)), format_shape(numbers(2 * rank, 0, 3)));
    const double scale = 2 / std::sqrt(element_count(kernel) * channels() / group);
    const std::string filter = weights(shape, scale);
    return with(op, filter + ", " + weights({filters}));
  }

  std::string residual_block() {
    Shape shape = {channels(), channels()};
    shape.resize(last().shape.size(), 3);
    const Shape reach(spatial_rank(), between(1, 9));
    Shape pads = reach;
    pads.append_range(reach);
    const std::string op =
        text("Conv<dilations={}, pads={}>", format_shape(reach), format_shape(pads));
    return node("Relu", with("Add", with(op, weights(shape, 0.3))));
  }

  std::string pooling() {
    const int64_t rank = spatial_rank();
    const std::string attributes = text(
        "kernel_shape={}, strides={}, pads={}, ceil_mode={}",
        format_shape(chance(4) ? numbers(rank, 12, 24) : numbers(rank, 2, 4)),
        format_shape(numbers(rank, 1, 3)), format_shape(numbers(2 * rank, 0, 1)), between(0, 1));
    return node(chance(2)
                    ? text("MaxPool<{}>", attributes)
                    : text("AveragePool<{}, count_include_pad={}>", attributes, between(0, 1)));
  }

  std::string resize(const std::string& input, const Shape& sizes) {
    const std::string mode = word({"nearest", "linear", "cubic"});
    const std::string op = text(
        R"(Resize<mode="{}", coordinate_transformation_mode="{}", nearest_mode="{}", antialias={}>)",
        mode,
        word({"half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners",
              "asymmetric"}),
        word({"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
        mode != "nearest" && chance(3) ? 1 : 0);
    return node(op, text("{}, , , {}", input, constant(integers(sizes))));
  }

  std::string rescale() {
    Shape sizes = last().shape;
    for (size_t axis = 2; axis < sizes.size(); ++axis) {
      sizes[axis] = chance(2) ? 2 * sizes[axis] : between(1, 2 * sizes[axis]);
    }
    return resize(last().name, sizes);
  }

  // As a U-Net's decoder does.
  std::string skip_connection() {
    const Value earlier = one_of(values_);
    Shape sizes = earlier.shape;
    sizes[1] = channels();
    const std::string resized = sizes == last().shape ? last().name : resize(last().name, sizes);
    return node(sizes == earlier.shape && chance(2) ? "Sub" : "Concat<axis=1>",
                earlier.name + ", " + resized);
  }

  std::string pad() {
    Shape pads;
    for (int side = 0; side < 2; ++side) {
      pads.insert(pads.end(), {0, 0});
      pads.append_range(numbers(spatial_rank(), -2, 6));
    }
    return with(text(R"(Pad<mode="{}">)", word({"constant", "reflect", "reflect", "edge", "wrap"})),
                constant(integers(pads)));
  }

  std::string slice() {
    const int64_t axis = between(1, spatial_rank() + 1);
    const int64_t step = one_of<int64_t>({1, 1, 1, 2, 3, -1});
    const int64_t length = last().shape[axis];
    Shape ends = {between(0, length / 3), between(length - (length / 3), length)};
    if (step < 0) std::swap(ends[0], ends[1]);
    std::vector<std::string> operands;
    for (const int64_t value : {ends[0], ends[1], axis, step})
      operands.push_back(constant(integers({value})));
    return with("Slice", join(operands));
  }

  std::string normalization() {
    const int64_t groups = channels() % 2 == 0 ? 2 : 1;
    const bool is_grouped = chance(2);
    const std::string scale = weights({is_grouped ? groups : channels()});
    const std::string operands = scale + ", " + scale;
    if (!is_grouped) return with("InstanceNormalization<epsilon=0.01>", operands);
    const std::string grouped = with("Reshape", constant(integers({0, groups, -1})));
    const std::string normal =
        node("InstanceNormalization<epsilon=0.01>", grouped + ", " + operands);
    return node("Reshape", normal + ", " + node("Shape"));
  }

  std::string gate() {
    const std::string axes = constant(integers({between(1, spatial_rank() + 1)}));
    const std::string pooled = chance(2)
                                   ? node(word({"GlobalAveragePool", "GlobalMaxPool"}))
                                   : with(word({"ReduceMean", "ReduceMin", "ReduceL2"}), axes);
    return chance(6) ? pooled : with("Mul", node("Sigmoid", pooled));
  }

  // As ConvNeXt does.
  std::string per_pixel_layers() {
    const std::string pixels = node("Transpose<perm=[0,2,3,1]>");
    const std::string normal =
        node("LayerNormalization<epsilon=0.1>", pixels + ", " + weights({channels()}));
    const std::string mixed = node("MatMul", normal + ", " + weights({channels(), between(1, 6)}));
    return node("Transpose<perm=[0,3,1,2]>", mixed);
  }

  // PixelShuffle, as old exporters spell it.
  std::string shuffle_by_reshaping() {
    const Shape shape = last().shape;
    const Shape cells = {shape[0], shape[1] / 4, 2, 2, shape[2], shape.back()};
    const std::string moved =
        node("Transpose<perm=[0,1,4,2,5,3]>", with("Reshape", constant(integers(cells))));
    return node("Reshape",
                moved + ", " + constant(integers({shape[0], -1, 2 * shape[2], 2 * shape.back()})));
  }

  // What the passes fold and fuse, and its near misses.
  std::string exported_idiom() {
    const std::string& x = last().name;
    const auto number = [&](double value) { return constant(filled({}, value)); };
    const auto per_channel = [&] { return weights({channels()}); };
    Shape column(spatial_rank() + 1, 1);
    column[chance(4) ? spatial_rank() : 0] = channels();
    switch (between(0, 4)) {
      case 0: return with("Mul", node(word({"Sigmoid", "Sigmoid", "Tanh"})));
      case 1: {
        const std::string erf = node("Erf", with("Div", number(chance(4) ? 1.5 : 1.4142135)));
        const std::string gate = node("Add", erf + ", " + number(1));
        return node("Mul", with("Mul", gate) + ", " + number(chance(4) ? 0.25 : 0.5));
      }
      case 2: return with(word({"Add", "Mul", "PRelu", "Sub"}), weights(column));
      case 3: return node("Add", one_of(values_).name + ", " + x);
      default: {
        const std::string scale = per_channel();
        return with("BatchNormalization",
                    join({scale, per_channel(), scale, constant(counting({channels()}))}));
      }
    }
  }

  std::string oddity() {
    const int64_t axis = between(1, spatial_rank() + 1);
    switch (between(0, 6)) {
      case 0: return node(text("Softmax<axis={}>", axis));
      case 1: return with(text("Concat<axis={}>", axis), node("Neg"));
      case 2: return node(word({"Transpose<perm=[0,1,3,2]>", "Transpose<perm=[0,2,1,3]>"}));
      case 3: return with("Tile", constant(integers(numbers(spatial_rank() + 2, 1, 2))));
      case 4: return with("Add", weights(last().shape));
      case 5: return with("Reshape", constant(integers({0, 0, -1})));
      default: return with("Mul", new_input(last().shape));
    }
  }

  std::string layer() {
    if (is_after_convolution_ && chance(2)) return exported_idiom();
    switch (between(0, 18)) {
      case 0:
      case 1:
      case 2: return convolution(false);
      case 3: return convolution(true);
      case 4: return residual_block();
      case 5: return pooling();
      case 6: return rescale();
      case 7:
      case 8: return skip_connection();
      case 9: return pad();
      case 10: return slice();
      case 11: return normalization();
      case 12: return gate();
      case 13: return per_pixel_layers();
      case 14:
        return chance(3) ? shuffle_by_reshaping()
                         : node(word({"DepthToSpace<blocksize=2>", "SpaceToDepth<blocksize=2>",
                                      R"(DepthToSpace<blocksize=2, mode="CRD">)"}));
      case 15: return oddity();
      case 16: return exported_idiom();
      default: return node(word({"Relu", "Tanh", "HardSwish", "LeakyRelu"}));
    }
  }

  // A layer that does not suit the shape, or makes too large a tensor, is left out.
  void try_layer() {
    const ModelText before = model_;
    const std::string name = layer();
    model_.outputs = {{name, DType::Float32}};
    Shape shape = {0};
    try {
      const Graph graph = specialize(model_.import(), model_.bound_inputs(), reference::evaluate);
      shape = graph.nodes[graph.outputs[0].value].type.shape;
    } catch (const Error&) {
      shape = {0};
    }
    if (element_count(shape) == 0 || element_count(shape) > most_elements_) {
      model_ = before;
    } else {
      values_.push_back({name, shape});
      is_after_convolution_ = model_.nodes.substr(before.nodes.size()).contains("Conv");
    }
  }

  std::mt19937& engine_;
  int64_t most_elements_;
  ModelText model_;
  std::vector<Value> values_;
  int names_ = 0;
  bool is_after_convolution_ = false;
};

}  // namespace

ModelText random_model(std::mt19937& engine, int64_t most_elements) {
  return ModelBuilder(engine, most_elements).build();
}

}  // namespace convserve::test
