#include "model_loader/files.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "graph/error.h"
#include "graph/text.h"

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
  return read_file_part(file, 0, size);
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

std::filesystem::path path_inside(const std::filesystem::path& folder,
                                  const std::string& relative) {
  const std::filesystem::path path(relative);
  if (path.empty() || path.is_absolute() || relative.contains('\0') ||
      std::ranges::contains(path, std::filesystem::path(".."))) {
    reject("the path {} must stay inside the model's folder", in_quotes(relative));
  }
  return folder / path;
}

}  // namespace convserve
