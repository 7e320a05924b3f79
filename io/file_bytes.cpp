#include "io/file_bytes.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/text.h"

namespace convserve {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(std::string_view verb, std::string_view name) {
  const int cause = errno;
  const bool is_full = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
  Code code = cause == ENOENT ? Code::NotFound : Code::Unavailable;
  if (is_full) code = Code::ResourceExhausted;
  fail(code, "cannot {} {}: {}", verb, name, std::generic_category().message(cause));
}

}  // namespace

FileBytes::~FileBytes() { close(descriptor_); }

std::shared_ptr<FileBytes> FileBytes::open(const fs::path& file) {
  const std::string name = in_quotes(file.string());
  // Without O_NONBLOCK, opening a named pipe would wait for its writer.
  const int descriptor = ::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail_to("read", name);
  auto bytes = std::make_shared<FileBytes>(descriptor, name);
  if (!fs::is_regular_file(file)) reject("cannot read {}: it is not a regular file", name);
  bytes->path_ = file;
  return bytes;
}

int64_t FileBytes::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail_to("read", name_);
  return status.st_size;
}

void FileBytes::read(int64_t offset, std::span<std::byte> to) {
  while (!to.empty()) {
    const ssize_t count = pread(descriptor_, to.data(), to.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("read", name_);
    if (count == 0) reject("{} is cut short at byte {}", name_, offset);
    to = to.subspan(count);
    offset += count;
  }
}

void FileBytes::write(int64_t offset, std::span<const std::byte> from) {
  while (!from.empty()) {
    const ssize_t count = pwrite(descriptor_, from.data(), from.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("write", name_);
    from = from.subspan(count);
    offset += count;
    written_ += count;
  }
}

void FileBytes::free(Interval bytes) const {
  fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, bytes.begin, bytes.size());
}

}  // namespace convserve
