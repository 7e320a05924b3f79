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

// Where the program keeps a library of its own that it loads only when it is needed.
std::filesystem::path module_path(std::string_view name);
// The address of its function `entry`. A module is never unloaded, since exceptions and buffers
// that it made may outlive any owner.
void* load_module(const std::filesystem::path& file, const char* entry);

}  // namespace convserve
