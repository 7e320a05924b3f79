#include "repository/model.h"

#include <climits>

#include "backends/reference/reference.h"
#include "base/log.h"
#include "base/text.h"
#include "graph/rewrites/any_size.h"
#include "graph/rewrites/tail.h"
#include "model_loader/model_loader.h"

namespace convserve {

namespace {

std::string digest_of(const std::filesystem::path& file, const Graph& graph) {
  const std::hash<std::string_view> hash;
  std::string parts = std::to_string(hash(read_file(file, INT_MAX)));
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    if (const Tensor* constant = graph.constant(id))
      parts += std::to_string(hash(constant->bytes()));
  }
  return text("{:016x}", hash(parts));
}

PlanCache::Normalizations normalizations_of(const ModelInterface& served) {
  PlanCache::Normalizations all;
  for (size_t i = 0; i < served.inputs.size(); ++i) {
    const std::optional<ImageInput>& image = served.inputs[i].image;
    if (!image) continue;
    for (const DType samples : {DType::UInt8, DType::UInt16}) {
      if (auto found = normalization_for(samples, *image, served.image_config.preprocess)) {
        all.emplace(std::pair{i, samples}, std::move(*found));
      }
    }
  }
  return all;
}

std::optional<UltralyticsExport> read_ultralytics(
    const std::map<std::string, std::string>& metadata, const ModelSource& source) {
  try {
    return UltralyticsExport::of(metadata);
  } catch (const Error& error) {
    log_warning(
        text("model {}: its metadata is not used: {}", in_quotes(source.name), error.what()));
    return std::nullopt;
  }
}

// torchvision's detectors take one image as [3, H, W], and pictures need a batch. If it adds one,
// it returns that shape, which clients' tensors keep.
std::optional<Shape> add_batch_axis(Graph& graph, const ImageConfig& image_config,
                                    const ModelConfig& config) {
  const auto has_objects = [](const Postprocess& block) { return block.objects.has_value(); };
  if (graph.inputs.size() != 1 || !config.inputs.empty() ||
      std::ranges::none_of(image_config.postprocess, has_objects)) {
    return std::nullopt;
  }
  std::optional<Shape>& shape = graph.inputs[0].shape;
  if (!shape || shape->size() != 3) return std::nullopt;
  const auto old =
      std::ranges::find_if(graph.nodes, is_any_of<Input>, &Node::op) - graph.nodes.begin();
  if (old == std::ssize(graph.nodes)) return std::nullopt;
  const std::vector inputs = {graph.add(Input{}, {}, graph.inputs[0].name),
                              graph.add_constant(Tensor::from_integers({DType::Int64, {1}}, {0}))};
  graph.nodes[old] = {Squeeze{}, inputs, graph.inputs[0].name};
  graph.tidy();
  Shape unbatched = *shape;
  shape->insert(shape->begin(), 1);
  return unbatched;
}

std::vector<std::unique_ptr<Subnet>> subnets_of(Graph& tail, size_t plan_cache_size) {
  std::vector<Graph> graphs;
  cut_subnets(tail, graphs);
  std::vector<std::unique_ptr<Subnet>> subnets;
  subnets.reserve(graphs.size());
  for (const Graph& graph : graphs)
    subnets.push_back(std::make_unique<Subnet>(graph, plan_cache_size));
  return subnets;
}

}  // namespace

std::unique_ptr<Model> load_model(const ModelSource& source, size_t plan_cache_size,
                                  bool with_digest) {
  if (source.defect) throw Error(*source.defect);
  auto [graph, notes] = import_model_file(source.file, source.allowed_folders());
  std::string content = with_digest ? digest_of(source.file, graph) : "";
  if (!source.stamp.empty() && source.stamp != source.current_stamp()) {
    fail(Code::Unavailable, "its files changed while they were read");
  }
  choose_outputs(graph, source.config);
  ImageConfig image_config = source.load_image_config();
  const std::optional<UltralyticsExport> ultralytics = read_ultralytics(notes.metadata, source);
  if (ultralytics && graph.inputs.size() == 1) ultralytics->complete(image_config, graph.inputs[0]);
  const std::optional<Shape> unbatched = add_batch_axis(graph, image_config, source.config);
  optimize(graph, reference::evaluate);
  std::optional<Graph> tail = cut_tail(graph);
  if (const auto images = fixed_size_images(graph.inputs, source.config);
      image_config.any_size && !images.empty()) {
    with_context(
        "any_size cannot free this model, so export it with a dynamic height and width, or run it "
        "on `tiles`",
        [&] { free_image_size(graph, images, reference::evaluate); });
  }
  Signature signature = infer_signature(graph, reference::evaluate);
  if (tail) signature = with_tail(std::move(signature), *tail);
  ModelInterface served =
      make_interface(signature, tail ? *tail : graph, source, image_config, ultralytics);
  if (unbatched) served.inputs[0].reshape = std::exchange(served.inputs[0].shape, unbatched);

  const std::string name = in_quotes(source.name);
  for (const std::string& warning : source.warnings) {
    log_warning(text("model {}: {}", name, warning));
  }
  if (!signature.trial_failure.empty()) {
    log_warning(text("model {}: no trial size runs, so its outputs' sizes are not known: {}", name,
                     signature.trial_failure));
  }
  const bool merges_requests = signature.batches && served.max_batch_size > 1;
  if (source.config.scheduling.is_configured && !merges_requests) {
    log_warning(text("model {}: requests are not batched, since {}", name,
                     signature.batches ? "max_batch_size is below 2"
                                       : "its samples are not provably independent"));
  }
  PlanCache::Normalizations normalizations = normalizations_of(served);
  std::vector<std::unique_ptr<Subnet>> subnets;
  if (tail) subnets = subnets_of(*tail, plan_cache_size);
  // A PlanCache cannot be moved, so it is made in place.
  return std::unique_ptr<Model>(new Model{
      source.name, source.version, std::move(served), source.config.scheduling, merges_requests,
      std::move(content),
      PlanCache(std::move(graph), plan_cache_size, signature.batches, std::move(normalizations)),
      std::move(tail), std::move(subnets), std::move(notes)});
}

}  // namespace convserve
