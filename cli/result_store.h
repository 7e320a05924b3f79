#pragma once

#include "cli/result_file.h"

namespace convserve {

// A Zarr store, which comes as a zip file. Like a ResultFile, it gets its name only once it is
// complete, and an older store stays whole until then.
class ResultStore {
 public:
  // Refuses to take the place of anything but a store or an empty folder.
  explicit ResultStore(std::filesystem::path path);
  ResultStore(const ResultStore&) = delete;
  ResultStore& operator=(const ResultStore&) = delete;
  ~ResultStore();

  // It is never given its name.
  const ResultFile& zip() const { return zip_; }
  void commit();

 private:
  void require_replaceable() const;
  void unpack() const;

  std::filesystem::path path_;
  std::filesystem::path partial_;
  ResultFile zip_;
};

}  // namespace convserve
