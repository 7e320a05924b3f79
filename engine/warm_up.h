#pragma once

#include <vector>

#include "runtime/devices.h"
#include "engine/dispatcher.h"
#include "repository/model.h"

namespace convserve {

// Plans the shapes that the model fixes, those that its config names, and `used_before`, and runs
// the quick ones once on zeros. Only a shape that the model or model_warmup states can make it
// throw: the others, and the zeros, are guesses.
void warm_up(Model& model, const ModelConfig& config, const std::vector<PlanKey>& used_before,
             const Devices& devices, Dispatcher& dispatcher);

}  // namespace convserve
