#pragma once

#include "repository/model_interface.h"

namespace convserve {

// Gives each output its block of image.pbtxt. A block without `output` is for those that have none
// of their own, and is refused if its activation or its mask could be meant for more than one.
void choose_postprocess(const std::vector<Postprocess>& blocks, std::vector<ServedTensor>& outputs);

}  // namespace convserve
