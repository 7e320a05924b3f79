#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/signature.h"
#include "imaging/image_config.h"
#include "imaging/objects.h"
#include "imaging/picture_levels.h"
#include "imaging/postprocess.h"
#include "imaging/preprocess.h"
#include "repository/model_source.h"
#include "repository/ultralytics.h"

namespace convserve {

// An input or output, as clients see it.
struct ServedTensor {
  // As the graph has it.
  Port port;
  // What clients send or get, batch axis included; the port's unless a config says otherwise.
  std::optional<Shape> shape;
  // The graph's side of a config's `reshape`. Its dynamic sizes pair with those of `shape`.
  std::optional<Shape> reshape;
  // For an input that can take encoded images.
  std::optional<ImageInput> image;

  // The rest is for an output.
  ChannelAxis channels = ChannelAxis::First;
  Postprocess postprocess;
  AssumedRange assumed_range;
  // The file's name is empty if there is none.
  std::string labels_file;
  std::vector<std::string> labels;

  Shape to_graph(const Shape& sent) const;
  Shape to_client(const Shape& made) const;
};

// What clients call a detector's objects. It is not listed among the model's outputs.
constexpr std::string_view kObjectsOutput = "objects";

struct Detector {
  Head head;
  // Those that the head reads, in its order.
  std::vector<size_t> outputs;
  // Whether a request that sends images and names no outputs gets the objects alone.
  bool is_default = true;
};

// A model's signature, with its config files applied.
struct ModelInterface {
  std::vector<ServedTensor> inputs;
  std::vector<ServedTensor> outputs;
  // Zero for a model without a batch axis.
  int64_t max_batch_size = 0;
  ImageConfig image_config;
  std::optional<Detector> detector;
  // The inputs in the order in which clients are told of them, which is the config's.
  std::vector<size_t> listed_inputs;
  std::map<std::string, std::string> parameters;
};

// Leaves the graph only the outputs that the config lists, in its order, if it lists any.
void choose_outputs(Graph& graph, const ModelConfig& config);

// `last_steps` is the graph that makes the signature's outputs.
ModelInterface make_interface(const Signature& signature, const Graph& last_steps,
                              const ModelSource& source, const ImageConfig& image_config,
                              const std::optional<UltralyticsExport>& ultralytics);

// The inputs that can take images and have a fixed height or width.
std::vector<ImageAxes> fixed_size_images(const std::vector<Port>& inputs,
                                         const ModelConfig& config);

// Whether a shape has the pattern's rank, and its sizes wherever both are fixed.
bool matches(const Shape& shape, const std::optional<Shape>& pattern);

// Refuses an unknown name with a list of the known ones. `role` is "input" or "output".
size_t find_tensor(const std::vector<ServedTensor>& tensors, std::string_view name,
                   std::string_view role);

}  // namespace convserve
