#include "repository/model_interface.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "graph/geometry/channel_axis.h"
#include "repository/config/text_file.h"
#include "repository/datatypes.h"
#include "repository/detector.h"
#include "repository/postprocess_choice.h"

namespace convserve {
namespace {

// As Triton's schema can say it: there is no limit.
constexpr int64_t kAnyBatch = INT32_MAX;

size_t find_name(const std::vector<std::string>& names, std::string_view name,
                 std::string_view role) {
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return found - names.begin();
  std::vector<std::string> quoted(names.size());
  std::ranges::transform(names, quoted.begin(), in_quotes);
  reject("there is no {0} {1}; the {0}s are {2}", role, in_quotes(name), join(quoted));
}

// Where each tensor that the config lists stands among the model's.
std::vector<size_t> places_of(const std::vector<TensorConfig>& configs,
                              const std::vector<Port>& ports, std::string_view role) {
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &Port::name);
  std::vector<size_t> places;
  for (const TensorConfig& config : configs) {
    const size_t place = find_name(names, config.name, role);
    if (std::ranges::contains(places, place))
      reject("{} {} is listed twice", role, in_quotes(config.name));
    places.push_back(place);
  }
  return places;
}

// Triton completes max_batch_size from the model unless the config lists both inputs and outputs.
// Shapes that the config gives show whether they leave the batch axis out.
int64_t completed_max_batch_size(const Signature& signature, const ModelConfig& config) {
  if (config.max_batch_size > 0) return config.max_batch_size;
  for (const auto& [configs, ports] :
       {std::pair{&config.inputs, &signature.inputs}, {&config.outputs, &signature.outputs}}) {
    for (const TensorConfig& tensor : *configs) {
      const auto port = std::ranges::find(*ports, tensor.name, &Port::name);
      if (tensor.dims.empty() || port == ports->end()) continue;
      const Shape shape = port->shape.value_or(Shape{});
      const bool lacks_batch_axis =
          shape.size() == tensor.reshape.value_or(tensor.dims).size() + 1 && shape[0] == kDynamic;
      return lacks_batch_axis && (config.inputs.empty() || config.outputs.empty()) ? kAnyBatch : 0;
    }
  }
  return signature.batches ? kAnyBatch : 0;
}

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

// The graph then sees one tile's size, and clients any size.
void attach_tiles(ModelInterface& served) {
  std::optional<Tiling>& tiles = served.image_config.tiles;
  if (!tiles) return;
  if (served.inputs.size() != 1)
    reject("the model has {} inputs, and only one can be cut", served.inputs.size());
  ServedTensor& input = served.inputs[0];
  if (!input.image || !input.shape || input.reshape)
    reject("the model's input must be a batch of images or of volumes, without a reshape");
  const Shape fixed = spatial_sizes(*input.shape, input.image->channel_axis());
  if (tiles->size.empty()) tiles->size = fixed;
  if (std::ranges::contains(tiles->size, kDynamic) || !matches(tiles->size, fixed)) {
    reject("give a `size` that suits {}, where -1 may be any length", format_shape(fixed));
  }
  input.image->size = {kDynamic, kDynamic};
  input.image->depth = kDynamic;
  std::fill_n(&(*input.shape)[input.image->first_spatial_axis()], fixed.size(), kDynamic);
}

void free_tiled_outputs(ModelInterface& served) {
  for (ServedTensor& output : served.outputs) {
    if (!served.image_config.tiles || !output.shape || output.shape->size() < 3) continue;
    Shape& shape = *output.shape;
    const bool has_channels = shape.size() > 3;
    const bool is_last = output.channels == ChannelAxis::Last;
    if (output.reshape)
      reject("image.pbtxt: tiles cannot be blended under a reshape in config.pbtxt");
    std::fill(shape.begin() + (has_channels && !is_last ? 2 : 1),
              shape.end() - (has_channels && is_last ? 1 : 0), kDynamic);
  }
}

void attach_images(ModelInterface& served, const Signature& signature, const ModelSource& source) {
  for (ServedTensor& input : served.inputs) {
    input.image =
        ImageInput::of(input.port, signature.outputs, is_channels_last(input.port, source.config));
    if (!input.image) continue;
    ImageInput& image = *input.image;
    // These bring their results back to the image themselves.
    for (const Postprocess& block : served.image_config.postprocess) {
      if (block.objects || block.to_image_size) image.may_resize_to_fit = true;
    }
    if (served.image_config.any_size && image.size != ImageSize{kDynamic, kDynamic}) {
      reject(
          "config.pbtxt fixes the size of input {}, which any_size frees; write -1 for its height "
          "and width",
          in_quotes(input.port.name));
    }
  }
  with_context("image.pbtxt: tiles", [&] { attach_tiles(served); });
  with_context("image.pbtxt",
               [&] { choose_postprocess(served.image_config.postprocess, served.outputs); });
  const auto first = std::ranges::find_if(
      served.inputs, [](const auto& input) { return input.image.has_value(); });
  if (first == served.inputs.end()) return;
  const ImageInput input = first->image.value_or(ImageInput{});
  const Preprocess& preprocess = served.image_config.preprocess;
  with_context("image.pbtxt", [&] { check_preprocess(preprocess, input); });
  for (ServedTensor& output : served.outputs) {
    output.assumed_range =
        AssumedRange::of(preprocess, value_range_for(input, preprocess), output.postprocess);
  }
}

InputLayout layout_of(const std::vector<ServedTensor>& inputs) {
  for (const ServedTensor& input : inputs) {
    const Shape shape = input.port.shape.value_or(Shape{});
    if (shape.size() < 4) continue;
    // A volume may be shorter on any axis than it has channels, so fixed sizes say nothing.
    const bool is_only_last_fixed =
        std::ranges::all_of(spatial_sizes(shape, ChannelAxis::Last),
                            [](int64_t size) { return size == kDynamic; }) &&
        shape.back() != kDynamic;
    const bool is_last = input.image ? input.image->channels_last : is_only_last_fixed;
    const ChannelAxis channels = is_last ? ChannelAxis::Last : ChannelAxis::First;
    return {spatial_sizes(shape, channels), channels};
  }
  return {};
}

void find_channels(ModelInterface& served, const Graph& last_steps) {
  const InputLayout input = layout_of(served.inputs);
  for (size_t i = 0; i < served.outputs.size(); ++i) {
    ServedTensor& output = served.outputs[i];
    const Shape shape = output.port.shape.value_or(Shape{});
    output.channels =
        shape.size() < 4 ? input.channels
                         : find_channel_axis(last_steps, last_steps.outputs[i].value, shape, input);
  }
}

void attach_labels(ModelInterface& served, const ModelSource& source) {
  const auto attach = [](const std::filesystem::path& file, ServedTensor& output) {
    output.labels_file = file.filename().string();
    output.labels = read_labels(file);
  };
  if (source.labels) {
    for (ServedTensor& output : served.outputs) attach(*source.labels, output);
    // Beside the scores that the file suits, other outputs are boxes or features, and have no
    // names.
    const auto suits = [](const ServedTensor& output) {
      return fixed_elements(output.port.shape.value_or(Shape{})) == std::ssize(output.labels);
    };
    const bool suits_any = std::ranges::any_of(served.outputs, suits);
    for (ServedTensor& output : served.outputs) {
      if (!suits_any || suits(output)) continue;
      output.labels_file.clear();
      output.labels.clear();
    }
  }
  for (const TensorConfig& config : source.config.outputs) {
    if (config.label_filename.empty()) continue;
    const bool is_usual_file = source.labels && config.label_filename == "labels.txt";
    attach(is_usual_file ? *source.labels : source.folder.find(config.label_filename),
           served.outputs[find_tensor(served.outputs, config.name, "output")]);
  }
}

void attach_detector(ModelInterface& served, const ModelSource& source,
                     const std::optional<UltralyticsExport>& ultralytics) {
  std::vector<std::string> names =
      ultralytics ? ultralytics->class_names() : std::vector<std::string>{};
  ServedTensor& first = served.outputs.front();
  if (ultralytics && ultralytics->classifies() && first.labels_file.empty() &&
      fixed_elements(first.port.shape.value_or(Shape{})) == std::ssize(names)) {
    first.labels_file = "the model's metadata";
    first.labels = names;
  }
  if (source.labels) names = read_labels(*source.labels);
  for (const Postprocess& block : served.image_config.postprocess) {
    if (!block.objects) continue;
    if (served.detector) reject("image.pbtxt: two postprocess blocks have `objects`");
    served.detector =
        with_context("image.pbtxt: objects", [&] { return make_detector(block, served, names); });
  }
  if (served.detector || !ultralytics) return;
  try {
    const Postprocess implied{.output = first.port.name,
                              .objects = ultralytics->objects_in(first.port)};
    if (!implied.objects) return;
    served.detector = make_detector(implied, served, names);
    served.detector->is_default = false;
  } catch (const Error& error) {
    log_warning(text("model {}: it gives only tensors, and no objects: {}", in_quotes(source.name),
                     error.what()));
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
  names.reserve(tensors.size());
  for (const ServedTensor& tensor : tensors) names.push_back(tensor.port.name);
  return find_name(names, name, role);
}

Shape ServedTensor::to_graph(const Shape& sent) const {
  return reshape && shape ? carry_sizes(sent, *shape, *reshape) : sent;
}

Shape ServedTensor::to_client(const Shape& made) const {
  return reshape && shape ? carry_sizes(made, *reshape, *shape) : made;
}

void choose_outputs(Graph& graph, const ModelConfig& config) {
  if (config.outputs.empty()) return;
  std::vector<Port> chosen;
  with_context("config.pbtxt", [&] {
    for (const size_t i : places_of(config.outputs, graph.outputs, "output")) {
      chosen.push_back(graph.outputs[i]);
    }
  });
  graph.outputs = std::move(chosen);
  graph.tidy();
}

std::vector<ImageAxes> fixed_size_images(const std::vector<Port>& inputs,
                                         const ModelConfig& config) {
  std::vector<ImageAxes> images;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<ImageInput> image =
        ImageInput::of(inputs[i], {}, is_channels_last(inputs[i], config));
    if (!image || image->size == ImageSize{kDynamic, kDynamic}) continue;
    ImageAxes& axes = images.emplace_back(image->axes(i));
    if (image->is_volume) axes.depth = image->first_spatial_axis();
  }
  return images;
}

ModelInterface make_interface(const Signature& signature, const Graph& last_steps,
                              const ModelSource& source, const ImageConfig& image_config,
                              const std::optional<UltralyticsExport>& ultralytics) {
  const ModelConfig& config = source.config;
  ModelInterface served{.max_batch_size = completed_max_batch_size(signature, config),
                        .image_config = image_config,
                        .parameters = config.parameters};
  with_context("config.pbtxt", [&] {
    served.inputs = serve(signature.inputs, config.inputs, served.max_batch_size > 0, "input");
    served.outputs = serve(signature.outputs, config.outputs, served.max_batch_size > 0, "output");
    served.listed_inputs = places_of(config.inputs, signature.inputs, "input");
  });
  for (size_t i = 0; i < served.inputs.size(); ++i) {
    if (!std::ranges::contains(served.listed_inputs, i)) served.listed_inputs.push_back(i);
  }
  attach_images(served, signature, source);
  find_channels(served, last_steps);
  free_tiled_outputs(served);
  attach_labels(served, source);
  attach_detector(served, source, ultralytics);
  return served;
}

}  // namespace convserve
