#include "graph/rewrites/any_size.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "graph/layout.h"
#include "graph/rewrites/baked_sizes.h"

namespace convserve {
namespace {

using Axes = std::vector<size_t>;

// The product of some of a value's axes, times a fraction.
struct Size {
  ValueId of = kAbsent;
  Axes axes;
  int64_t numerator = 1;
  int64_t denominator = 1;
};

int64_t product(const Shape& shape, const Axes& axes) {
  return std::ranges::fold_left(axes, int64_t{1},
                                [&](int64_t total, size_t axis) { return total * shape[axis]; });
}

// Looks at one node, all of whose inputs already follow the image.
class NodeFreer {
 public:
  NodeFreer(Graph& graph, const SizeTrials& trials, ValueId id)
      : graph_(graph), trials_(trials), id_(id), node_(graph.nodes[id]), x_(node_.input(0)) {}

  // True if it was rewritten.
  bool run() {
    if (is_any_of<Reshape>(node_.op) && free_reshape()) return true;
    if (const std::exception_ptr failure = trials_.failure(id_)) std::rethrow_exception(failure);
    if (is_any_of<Resize>(node_.op)) return free_resize();
    if (const std::string_view reason = baked_size_in(graph_, trials_, id_); !reason.empty())
      refuse(reason);
    return false;
  }

 private:
  [[noreturn]] void refuse(std::string_view reason) const {
    reject("{}: {}, from {} to {}", node_.description(), reason, format_shape(trials_.shape(x_)),
           format_shape(trials_.shape(id_)));
  }

  ValueId add(Op op, std::vector<ValueId> inputs) {
    return graph_.add(std::move(op), std::move(inputs), node_.name);
  }

  ValueId integers(const Index& values) {
    return graph_.add_constant(Tensor::from_integers({DType::Int64, {std::ssize(values)}}, values));
  }

  ValueId number(size_t value) { return integers({static_cast<int64_t>(value)}); }

  ValueId add_size(const Size& size) {
    ValueId value = integers({size.numerator});
    for (const size_t axis : size.axes) {
      const ValueId length = add(Gather{}, {add(ShapeOf{}, {size.of}), number(axis)});
      value = add(Binary{Binary::Kind::Mul}, {value, length});
    }
    return add(Binary{Binary::Kind::Div}, {value, integers({size.denominator})});
  }

  // The values that come to the result's size on these axes, and follow the image on them.
  std::vector<ValueId> find_twins(const Axes& axes) const {
    std::vector<ValueId> twins;
    const Shape& shape = trials_.shape(id_);
    for (ValueId other = 0; other < id_; ++other) {
      if (trials_.failure(other) || trials_.shape(other).size() != shape.size()) continue;
      const auto agrees = [&](size_t axis) {
        return trials_.shape(other)[axis] == shape[axis] && trials_.follows_image(other, axis) &&
               (!trials_.follows_image(x_, axis) ||
                (trials_.shape(other, 1)[axis] == shape[axis]) ==
                    (trials_.shape(x_, 1)[axis] == trials_.shape(x_)[axis]));
      };
      if (!std::ranges::all_of(axes, agrees)) continue;
      const bool keeps_its_size =
          is_any_of<Unary, Binary, Concat, ScaleShift, Cast, Quantize, Dequantize, Expand>(
              graph_.nodes[other].op);
      if (twins.empty() || !keeps_its_size) twins.push_back(other);
    }
    return twins;
  }

  // A baked size may mean a whole-number scale, or another tensor's size. Where it could be
  // several, the model runs only on sizes at which all agree.
  bool free_resize() {
    const Shape& from = trials_.shape(x_);
    const Shape& to = trials_.shape(id_);
    Axes baked;
    bool scales_freely = false;
    for (size_t axis = 0; axis < to.size(); ++axis) {
      const bool is_free = trials_.follows_image(id_, axis);
      if (!is_free && (trials_.follows_image(x_, axis) || from[axis] != to[axis]))
        baked.push_back(axis);
      scales_freely = scales_freely || (is_free && from[axis] != to[axis]);
    }
    if (baked.empty()) return false;
    const std::vector<ValueId> twins = find_twins(baked);
    const ValueId twin = twins.empty() ? kAbsent : twins.front();
    if (twin == kAbsent && !trials_.follows_image(x_)) return false;
    if (scales_freely) refuse("only some of its sizes follow the image");

    std::vector<ValueId> sizes(to.size());
    for (size_t axis = 0; axis < to.size(); ++axis) {
      sizes[axis] =
          add_size(std::ranges::contains(baked, axis) ? meaning_of(axis, twin) : Size{x_, {axis}});
    }
    ValueId result =
        add(Resize{std::get<Resize>(node_.op).rule}, {x_, kAbsent, add(Concat{}, sizes)});
    // Each Expand changes nothing, or fails.
    for (const ValueId other : twins) {
      std::vector<ValueId> others(to.size(), number(1));
      for (const size_t axis : baked) others[axis] = add_size({other, {axis}});
      result = add(Expand{}, {result, add(Concat{}, others)});
    }
    graph_.nodes[id_] = {Identity{}, {result}};
    return true;
  }

  Size meaning_of(size_t axis, ValueId twin) const {
    const int64_t from = trials_.shape(x_)[axis];
    const int64_t to = trials_.shape(id_)[axis];
    if (trials_.follows_image(x_, axis) && from > 0 && to % from == 0) {
      const Size scaled{x_, {axis}, to / from};
      const auto agrees = [&](size_t trial) {
        return value_of(scaled, trial) == trials_.shape(twin, trial)[axis];
      };
      // Halving 3 leaves 1, and the way back then only looks like a scale of 3.
      const bool undoes_rounding =
          from == 1 && to == 3 && twin != kAbsent && !(agrees(1) && agrees(2));
      if (!undoes_rounding) return scaled;
    }
    if (twin == kAbsent)
      refuse("its size is neither a multiple of its input's nor another tensor's");
    return {twin, {axis}};
  }

  // Axes that an earlier value has side by side, and whose product is that of the group's input.
  std::optional<std::vector<Size>> find_unflattened(const AxisGroup& group) const {
    for (ValueId other = id_; other-- > 0;) {
      const Shape& shape = trials_.shape(other);
      for (size_t first = 0; !trials_.failure(other) && first + group.to.size() <= shape.size();
           ++first) {
        Axes axes(group.to.size());
        std::iota(axes.begin(), axes.end(), first);
        const auto has_size = [&](size_t own, size_t wanted) {
          return shape[own] == trials_.shape(id_)[wanted];
        };
        const auto has_product = [&](size_t trial) {
          return product(trials_.shape(other, trial), axes) ==
                 product(trials_.shape(x_, trial), group.from);
        };
        if (!std::ranges::equal(axes, group.to, has_size) || !has_product(1) || !has_product(2))
          continue;
        std::vector<Size> sizes;
        for (const size_t axis : axes) sizes.push_back({other, {axis}});
        return sizes;
      }
    }
    return std::nullopt;
  }

  // A side that is cut into many small cells, as by a pixel unshuffle.
  std::optional<std::vector<Size>> as_cells(const AxisGroup& group) const {
    constexpr int64_t kLargestCell = 8;
    const Shape& to = trials_.shape(id_);
    if (group.to.size() != 2 || to[group.to[0]] <= kLargestCell || to[group.to[1]] > kLargestCell)
      return find_unflattened(group);
    const int64_t cell = to[group.to[1]];
    return std::vector<Size>{{x_, group.from, 1, cell}, {.numerator = cell}};
  }

  // For the axes of `group.to`, if only one reading keeps the elements where they were.
  std::optional<std::vector<Size>> meaning_of(const AxisGroup& group) const {
    const Axes fixed =
        group.from |
        std::views::take_while([&](size_t axis) { return !trials_.follows_image(x_, axis); }) |
        std::ranges::to<Axes>();
    const Axes leading(group.to.begin(), group.to.end() - 1);
    const int64_t parts = product(trials_.shape(id_), leading);
    if (product(trials_.shape(x_), fixed) % parts != 0)
      return group.from.size() == 1 && !trials_.follows_both_sides(x_, group.from[0])
                 ? as_cells(group)
                 : find_unflattened(group);
    std::vector<Size> sizes;
    for (const size_t axis : leading) sizes.push_back({.numerator = trials_.shape(id_)[axis]});
    sizes.push_back({x_, group.from, 1, parts});
    return sizes;
  }

  int64_t value_of(const Size& size, size_t trial) const {
    const int64_t lengths =
        size.axes.empty() ? 1 : product(trials_.shape(size.of, trial), size.axes);
    return lengths * size.numerator / size.denominator;
  }

  bool free_reshape() {
    const Shape& to = trials_.shape(id_);
    if (!trials_.follows_image(x_) || element_count(to) == 0) return false;
    const bool runs = !trials_.failure(id_);
    // None where it keeps what the model says.
    std::vector<std::optional<Size>> sizes(to.size());
    bool is_right = runs;
    for (const AxisGroup& group : reshape_groups(trials_.shape(x_), to)) {
      const auto follows = [&](size_t axis) { return trials_.follows_image(x_, axis); };
      if (std::ranges::none_of(group.from, follows)) continue;
      const std::optional<std::vector<Size>> meant = meaning_of(group);
      if (!meant) require_written_sizes(group);
      for (size_t i = 0; meant && i < group.to.size(); ++i) {
        sizes[group.to[i]] = (*meant)[i];
        for (const size_t trial : {1, 2}) {
          is_right =
              is_right && trials_.shape(id_, trial)[group.to[i]] == value_of((*meant)[i], trial);
        }
      }
    }
    if (is_right) return false;
    std::vector<ValueId> parts;
    parts.reserve(sizes.size());
    for (const std::optional<Size>& size : sizes) {
      parts.push_back(size ? add_size(*size)
                           : add(Gather{}, {node_.inputs[1], number(parts.size())}));
    }
    const ValueId shape = add(Concat{}, parts);
    graph_.nodes[id_].inputs[1] = shape;
    return true;
  }

  // A -1 beside a baked side would run, and mix up the rows.
  void require_written_sizes(const AxisGroup& group) const {
    const auto mixes = [&](size_t axis) { return trials_.follows_both_sides(id_, axis); };
    const auto follows = [&](size_t axis) { return trials_.follows_image(id_, axis); };
    if (trials_.failure(id_) || std::ranges::any_of(group.to, mixes) ||
        std::ranges::none_of(group.to, follows)) {
      refuse("it is not clear which of its sizes follow the image");
    }
  }

  Graph& graph_;
  const SizeTrials& trials_;
  const ValueId id_;
  const Node node_;
  const ValueId x_;
};

// An axis that is dynamic already takes a size like the image's.
std::vector<BoundInput> exported_inputs(const Graph& graph, const std::vector<ImageAxes>& images) {
  std::vector<BoundInput> inputs;
  for (const Port& port : graph.inputs) {
    Shape shape = port.shape.value_or(Shape{});
    for (const ImageAxes& image : images) {
      if (image.input != inputs.size()) continue;
      if (shape[image.row] == kDynamic) shape[image.row] = shape[image.column];
      if (shape[image.column] == kDynamic) shape[image.column] = shape[image.row];
      if (image.depth && shape[*image.depth] == kDynamic) shape[*image.depth] = shape[image.row];
    }
    std::ranges::replace(shape, kDynamic, 1);
    inputs.push_back({.type = {port.dtype, shape}});
  }
  return inputs;
}

// Only parameters were rewritten, so the same steps, types and constants give the same result.
void require_same_steps(const Graph& original, const Graph& freed) {
  const auto are_same = [](const Node& a, const Node& b) {
    if (a.op.index() != b.op.index() || a.type != b.type || a.inputs != b.inputs) return false;
    if (const auto* resize = std::get_if<Resize>(&a.op)) {
      return std::ranges::equal(resize->axes, std::get<Resize>(b.op).axes,
                                [](const auto& p, const auto& q) {
                                  return p.numerator * q.denominator == q.numerator * p.denominator;
                                });
    }
    const auto* constant = std::get_if<Constant>(&a.op);
    return constant == nullptr || constant->value.bytes() == std::get<Constant>(b.op).value.bytes();
  };
  const auto [first, second] = std::ranges::mismatch(original.nodes, freed.nodes, are_same);
  if (first != original.nodes.end()) {
    reject("{} would give another result at the exported size", first->description());
  }
}

// A skip connection that an encoder lacks is exported as a constant of no channels.
void drop_empty_parts(Graph& graph) {
  for (Node& node : graph.nodes) {
    const auto is_empty = [&](ValueId id) {
      const Tensor* part = graph.constant(id);
      return part != nullptr && part->size() == 0;
    };
    if (is_any_of<Concat>(node.op) && !std::ranges::all_of(node.inputs, is_empty))
      std::erase_if(node.inputs, is_empty);
  }
  graph.tidy();
}

bool free_first_baked_node(Graph& graph, const SizeTrials& trials) {
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    if (trials.runs_as_exported(id) && NodeFreer(graph, trials, id).run()) return true;
  }
  return false;
}

}  // namespace

void free_image_size(Graph& graph, const std::vector<ImageAxes>& images,
                     const Evaluator& evaluate) {
  drop_empty_parts(graph);
  const std::vector<BoundInput> exported = exported_inputs(graph, images);
  const Graph original = specialize(graph, exported, evaluate);
  int64_t rewrites_left = std::ranges::count_if(graph.nodes, is_any_of<Resize, Reshape>, &Node::op);
  while (free_first_baked_node(graph, SizeTrials(graph, exported, images, evaluate))) {
    if (rewrites_left-- == 0) reject("its baked sizes cannot be made to follow the image");
    graph.tidy();
  }
  require_exported_remainders(graph, SizeTrials(graph, exported, images, evaluate));
  require_same_steps(original, specialize(graph, exported, evaluate));
  for (const ImageAxes& image : images) {
    Shape shape = graph.inputs[image.input].shape.value_or(Shape{});
    shape[image.row] = shape[image.column] = shape[image.depth.value_or(image.row)] = kDynamic;
    graph.inputs[image.input].shape = shape;
  }
}

}  // namespace convserve
