#pragma once

#include <cstdint>
#include <string_view>

// One line each, to stderr.

namespace convserve {

enum class LogFormat : uint8_t { Text, Json };
void set_log_format(LogFormat format);
LogFormat log_format();

void log_info(std::string_view message);
void log_warning(std::string_view message);
void log_error(std::string_view message);

}  // namespace convserve
