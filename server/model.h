#pragma once

#include <memory>
#include <string>

#include "runtime/plan_cache.h"
#include "server/model_interface.h"
#include "server/model_source.h"

namespace convserve {

// One loaded version. A request holds it until its reply is sent.
struct Model {
  std::string name;
  std::string version;
  ModelInterface served;
  // For the dispatcher's thread alone.
  PlanCache plans;
};

std::shared_ptr<Model> load_model(const ModelSource& source, size_t plan_cache_size);

// None if a request can choose a size, or a value that decides one.
std::optional<std::vector<BoundInput>> fixed_inputs(const Model& model);

}  // namespace convserve
