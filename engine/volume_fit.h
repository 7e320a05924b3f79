#pragma once

#include "engine/image_fit.h"

namespace convserve {

// As fit_images(), for files that are volumes, whose three axes may all need padding. It does
// nothing unless they have one size.
ImageFit fit_volumes(const Model& model, const std::vector<PreparedInput>& inputs,
                     Response& response);

}  // namespace convserve
