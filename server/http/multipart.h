#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace convserve {

// Takes the one field of a multipart/form-data body out of it, as the body arrives. The libraries
// that read such bodies need all of one in memory.
class FormField {
 public:
  // None for any other type.
  static std::optional<FormField> of(std::string_view content_type);

  void take(std::string_view bytes, const std::function<void(std::string_view)>& sink);
  void require_end() const;

 private:
  enum class Place : uint8_t { Preamble, Headers, Content, Delimiter, Epilogue };

  explicit FormField(std::string_view boundary) : delimiter_("\r\n--" + std::string(boundary)) {}

  // Goes past the next `mark`, if that has come.
  bool skip_past(std::string_view mark);

  std::string delimiter_;
  Place place_ = Place::Preamble;
  // The first delimiter need not have a line before it.
  std::string pending_ = "\r\n";
};

}  // namespace convserve
