#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace convserve {

// Someone else's text for use in a message: in quotes, on one line, valid UTF-8 and not too long.
std::string in_quotes(std::string_view text);

// Replaces each byte that is not part of a UTF-8 sequence with its Latin-1 character.
std::string as_utf8(std::string_view bytes);

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

// For example "1.5 MiB".
std::string format_bytes(int64_t bytes);

}  // namespace convserve
