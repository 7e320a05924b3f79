#include "model_loader/files.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/error.h"
#include "base/text.h"

namespace convserve {
namespace {

int64_t size_of_file(const std::filesystem::path& file) {
  std::error_code error;
  const auto size = std::filesystem::file_size(file, error);
  if (error) fail(Code::NotFound, "cannot read {}: {}", in_quotes(file.string()), error.message());
  return static_cast<int64_t>(size);
}

}  // namespace

std::string read_file(const std::filesystem::path& file, int64_t limit) {
  const int64_t size = size_of_file(file);
  if (size > limit) {
    fail(Code::ResourceExhausted, "{} is {}, past the limit of {}", in_quotes(file.string()),
         format_bytes(size), format_bytes(limit));
  }
  std::string bytes = read_file_part(file, 0, size);
  // Or the start of a longer file that has just replaced it would pass for the whole.
  if (size_of_file(file) != size)
    fail(Code::Unavailable, "{} changed while it was read", in_quotes(file.string()));
  return bytes;
}

std::string read_file_part(const std::filesystem::path& file, int64_t offset, int64_t length) {
  const int64_t size = size_of_file(file);
  if (offset > size - length) {
    reject("{} is cut short: it has {} bytes, but {} are needed from offset {}",
           in_quotes(file.string()), size, length, offset);
  }
  std::string bytes(length, '\0');
  std::ifstream stream(file, std::ios::binary);
  if (!stream.seekg(offset).read(bytes.data(), length)) {
    fail(Code::NotFound, "cannot read {}: {}", in_quotes(file.string()),
         std::generic_category().message(errno));
  }
  return bytes;
}

std::filesystem::path ModelFolder::find(const std::string& relative) const {
  const std::filesystem::path given(relative);
  if (given.empty() || given.is_absolute() || relative.contains('\0') ||
      std::ranges::contains(given, std::filesystem::path(".."))) {
    reject("the path {} must stay inside the model's folder", in_quotes(relative));
  }
  // Whoever opens a file that is missing says so.
  std::error_code missing;
  const std::filesystem::path real = std::filesystem::canonical(path / given, missing);
  const auto holds_it = [&](const std::filesystem::path& folder) {
    std::error_code unreadable;
    const std::filesystem::path root = std::filesystem::canonical(folder / ".", unreadable);
    return !unreadable && std::ranges::mismatch(root, real).in1 == root.end();
  };
  if (!missing && !holds_it(path) && std::ranges::none_of(also_allowed, holds_it)) {
    reject("the path {} is a link that does not stay inside the model's folder or repository",
           in_quotes(relative));
  }
  return path / given;
}

}  // namespace convserve
