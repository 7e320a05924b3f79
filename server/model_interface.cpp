#include "server/model_interface.h"

#include <algorithm>

#include "graph/text.h"
#include "server/config/text_file.h"
#include "server/request.h"

namespace convserve {
namespace {

// Gives the dynamic sizes of `to` the values that those of `from` have in `actual`, in order.
Shape carry_sizes(const Shape& actual, const Shape& from, Shape to) {
  if (!matches(actual, from)) {
    reject("{} does not match {} in config.pbtxt", format_shape(actual), format_shape(from));
  }
  auto next = to.begin();
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != kDynamic) continue;
    next = std::find(next, to.end(), kDynamic);
    *next = actual[axis];
  }
  return to;
}

int64_t fixed_elements(Shape shape) {
  std::erase(shape, kDynamic);
  return element_count(shape);
}

void apply_shapes(const TensorConfig& config, bool has_batch_axis, ServedTensor& tensor) {
  const auto with_batch = [&](Shape shape) {
    if (has_batch_axis) shape.insert(shape.begin(), kDynamic);
    return shape;
  };
  const Shape outer = with_batch(config.dims);
  const Shape inner = with_batch(config.reshape.value_or(config.dims));
  if (!matches(inner, tensor.port.shape)) {
    reject("its shape is {}, but the model's is {}", format_shape(inner),
           format_shape(tensor.port.shape.value_or(Shape{})));
  }
  if (fixed_elements(outer) != fixed_elements(inner) ||
      std::ranges::count(outer, kDynamic) != std::ranges::count(inner, kDynamic)) {
    reject("dims {} cannot be reshaped to {}", format_shape(outer), format_shape(inner));
  }
  tensor.shape = outer;
  if (config.reshape) tensor.reshape = inner;
  // Whichever of the two fixes a size, requests must have it.
  Shape merged = tensor.port.shape.value_or(inner);
  for (size_t axis = 0; axis < merged.size(); ++axis)
    merged[axis] = std::max(merged[axis], inner[axis]);
  tensor.port.shape = merged;
  if (!config.reshape) tensor.shape = merged;
}

std::vector<ServedTensor> serve(const std::vector<Port>& ports,
                                const std::vector<TensorConfig>& configs, bool has_batch_axis,
                                std::string_view role) {
  std::vector<ServedTensor> tensors;
  for (const Port& port : ports) {
    if (has_batch_axis && port.shape && port.shape->empty()) {
      reject("max_batch_size needs a batch axis, but {} {} is a scalar", role,
             in_quotes(port.name));
    }
    tensors.push_back({.port = port, .shape = port.shape});
  }
  for (const TensorConfig& config : configs) {
    ServedTensor& tensor = tensors[find_tensor(tensors, config.name, role)];
    with_context(text("{} {}", role, in_quotes(config.name)), [&] {
      if (!config.datatype.empty() && config.datatype != datatype_of(tensor.port.dtype)) {
        reject("its type is {}, but the model's is {}", config.datatype,
               datatype_of(tensor.port.dtype));
      }
      if (!config.dims.empty()) apply_shapes(config, has_batch_axis, tensor);
    });
  }
  return tensors;
}

// The layout, if config.pbtxt gives it.
std::optional<bool> is_channels_last(const Port& input, const ModelConfig& config) {
  const auto found = std::ranges::find(config.inputs, input.name, &TensorConfig::name);
  return found != config.inputs.end() ? found->channels_last : std::nullopt;
}

void attach_images(ModelInterface& served, const Signature& signature, const ModelSource& source) {
  for (ServedTensor& input : served.inputs) {
    input.image =
        ImageInput::of(input.port, signature.outputs, is_channels_last(input.port, source.config));
    if (served.image_config.any_size && input.image &&
        input.image->size != ImageSize{kDynamic, kDynamic}) {
      reject(
          "config.pbtxt fixes the size of input {}, which any_size frees; write -1 for its height "
          "and width",
          in_quotes(input.port.name));
    }
  }
  const auto first = std::ranges::find_if(
      served.inputs, [](const auto& input) { return input.image.has_value(); });
  if (first == served.inputs.end()) return;
  with_context("image.pbtxt", [&] {
    check_preprocess(served.image_config.preprocess, first->image.value_or(ImageInput{}));
  });
}

void attach_labels(ModelInterface& served, const ModelSource& source) {
  if (source.labels) {
    const std::vector<std::string> labels = read_labels(*source.labels);
    for (ServedTensor& output : served.outputs) output.labels = labels;
  }
  for (const TensorConfig& config : source.config.outputs) {
    if (config.label_filename.empty()) continue;
    served.outputs[find_tensor(served.outputs, config.name, "output")].labels =
        read_labels(source.folder.find(config.label_filename));
  }
}

}  // namespace

bool matches(const Shape& shape, const std::optional<Shape>& pattern) {
  return !pattern || std::ranges::equal(shape, *pattern, [](int64_t a, int64_t b) {
    return a == b || a == kDynamic || b == kDynamic;
  });
}

size_t find_tensor(const std::vector<ServedTensor>& tensors, std::string_view name,
                   std::string_view role) {
  std::vector<std::string> names;
  for (const ServedTensor& tensor : tensors) {
    if (tensor.port.name == name) return names.size();
    names.push_back(in_quotes(tensor.port.name));
  }
  reject("there is no {0} {1}; the {0}s are {2}", role, in_quotes(name), join(names));
}

Shape ServedTensor::to_graph(const Shape& sent) const {
  return reshape && shape ? carry_sizes(sent, *shape, *reshape) : sent;
}

Shape ServedTensor::to_client(const Shape& made) const {
  return reshape && shape ? carry_sizes(made, *reshape, *shape) : made;
}

bool ModelInterface::is_channels_last() const {
  for (const ServedTensor& input : inputs) {
    if (input.image) return input.image->channels_last;
  }
  return false;
}

std::vector<ImageAxes> fixed_size_images(const std::vector<Port>& inputs,
                                         const ModelConfig& config) {
  std::vector<ImageAxes> images;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<ImageInput> image =
        ImageInput::of(inputs[i], {}, is_channels_last(inputs[i], config));
    if (image && image->size != ImageSize{kDynamic, kDynamic}) images.push_back(image->axes(i));
  }
  return images;
}

ModelInterface make_interface(const Signature& signature, const ModelSource& source,
                              const ImageConfig& image_config) {
  const ModelConfig& config = source.config;
  ModelInterface served{.max_batch_size = config.max_batch_size, .image_config = image_config};
  with_context("config.pbtxt", [&] {
    served.inputs = serve(signature.inputs, config.inputs, config.max_batch_size > 0, "input");
    served.outputs = serve(signature.outputs, config.outputs, config.max_batch_size > 0, "output");
  });
  // As in Triton, a config that gives shapes has also said whether they include the batch.
  const auto has_dims = [](const TensorConfig& tensor) { return !tensor.dims.empty(); };
  if (signature.batches && config.max_batch_size == 0 &&
      std::ranges::none_of(config.inputs, has_dims) &&
      std::ranges::none_of(config.outputs, has_dims)) {
    served.max_batch_size = INT32_MAX;
  }
  attach_images(served, signature, source);
  attach_labels(served, source);
  return served;
}

}  // namespace convserve
