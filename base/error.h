#pragma once

#include <cstdint>
#include <exception>
#include <format>
#include <stdexcept>
#include <string>
#include <string_view>

namespace convserve {

enum class Code : uint8_t {
  InvalidArgument,
  NotFound,
  Unimplemented,
  ResourceExhausted,
  Unavailable,
  Cancelled,
  DeadlineExceeded,
  Internal,
  // ResourceExhausted for now, because of what else a device holds.
  DeviceFull,
  AlreadyExists,
  Unauthenticated,
  PermissionDenied,
};

class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}

  // Classifies any exception; one that is not ours is a fault of the program.
  static Error from(const std::exception& exception);

  Code code() const { return code_; }
  Error within(std::string_view context) const;

 private:
  Code code_;
};

// Out of line, so that callers do not each compile the formatting library.
std::string format_text(std::string_view pattern, std::format_args arguments);

template <class... Args>
std::string text(std::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_text(pattern.get(), std::make_format_args(arguments...));
}

template <class... Args>
[[noreturn]] void fail(Code code, std::format_string<const Args&...> pattern,
                       const Args&... arguments) {
  throw Error(code, text(pattern, arguments...));
}

template <class... Args>
[[noreturn]] void reject(std::format_string<const Args&...> pattern, const Args&... arguments) {
  fail(Code::InvalidArgument, pattern, arguments...);
}

// Runs `work`, and puts `context` before the message of whatever it throws.
template <class Work>
decltype(auto) with_context(std::string_view context, const Work& work) {
  try {
    return work();
  } catch (const std::exception& exception) {
    throw Error::from(exception).within(context);
  }
}

}  // namespace convserve
