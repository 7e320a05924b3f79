#include "base/text.h"

#include <glib.h>

#include <array>

#include "base/error.h"

namespace convserve {
namespace {

// Those that move the cursor, start a terminal's command, or reorder the text round them.
bool is_control(gunichar character) {
  return g_unichar_iscntrl(character) != 0 || (character >= 0x2028 && character <= 0x202e) ||
         (character >= 0x2066 && character <= 0x2069);
}

std::string with_escapes(std::string_view bytes, bool keeps_controls) {
  std::string result;
  while (!bytes.empty()) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is given the size.
    const gunichar character = g_utf8_get_char_validated(bytes.data(), std::ssize(bytes));
    const bool is_valid = g_unichar_validate(character) != 0;
    const size_t length = is_valid ? g_unichar_to_utf8(character, nullptr) : 1;
    const bool stays = is_valid && (keeps_controls || !is_control(character));
    for (const char byte : bytes.substr(0, length)) {
      result += stays ? std::string(1, byte) : text("\\x{:02x}", static_cast<uint8_t>(byte));
    }
    bytes.remove_prefix(length);
  }
  return result;
}

}  // namespace

std::string as_utf8(std::string_view bytes) { return with_escapes(bytes, /*keeps_controls=*/true); }

std::string utf8_of(uint32_t code_point) {
  std::array<char, 6> bytes{};
  const gunichar character = g_unichar_validate(code_point) != 0 ? code_point : U'\ufffd';
  return {bytes.data(), static_cast<size_t>(g_unichar_to_utf8(character, bytes.data()))};
}

std::string printable(std::string_view bytes) {
  return with_escapes(bytes, /*keeps_controls=*/false);
}

std::string in_quotes(std::string_view text) {
  constexpr size_t kLongest = 200;
  return "'" + printable(text.substr(0, kLongest)) + (text.size() > kLongest ? "...'" : "'");
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& character : result) character = g_ascii_tolower(character);
  return result;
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
