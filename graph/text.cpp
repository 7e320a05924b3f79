#include "graph/text.h"

#include <array>

#include "graph/error.h"

namespace convserve {
namespace {

// The length of the well-formed sequence that starts `bytes`, or 0.
size_t sequence_length(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = 2U + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (bytes.size() < length) return 0;
  uint32_t point = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<uint8_t>(bytes[i]);
    if ((next & 0xc0U) != 0x80) return 0;
    point = (point << 6U) | (next & 0x3fU);
  }
  constexpr std::array<uint32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = point >= 0xd800 && point <= 0xdfff;
  return point < kSmallest[length] || point > 0x10ffff || surrogate ? 0 : length;
}

}  // namespace

std::string as_utf8(std::string_view bytes) {
  std::string result;
  while (!bytes.empty()) {
    if (const size_t length = sequence_length(bytes)) {
      result += bytes.substr(0, length);
      bytes.remove_prefix(length);
    } else {
      const auto byte = static_cast<uint8_t>(bytes[0]);
      result += static_cast<char>(0xc0U | (byte >> 6U));
      result += static_cast<char>(0x80U | (byte & 0x3fU));
      bytes.remove_prefix(1);
    }
  }
  return result;
}

std::string in_quotes(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string result = "'";
  for (const char character : as_utf8(text.substr(0, kLongest))) {
    const auto byte = static_cast<uint8_t>(character);
    if (byte < 0x20 || byte == 0x7f) {
      result += convserve::text("\\x{:02x}", byte);
    } else {
      result += character;
    }
  }
  return result + (text.size() > kLongest ? "...'" : "'");
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string result;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) result += separator;
    result += parts[i];
  }
  return result;
}

std::string format_bytes(int64_t bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB"};
  if (bytes < 1024) return text("{} B", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return text("{:.1f} {}", amount, kUnits[unit]);
}

}  // namespace convserve
