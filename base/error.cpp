#include "base/error.h"

#include <new>

namespace convserve {

Error Error::from(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const Error*>(&exception)) return *error;
  if (dynamic_cast<const std::bad_alloc*>(&exception) != nullptr) {
    return {Code::ResourceExhausted, "the host is out of memory"};
  }
  return {Code::Internal, exception.what()};
}

Error Error::within(std::string_view context) const {
  return {code_, text("{}: {}", context, what())};
}

std::string format_text(std::string_view pattern, std::format_args arguments) {
  return std::vformat(pattern, arguments);
}

}  // namespace convserve
