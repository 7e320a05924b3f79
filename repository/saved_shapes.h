#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "base/workers.h"
#include "repository/model.h"

namespace convserve {

// The part of the plan caches that outlives the process: one file for each model version, in the
// format that docs/operations.md gives. A plan follows from its shape, the model, the devices and
// the libraries, so the shapes are all that is stored of it.
class SavedShapes {
 public:
  // Throws if the folder cannot be written. The two texts name the devices and the libraries.
  SavedShapes(std::filesystem::path folder, std::string devices, std::string libraries);
  // Writes what is still waiting.
  ~SavedShapes();

  // Most recently used first. A version with no file gets the shapes of the one last written.
  std::vector<PlanKey> read(const Model& model);
  // Returns at once. Call it where the model's plans may be used.
  void save_soon(const Model& model);

 private:
  struct Contents {
    std::string model;
    std::vector<PlanKey> shapes;
  };

  std::filesystem::path file_for(const Model& model) const;
  void write_waiting();

  const std::filesystem::path folder_;
  const std::string devices_;
  const std::string libraries_;
  std::mutex mutex_;
  std::map<std::filesystem::path, Contents> waiting_;
  // Those of a later release, which are left as they are.
  std::set<std::filesystem::path> too_new_;
  std::optional<Workers> writer_{1};
};

}  // namespace convserve
