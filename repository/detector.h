#pragma once

#include "repository/model_interface.h"

namespace convserve {

// Finds the outputs that a postprocess block's `objects` is for, and refuses those that do not suit
// it. `labels` is for a model that has no file of them.
Detector make_detector(const Postprocess& block, const ModelInterface& served,
                       std::vector<std::string> labels);

}  // namespace convserve
