#include "runtime/file_bytes.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "graph/text.h"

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
  return bytes;
}

std::shared_ptr<FileBytes> FileBytes::create_spill(const fs::path& folder) {
  const std::string name = text("a spill file in {} (--spill-dir)", in_quotes(folder.string()));
  int descriptor = ::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor < 0) {
    std::string pattern = folder / "convserve-XXXXXX";
    descriptor = mkostemp(pattern.data(), O_CLOEXEC);
    if (descriptor < 0) {
      fail(Code::ResourceExhausted, "cannot make {}: {}", name,
           std::generic_category().message(errno));
    }
    unlink(pattern.c_str());
  }
  return std::make_shared<FileBytes>(descriptor, name);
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

fs::path default_spill_folder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/var/tmp";
}

void require_spill_room(const fs::path& folder, int64_t bytes) {
  if (bytes == 0) return;
  FileBytes::create_spill(folder);
  const uintmax_t available = fs::space(folder).available;
  if (std::cmp_less(available, bytes)) {
    fail(Code::ResourceExhausted,
         "this shape spills {}, but {} has {} free; choose another --spill-dir, or raise "
         "--device-memory-limit",
         format_bytes(bytes), in_quotes(folder.string()),
         format_bytes(static_cast<int64_t>(available)));
  }
}

}  // namespace convserve
