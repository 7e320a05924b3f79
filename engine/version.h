#pragma once

#include <string>
#include <string_view>

namespace convserve {

std::string_view version();

// With the versions of the libraries that decide results.
std::string version_report();

}  // namespace convserve
