#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "io/file_bytes.h"

namespace convserve {

// Part of a client's shared-memory object. It is copied with pread and pwrite and never mapped, so
// a client that shrinks it gets an error, and one that rewrites it changes nothing that was
// checked.
struct SharedRegion {
  std::string name;
  std::string key;
  int64_t offset = 0;
  int64_t size = 0;
  std::shared_ptr<FileBytes> object;

  // These three refuse bytes that lie outside it.
  SharedRegion part(int64_t start, int64_t length) const;
  std::string read() const;
  void write(std::string_view bytes) const;
};

// The regions that clients have registered. Any thread may call it.
class SharedRegions {
 public:
  static constexpr size_t kMostRegions = 1024;

  explicit SharedRegions(bool is_allowed) : is_allowed_(is_allowed) {}

  void add(const std::string& name, const std::string& key, uint64_t offset, uint64_t size);
  // An empty name means all. Requests that are using a region keep it until they end.
  void remove(const std::string& name);
  SharedRegion find(const std::string& name) const;
  std::vector<SharedRegion> all() const;
  void require_allowed() const;

 private:
  const bool is_allowed_;
  mutable std::mutex mutex_;
  std::map<std::string, SharedRegion> regions_;
};

}  // namespace convserve
