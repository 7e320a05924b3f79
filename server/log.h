#pragma once

#include <string_view>

// One line each, to stderr.

namespace convserve {

void log_info(std::string_view message);
void log_warning(std::string_view message);
void log_error(std::string_view message);

}  // namespace convserve
