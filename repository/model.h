#pragma once

#include <memory>
#include <string>

#include "graph/geometry/size_memo.h"
#include "model_loader/model_loader.h"
#include "repository/model_interface.h"
#include "repository/model_source.h"
#include "runtime/subnet.h"

namespace convserve {

// One loaded version of a model: its graph and plans, and how clients see it. Only its caches
// change after loading. Each request holds it until the reply is sent, so unloading never waits for
// one.
struct Model {
  std::string name;
  std::string version;
  ModelInterface served;
  Scheduling scheduling;
  // Whether different requests may run as one batch.
  bool merges_requests = false;
  // A digest of the file and its weights, if one was asked for.
  std::string content;
  PlanCache plans;
  // If there is one, it makes the model's outputs from those of the plans.
  std::optional<Graph> tail;
  // Those that the tail calls.
  std::vector<std::unique_ptr<Subnet>> subnets;
  ModelNotes notes;
  std::unique_ptr<SizeMemo> sizes = std::make_unique<SizeMemo>();
};

std::unique_ptr<Model> load_model(const ModelSource& source, size_t plan_cache_size,
                                  bool with_digest = false);

}  // namespace convserve
