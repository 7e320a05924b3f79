#include "imaging/gdal/sandbox.h"

#include <cpl_string.h>
#include <cpl_vsi_virtual.h>

#include <algorithm>
#include <array>

#include "base/text.h"

namespace convserve::gdal {
namespace {

constexpr std::string_view kFolder = "/sandbox/";

thread_local Sandbox* entered = nullptr;

// Codecs only warn of most damage, and then leave pixels blank. These warnings lose nothing.
bool is_harmless(std::string_view warning) {
  constexpr std::array kPhrases = {"Old-style",
                                   "old-style",
                                   "extraneous bytes",
                                   "Improper JPEG strip/tile size",
                                   "exceeds expected",
                                   "progressive JPEG",
                                   "libpng"};
  return std::ranges::any_of(kPhrases, [&](const char* part) { return warning.contains(part); });
}

class StoreHandle : public VSIVirtualHandle {
 public:
  StoreHandle(std::shared_ptr<ByteBuffer> bytes, HeldFailure& failure)
      : bytes_(std::move(bytes)), size_(bytes_->size()), failure_(failure) {}

  int Seek(vsi_l_offset offset, int whence) override {
    const int64_t position = seek_to(static_cast<int64_t>(offset), whence, position_, size_);
    if (position < 0) return -1;
    position_ = position;
    is_at_end_ = false;
    return 0;
  }

  size_t Read(void* to, size_t wanted) override {
    const size_t count = std::min<size_t>(std::max<int64_t>(size_ - position_, 0), wanted);
    is_at_end_ = count < wanted;
    return count == 0 ? 0 : advance(count, [&] {
      bytes_->read(position_, {static_cast<std::byte*>(to), count});
    });
  }

  size_t Write(const void* from, size_t count) override {
    return advance(count,
                   [&] { bytes_->write(position_, {static_cast<const std::byte*>(from), count}); });
  }

  vsi_l_offset Tell() override { return position_; }
  int Eof() override { return is_at_end_ ? 1 : 0; }
  int Error() override { return has_failed_ ? 1 : 0; }
  void ClearErr() override { is_at_end_ = has_failed_ = false; }
  int Close() override { return 0; }

 private:
  template <class Transfer>
  size_t advance(size_t count, const Transfer& transfer) {
    has_failed_ = failure_.guard([&] {
      transfer();
      return 0;
    }) < 0;
    if (has_failed_) return 0;
    position_ += static_cast<int64_t>(count);
    size_ = std::max(size_, position_);
    return count;
  }

  std::shared_ptr<ByteBuffer> bytes_;
  int64_t size_;
  HeldFailure& failure_;
  int64_t position_ = 0;
  bool is_at_end_ = false;
  bool has_failed_ = false;
};

}  // namespace

class SandboxFileSystem : public VSIFilesystemHandler {
 public:
  VSIVirtualHandleUniquePtr Open(const char* path, const char* access, bool /*sets_error*/,
                                 CSLConstList /*options*/) override {
    const bool writes = std::string_view(access).find_first_of("wa+") != std::string_view::npos;
    std::shared_ptr<ByteBuffer> bytes = entered != nullptr ? entered->find(path, writes) : nullptr;
    if (!bytes) return nullptr;
    return VSIVirtualHandleUniquePtr(new StoreHandle(std::move(bytes), entered->failure_));
  }

  int Stat(const char* path, VSIStatBufL* status, int /*flags*/) override {
    *status = {};
    if (entered != nullptr && !entered->file_.bytes && entered->path() == path) {
      status->st_mode = S_IFDIR;
      return 0;
    }
    const std::shared_ptr<ByteBuffer> bytes =
        entered != nullptr ? entered->find(path, false) : nullptr;
    if (!bytes || bytes->size() == 0) return -1;
    status->st_mode = S_IFREG;
    status->st_size = bytes->size();
    return 0;
  }
};

// GDAL keeps scratch files of its own in /vsimem/. Its list leaves out one spelling of /vsicurl/.
void Sandbox::replace_file_systems() {
  CPLStringList prefixes(VSIFileManager::GetPrefixes());
  prefixes.AddString("/vsicurl?");
  for (const char* prefix : prefixes) {
    if (std::string_view(prefix) != "/vsimem/") VSIFileManager::RemoveHandler(prefix);
  }
  VSIFileManager::InstallHandler("", std::make_shared<SandboxFileSystem>());
}

Sandbox::Scope::Scope(Sandbox& sandbox) : outer_(std::exchange(entered, &sandbox)) {
  CPLPushErrorHandler(report);
}

Sandbox::Scope::~Scope() {
  CPLPopErrorHandler();
  entered = outer_;
}

void Sandbox::report(CPLErr level, CPLErrorNum number, const char* message) {
  if (number == CPLE_OutOfMemory) entered->failure_.guard([] -> int { throw std::bad_alloc(); });
  if (level < CE_Warning || (level == CE_Warning && is_harmless(message))) return;
  if (!entered->error_.empty()) return;
  entered->error_ = as_utf8(CPLString(message).replaceAll(std::string(kFolder), ""));
}

std::string Sandbox::path() const { return std::string(kFolder) + file_.name; }

std::string Sandbox::take_error() {
  failure_.rethrow();
  return std::exchange(error_, "");
}

std::shared_ptr<ByteBuffer> Sandbox::find(std::string_view path, bool writes) {
  const std::string name(path.starts_with(kFolder) ? path.substr(kFolder.size()) : "");
  if (name == file_.name && (is_writable_ || !writes)) return file_.bytes;
  has_refused_a_write_ = has_refused_a_write_ || writes;
  std::shared_ptr<ByteBuffer> sidecar;
  failure_.guard([&] {
    if (!writes && !name.empty() && file_.open_sidecar) sidecar = file_.open_sidecar(name);
    return 0;
  });
  return sidecar;
}

}  // namespace convserve::gdal
