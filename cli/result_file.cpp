#include "cli/result_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <iostream>

#include "base/text.h"

namespace convserve {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_write(const fs::path& path, int cause) {
  fail(Code::Unavailable, "cannot write {}: {}", in_quotes(path.string()),
       std::generic_category().message(cause));
}

// Network file systems report a failed write only when a descriptor is synced or closed. Some
// cannot sync a folder at all, and say so with EINVAL.
void sync_and_close(int descriptor, const fs::path& result) {
  if (descriptor < 0) fail_to_write(result, errno);
  const int cause = fsync(descriptor) == 0 || errno == EINVAL ? 0 : errno;
  if (close(descriptor) != 0 || cause != 0) fail_to_write(result, cause != 0 ? cause : errno);
}

// Makes the names in it last.
void sync_folder(const fs::path& folder, const fs::path& result) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  // A drop box may be written but not read, and so cannot be opened to be synced by itself.
  descriptor < 0 && errno == EACCES ? sync() : sync_and_close(descriptor, result);
}

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

void create_folder(const fs::path& folder, const fs::path& result) {
  std::error_code error;
  if (fs::is_directory(folder, error)) return;
  if (folder_of(folder) != folder) create_folder(folder_of(folder), result);
  fs::create_directory(folder, error);
  if (error) fail_to_write(result, error == std::errc::file_exists ? ENOTDIR : error.value());
  sync_folder(folder_of(folder), result);
}

}  // namespace

ResultFile::ResultFile(fs::path path)
    : path_(std::move(path)), partial_(path_.string() + text(".{}.partial", getpid())) {
  constexpr mode_t kAsUmaskAllows = 0666;
  const fs::path folder = folder_of(path_);
  create_folder(folder, path_);
  std::error_code error;
  if (fs::is_directory(path_, error)) fail_to_write(path_, EISDIR);
  // An unnamed file can be given its name only through /proc, and not every file system has them.
  int descriptor = fs::exists("/proc/self/fd", error)
                       ? open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, kAsUmaskAllows)
                       : -1;
  is_unnamed_ = descriptor >= 0;
  if (!is_unnamed_) {
    descriptor = open(partial_.c_str(), O_CREAT | O_TRUNC | O_RDWR | O_CLOEXEC, kAsUmaskAllows);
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
  sync_and_close(dup(bytes_->descriptor()), path_);
  const std::string link = text("/proc/self/fd/{}", bytes_->descriptor());
  const bool is_named = !is_unnamed_ || linkat(AT_FDCWD, link.c_str(), AT_FDCWD, partial_.c_str(),
                                               AT_SYMLINK_FOLLOW) == 0;
  if (!is_named || rename(partial_.c_str(), path_.c_str()) != 0) fail_to_write(path_, errno);
  sync_folder(folder_of(path_), path_);
}

}  // namespace convserve
