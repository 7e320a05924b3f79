#pragma once

#include <filesystem>

#include "engine/request.h"

namespace convserve {

// An image file, a Zarr store, or the tensor in a .npy file.
WireTensor open_input(std::string name, const std::filesystem::path& path);

}  // namespace convserve
