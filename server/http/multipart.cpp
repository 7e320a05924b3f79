#include "server/http/multipart.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace convserve {

std::optional<FormField> FormField::of(std::string_view content_type) {
  constexpr std::string_view kKey = "boundary=";
  constexpr size_t kLongestBoundary = 70;
  const std::string folded = lower_case(content_type);
  if (!folded.starts_with("multipart/form-data")) return std::nullopt;
  std::string_view boundary;
  if (const size_t key = folded.find(kKey); key != std::string::npos) {
    boundary = content_type.substr(key + kKey.size());
    const bool is_quoted = boundary.starts_with('"');
    boundary.remove_prefix(is_quoted ? 1 : 0);
    boundary = trimmed(boundary.substr(0, boundary.find(is_quoted ? '"' : ';')));
  }
  if (boundary.empty() || boundary.size() > kLongestBoundary)
    reject("a form's Content-Type needs a boundary of up to {} characters", kLongestBoundary);
  return FormField(boundary);
}

bool FormField::skip_past(std::string_view mark) {
  constexpr size_t kLongestHeaders = 16 << 10;
  const size_t at = pending_.find(mark);
  if (std::min(at, pending_.size()) > kLongestHeaders)
    reject("the form has no field in its first {}", format_bytes(kLongestHeaders));
  if (at == std::string::npos) return false;
  pending_.erase(0, at + mark.size());
  return true;
}

void FormField::take(std::string_view bytes, const std::function<void(std::string_view)>& sink) {
  if (place_ == Place::Epilogue) return;
  pending_ += bytes;
  if (place_ == Place::Preamble && skip_past(delimiter_)) place_ = Place::Headers;
  if (place_ == Place::Headers && skip_past("\r\n\r\n")) place_ = Place::Content;
  if (place_ == Place::Content) {
    const size_t end = pending_.find(delimiter_);
    const bool has_ended = end != std::string::npos;
    // The last bytes may yet turn out to begin the delimiter.
    const size_t known =
        has_ended ? end : pending_.size() - std::min(pending_.size(), delimiter_.size());
    sink(std::string_view(pending_).substr(0, known));
    pending_.erase(0, known + (has_ended ? delimiter_.size() : 0));
    if (has_ended) place_ = Place::Delimiter;
  }
  if (place_ == Place::Delimiter && pending_.size() >= 2) {
    if (!pending_.starts_with("--"))
      reject(
          "the form must have one field, the file; parameters go in the query, as in ?argmax=true");
    place_ = Place::Epilogue;
  }
}

void FormField::require_end() const {
  if (place_ != Place::Epilogue) reject("the form is cut short, or has no field");
}

}  // namespace convserve
