#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <atomic>
#include <nlohmann/json.hpp>
#include <string>

#include "base/text.h"

namespace convserve {
namespace {

struct Log {
  Log() { logger.set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v"); }

  spdlog::logger logger{"convserve", std::make_shared<spdlog::sinks::stderr_color_sink_mt>()};
  std::atomic<LogFormat> format = LogFormat::Text;
};

// Never destroyed, since libraries' threads may log while the process exits.
Log& the_log() {
  static Log* const log = new Log;
  return *log;
}

void write(spdlog::level::level_enum level, std::string_view message) {
  const std::string line = the_log().format == LogFormat::Json
                               ? nlohmann::json(as_utf8(message)).dump(-1, ' ', true)
                               : printable(message);
  the_log().logger.log(level, spdlog::string_view_t(line));
}

}  // namespace

void set_log_format(LogFormat format) {
  if (format == LogFormat::Text) return;
  the_log().format = format;
  the_log().logger.set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":%v})",
                               spdlog::pattern_time_type::utc);
}

LogFormat log_format() { return the_log().format; }

void log_info(std::string_view message) { write(spdlog::level::info, message); }
void log_warning(std::string_view message) { write(spdlog::level::warn, message); }
void log_error(std::string_view message) { write(spdlog::level::err, message); }

}  // namespace convserve
