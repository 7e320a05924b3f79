#include "imaging/jpeg2000_header.h"

#include <array>

#include "base/error.h"

namespace convserve {
namespace {

constexpr int64_t name_of_box(std::string_view name) {
  int64_t number = 0;
  for (const char letter : name) number = (number << 8) | letter;
  return number;
}

// Big-endian, and at most 7 bytes long.
int64_t number_at(ByteBuffer& file, int64_t offset, size_t length) {
  std::array<std::byte, 7> bytes{};
  if (offset + static_cast<int64_t>(length) > file.size())
    reject_damaged("the JPEG 2000 header ends too soon");
  file.read(offset, std::span(bytes).first(length));
  int64_t number = 0;
  for (const std::byte byte : std::span(bytes).first(length))
    number = (number << 8) | std::to_integer<int64_t>(byte);
  return number;
}

// Each definition is a channel's index, its type and the colour that it belongs to.
Alpha alpha_in_definitions(ByteBuffer& file, int64_t start) {
  const int64_t count = number_at(file, start, 2);
  for (int64_t i = 0, at = start + 2; i < count; ++i, at += 6) {
    if (number_at(file, at, 2) != count - 1) continue;
    const int64_t type = number_at(file, at + 2, 2);
    if (type == 1 || type == 2) return type == 1 ? Alpha::Straight : Alpha::Premultiplied;
  }
  return Alpha::None;
}

// Returns where the codestream starts.
int64_t read_boxes(ByteBuffer& file, Jpeg2000Header& header) {
  for (int64_t at = 0;;) {
    int64_t length = number_at(file, at, 4);
    const int64_t name = number_at(file, at + 4, 4);
    const int64_t content = at + (length == 1 ? 16 : 8);
    if (length == 1) length = number_at(file, at + 9, 7);
    if (name == name_of_box("jp2c")) return content;
    if (name == name_of_box("pclr")) reject("JPEG 2000 with a colour table is not supported");
    if (name == name_of_box("cdef")) header.alpha = alpha_in_definitions(file, content);
    // The header's box holds the others that matter.
    at = name == name_of_box("jp2h") ? content : std::max(at + length, content);
  }
}

}  // namespace

Jpeg2000Header Jpeg2000Header::read(ByteBuffer& file) {
  enum : uint16_t { Start = 0xff4f, Sizes = 0xff51, CodingStyle = 0xff52 };
  Jpeg2000Header header{.has_boxes = number_at(file, 0, 2) != Start};
  int64_t at = (header.has_boxes ? read_boxes(file, header) : 0) + 2;
  for (; number_at(file, at, 2) != CodingStyle; at += 2 + number_at(file, at + 2, 2)) {
    if (number_at(file, at, 2) != Sizes) continue;
    header.tile = {number_at(file, at + 26, 4), number_at(file, at + 22, 4)};
    header.has_subsampled_chroma =
        number_at(file, at + 38, 2) >= 3 && number_at(file, at + 44, 1) > 1;
  }
  header.has_colour_transform = number_at(file, at + 8, 1) != 0;
  return header;
}

}  // namespace convserve
