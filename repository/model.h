#pragma once

#include <memory>
#include <string>

#include "runtime/plan_cache.h"
#include "engine/image_fit.h"
#include "repository/model_interface.h"
#include "repository/model_source.h"

namespace convserve {

// One loaded version. A request holds it until its reply is sent.
struct Model {
  std::string name;
  std::string version;
  ModelInterface served;
  Scheduling scheduling;
  // Whether different requests may run as one batch.
  bool merges_requests = false;
  // A digest of the file and its weights, if one was asked for.
  std::string content;
  // Its plans are for the dispatcher's thread alone.
  PlanCache plans;
  // If there is one, it makes the model's outputs from those of the plans.
  std::optional<Graph> tail;
  std::unique_ptr<SizeMemo> sizes = std::make_unique<SizeMemo>();
};

std::unique_ptr<Model> load_model(const ModelSource& source, size_t plan_cache_size,
                                  bool with_digest = false);

}  // namespace convserve
