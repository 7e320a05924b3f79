#pragma once

#include <vector>

#include "repository/model.h"
#include "runtime/devices.h"

namespace convserve {

// Plans the shapes that the model fixes, those that its config names, and `used_before`, and runs
// the quick ones once on zeros. Only a shape that the model or model_warmup states can make it
// throw: the others, and the zeros, are guesses. It works on the caller's thread, beside any runs.
void warm_up(Model& model, const ModelConfig& config, const std::vector<PlanKey>& used_before,
             const Devices& devices);

}  // namespace convserve
