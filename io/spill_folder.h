#pragma once

#include <filesystem>
#include <memory>

#include "io/byte_budget.h"
#include "io/file_bytes.h"

namespace convserve {

// Where bytes go that must be kept and do not fit. Copies share one limit.
class SpillFolder {
 public:
  SpillFolder() : SpillFolder({}, INT64_MAX) {}
  // An empty path means TMPDIR, or else /var/tmp. `buffers` is the limit that they do not fit, and
  // null for none.
  explicit SpillFolder(std::filesystem::path path, int64_t limit = INT64_MAX,
                       std::shared_ptr<ByteBudget> buffers = nullptr);

  // It has no name, so it goes when it is closed, however the process ends. Its size is for the
  // caller to claim.
  std::shared_ptr<FileBytes> create_file() const;
  const std::shared_ptr<ByteBudget>& budget() const { return budget_; }
  const std::shared_ptr<ByteBudget>& buffers() const { return buffers_; }
  // Throws ResourceExhausted if the disk has less room, or the limit is lower.
  void require_room(int64_t bytes) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<ByteBudget> budget_;
  std::shared_ptr<ByteBudget> buffers_;
};

}  // namespace convserve
