#pragma once

#include <optional>
#include <string>

#include "backends/device.h"

namespace convserve::cuda {

// Has each device copy a known pattern to the other and from it, whole and as pitched rows, since
// some machines report peer access and then corrupt the data. Says what went wrong, if anything.
std::optional<std::string> check_peer_copies(Device& first, Device& second);

}  // namespace convserve::cuda
