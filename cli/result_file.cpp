#include "cli/result_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <iostream>

#include "graph/text.h"

namespace convserve {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_write(const fs::path& path, int cause) {
  fail(Code::Unavailable, "cannot write {}: {}", in_quotes(path.string()),
       std::generic_category().message(cause));
}

}  // namespace

ResultFile::ResultFile(fs::path path)
    : path_(std::move(path)), partial_(path_.string() + text(".{}.partial", getpid())) {
  constexpr mode_t kAsUmaskAllows = 0666;
  const fs::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail_to_write(path_, error.value());
  if (fs::is_directory(path_, error)) fail_to_write(path_, EISDIR);
  // An unnamed file can be given its name only through /proc, and not every file system has them.
  int descriptor = fs::exists("/proc/self/fd", error)
                       ? open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kAsUmaskAllows)
                       : -1;
  is_unnamed_ = descriptor >= 0;
  if (!is_unnamed_) {
    descriptor = open(partial_.c_str(), O_CREAT | O_TRUNC | O_WRONLY | O_CLOEXEC, kAsUmaskAllows);
  }
  if (descriptor < 0) fail_to_write(path_, errno);
  bytes_ = std::make_shared<FileBytes>(descriptor, in_quotes(path_.string()));
}

ResultFile::~ResultFile() { unlink(partial_.c_str()); }

void ResultFile::require_room(int64_t bytes, bool is_compressed) const {
  constexpr int64_t kBestCompression = 1000;
  struct statvfs disk{};
  rlimit limit{};
  // Some network file systems report no size at all.
  if (fstatvfs(bytes_->descriptor(), &disk) != 0 || disk.f_blocks == 0 ||
      getrlimit(RLIMIT_FSIZE, &limit) != 0)
    return;
  const auto room =
      static_cast<int64_t>(std::min<uint64_t>(disk.f_bavail * disk.f_frsize, limit.rlim_cur));
  if (bytes <= room) return;
  const std::string shortfall =
      text("{} takes {}{}, but there is room for {}", in_quotes(path_.string()),
           format_bytes(bytes), is_compressed ? " before compression" : "", format_bytes(room));
  if (!is_compressed || bytes / kBestCompression > room)
    throw Error(Code::ResourceExhausted, shortfall);
  std::cerr << "warning: " << shortfall << '\n';
}

void ResultFile::commit() {
  const std::string link = text("/proc/self/fd/{}", bytes_->descriptor());
  const bool is_named = !is_unnamed_ || linkat(AT_FDCWD, link.c_str(), AT_FDCWD, partial_.c_str(),
                                               AT_SYMLINK_FOLLOW) == 0;
  if (!is_named || rename(partial_.c_str(), path_.c_str()) != 0) fail_to_write(path_, errno);
}

}  // namespace convserve
