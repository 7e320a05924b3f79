#include "imaging/gzip.h"

#include <algorithm>

#include "base/error.h"
#include "imaging/decoder.h"
#include "imaging/file_cursor.h"

namespace convserve {

bool is_gzip(ByteBuffer& file) { return start_of(file, 2) == "\x1f\x8b"; }

bool GzipReader::refill() {
  constexpr int64_t kPiece = 1 << 18;
  if (!unread_.empty()) return true;
  input_.resize(std::min(kPiece, file_.size() - position_));
  file_.read(position_, std::as_writable_bytes(std::span(input_)));
  position_ += std::ssize(input_);
  unread_ = input_;
  return !input_.empty();
}

std::string GzipReader::read(int64_t count) {
  std::string contents(count, '\0');
  std::span<char> room(contents);
  while (!room.empty()) {
    const bool has_input = refill();
    // Some writers pad the last member with zeros.
    if (inflater_.is_between_members() && (!has_input || unread_.front() == 0)) break;
    const std::expected<size_t, std::string> filled = inflater_.step(unread_, room);
    if (!filled) reject_damaged("gzip: " + filled.error());
    if (!has_input && *filled == 0 && !inflater_.is_between_members())
      reject_damaged("gzip: it ends too soon");
    room = room.subspan(*filled);
  }
  contents.resize(count - room.size());
  return contents;
}

}  // namespace convserve
