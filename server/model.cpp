#include "server/model.h"

#include <algorithm>

#include "backends/reference/reference.h"
#include "graph/text.h"
#include "model_loader/model_loader.h"
#include "server/log.h"

namespace convserve {

std::shared_ptr<Model> load_model(const ModelSource& source, size_t plan_cache_size) {
  if (source.defect) throw Error(*source.defect);
  Graph graph = import_model_file(source.file);
  optimize(graph, reference::evaluate);
  const Signature signature = infer_signature(graph, reference::evaluate);
  ModelInterface served = make_interface(signature, source);

  const std::string name = in_quotes(source.name);
  for (const std::string& field : source.config.ignored) {
    log_warning(text("model {}: config.pbtxt: {} has no effect here", name, field));
  }
  if (!signature.trial_failure.empty()) {
    log_warning(text("model {}: no trial size runs, so its outputs' sizes are not known: {}", name,
                     signature.trial_failure));
  }
  return std::make_shared<Model>(source.name, source.version, std::move(served),
                                 PlanCache(std::move(graph), plan_cache_size, signature.batches));
}

std::optional<std::vector<BoundInput>> fixed_inputs(const Model& model) {
  if (model.plans.depends_on_values()) return std::nullopt;
  std::vector<BoundInput> inputs;
  for (const ServedTensor& input : model.served.inputs) {
    const std::optional<Shape>& shape = input.port.shape;
    if (!shape || std::ranges::contains(*shape, kDynamic)) return std::nullopt;
    inputs.push_back({.type = {input.port.dtype, *shape}});
  }
  return inputs;
}

}  // namespace convserve
