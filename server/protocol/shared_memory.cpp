#include "server/protocol/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <ranges>
#include <system_error>

#include "base/text.h"

namespace convserve {
namespace {

constexpr size_t kLongestName = 1024;

void require_whole(const SharedRegion& region) {
  if (region.offset + region.size <= region.object->size()) return;
  reject("the shared memory of region {} has shrunk since it was registered",
         in_quotes(region.name));
}

}  // namespace

SharedRegion SharedRegion::part(int64_t start, int64_t length) const {
  if (start > size || length > size - start) {
    reject("{} bytes at offset {} lie outside region {}, which has {}", length, start,
           in_quotes(name), size);
  }
  return {name, key, offset + start, length, object};
}

std::string SharedRegion::read() const {
  require_whole(*this);
  std::string bytes(size, '\0');
  object->read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void SharedRegion::write(std::string_view bytes) const {
  if (std::ssize(bytes) > size)
    reject("it has {} bytes, but its shared_memory_byte_size is {}", bytes.size(), size);
  require_whole(*this);
  object->write(offset, std::as_bytes(std::span(bytes)));
}

void SharedRegions::require_allowed() const {
  if (is_allowed_) return;
  fail(Code::Unimplemented,
       "shared memory is off; send the tensors in the request, or start the server with "
       "--allow-client-shm");
}

void SharedRegions::add(const std::string& name, const std::string& key, uint64_t offset,
                        uint64_t size) {
  require_allowed();
  if (name.empty() || name.size() > kLongestName || key.size() > kLongestName ||
      key.contains('\0')) {
    reject("a region needs a name and a key, each of up to {} bytes", kLongestName);
  }
  const int descriptor = shm_open(key.c_str(), O_RDWR, 0);
  if (descriptor < 0) {
    reject("cannot open the shared memory of region {}: {}", in_quotes(name),
           std::generic_category().message(errno));
  }
  const auto object = std::make_shared<FileBytes>(descriptor, "region " + in_quotes(name));
  if (const auto held = static_cast<uint64_t>(object->size());
      offset > held || size > held - offset) {
    reject("{} bytes at offset {} lie outside the shared memory of region {}", size, offset,
           in_quotes(name));
  }
  const std::scoped_lock lock(mutex_);
  if (regions_.contains(name))
    fail(Code::AlreadyExists, "region {} is already registered", in_quotes(name));
  if (regions_.size() >= kMostRegions)
    fail(Code::ResourceExhausted, "{} regions are registered, which is the limit", kMostRegions);
  regions_[name] = {name, key, static_cast<int64_t>(offset), static_cast<int64_t>(size), object};
}

void SharedRegions::remove(const std::string& name) {
  require_allowed();
  const std::scoped_lock lock(mutex_);
  if (name.empty()) regions_.clear();
  regions_.erase(name);
}

SharedRegion SharedRegions::find(const std::string& name) const {
  require_allowed();
  const std::scoped_lock lock(mutex_);
  const auto found = regions_.find(name);
  if (found == regions_.end()) fail(Code::NotFound, "no region {} is registered", in_quotes(name));
  return found->second;
}

std::vector<SharedRegion> SharedRegions::all() const {
  const std::scoped_lock lock(mutex_);
  return regions_ | std::views::values | std::ranges::to<std::vector>();
}

}  // namespace convserve
