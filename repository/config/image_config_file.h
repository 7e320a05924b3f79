#pragma once

#include <filesystem>

#include "imaging/image_config.h"

namespace convserve {

ImageConfig read_image_config(const std::filesystem::path& file);

// Whether the file, whatever its name, parses as one that sets something.
bool is_image_config(const std::filesystem::path& file);

}  // namespace convserve
