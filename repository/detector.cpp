#include "repository/detector.h"

#include <algorithm>

#include "base/text.h"

namespace convserve {
namespace {

class OutputChooser {
 public:
  explicit OutputChooser(const std::vector<ServedTensor>& outputs) : outputs_(outputs) {}

  // The one that is named, or else the only one left that suits.
  template <class Suits>
  void choose(const std::string& name, std::string_view key, bool is_optional, const Suits& suits) {
    if (!name.empty()) {
      chosen.push_back(find_tensor(outputs_, name, "output"));
      return;
    }
    std::vector<size_t> found;
    std::vector<std::string> names;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Port& port = outputs_[i].port;
      names.push_back(in_quotes(port.name));
      if (!std::ranges::contains(chosen, i) && suits(port.dtype, port.shape.value_or(Shape{}))) {
        found.push_back(i);
      }
    }
    if (found.size() > 1 || (found.empty() && !is_optional)) {
      reject("add `{}: \"NAME\"` to say which of the outputs {} is meant", key, join(names));
    }
    chosen.append_range(found);
  }

  const Port& port(size_t i) const { return outputs_[chosen[i]].port; }

  std::vector<size_t> chosen;

 private:
  const std::vector<ServedTensor>& outputs_;
};

std::vector<size_t> choose_outputs(const Postprocess& block, const ObjectsConfig& config,
                                   const std::vector<ServedTensor>& outputs) {
  OutputChooser chooser(outputs);
  const auto is_a_table = [](DType dtype, const Shape& shape) {
    return is_floating(dtype) && (shape.size() == 2 || shape.size() == 3);
  };
  if (config.layout != HeadLayout::Separate) {
    chooser.choose(
        outputs.size() == 1 && block.output.empty() ? outputs[0].port.name : block.output, "output",
        false, is_a_table);
    return chooser.chosen;
  }
  const bool has_fixed_boxes = std::ranges::any_of(outputs, [&](const ServedTensor& output) {
    const Shape shape = output.port.shape.value_or(Shape{});
    return is_a_table(output.port.dtype, shape) && shape.back() == 4;
  });
  chooser.choose(config.boxes, "boxes", false, [&](DType dtype, const Shape& shape) {
    return is_a_table(dtype, shape) && shape.back() == (has_fixed_boxes ? 4 : kDynamic);
  });
  const size_t rank = chooser.port(0).shape.value_or(Shape{}).size();
  const auto has_one_for_each_box = [&](const Shape& shape) { return shape.size() + 1 == rank; };
  chooser.choose(config.scores, "scores", false, [&](DType dtype, const Shape& shape) {
    return is_floating(dtype) && (has_one_for_each_box(shape) || shape.size() == rank);
  });
  if (!config.classes.empty() || has_one_for_each_box(chooser.port(1).shape.value_or(Shape{}))) {
    chooser.choose(config.classes, "classes", true, [&](DType /*dtype*/, const Shape& shape) {
      return has_one_for_each_box(shape);
    });
  }
  return chooser.chosen;
}

}  // namespace

Detector make_detector(const Postprocess& block, const ModelInterface& served,
                       std::vector<std::string> labels) {
  if (std::ranges::none_of(served.inputs, [](const auto& input) {
        return input.image && !input.image->is_volume;
      })) {
    reject("the model has no input that can take an image");
  }
  for (const ServedTensor& output : served.outputs) {
    if (output.port.name == kObjectsOutput) reject("one of the model's own outputs has that name");
  }
  const ObjectsConfig config = block.objects.value_or(ObjectsConfig{});
  Detector detector{{config, block.activation, std::move(labels)},
                    choose_outputs(block, config, served.outputs)};
  std::vector<Shape> shapes;
  for (const size_t i : detector.outputs) {
    const ServedTensor& output = served.outputs[i];
    if (!output.labels_file.empty()) detector.head.labels = output.labels;
    if (output.port.shape) shapes.push_back(*output.port.shape);
  }
  if (shapes.size() == detector.outputs.size()) detector.head.check(shapes);
  return detector;
}

}  // namespace convserve
