#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace convserve {

// Writes each byte that is not part of a UTF-8 sequence as an escape, such as \xe9.
std::string as_utf8(std::string_view bytes);

// Of one character, or of the replacement character if there is none with that number.
std::string utf8_of(uint32_t code_point);

// For a terminal or a log: the same, with control characters as escapes too.
std::string printable(std::string_view bytes);

// Someone else's text for use in a message: printable, in quotes, and not too long.
std::string in_quotes(std::string_view text);

// Without the spaces and tabs at its ends.
std::string_view trimmed(std::string_view text);

// Of ASCII's letters alone.
std::string lower_case(std::string_view text);

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

// For example "1.5 MiB".
std::string format_bytes(int64_t bytes);

}  // namespace convserve
