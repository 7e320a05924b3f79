#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace convserve {

// What this process may use: the machine's resources, lowered to its cgroup's limits.
struct HostResources {
  int threads = 1;
  int64_t memory_bytes = 0;
  // The allowed processors of each NUMA node that has some.
  std::vector<std::vector<int>> numa_nodes;

  // `root` is the file system's, and a parameter only so that tests can supply cgroup files.
  static HostResources detect(const std::filesystem::path& root = "/");
};

}  // namespace convserve
