#include "base/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

namespace convserve {
namespace {

namespace fs = std::filesystem;

// The numbers that a file starts with. An unlimited cgroup holds "max" or -1, and gives none.
std::vector<int64_t> positive_numbers(const fs::path& file) {
  std::ifstream stream(file);
  std::vector<int64_t> numbers;
  for (int64_t number = 0; stream >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

// The process's cgroups of either version with their ancestors, since a limit on any of them binds.
std::vector<fs::path> cgroup_folders(const fs::path& root) {
  std::vector<fs::path> folders;
  std::ifstream stream(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(stream, id, ':') && std::getline(stream, controllers, ':') &&
         std::getline(stream, path)) {
    folders.push_back(root / "sys/fs/cgroup" / controllers);
    for (const fs::path& part : fs::path(path).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

// Each node's file lists ranges, as in "0-7,16-23".
std::vector<std::vector<int>> numa_nodes(const fs::path& root, const cpu_set_t& allowed) {
  std::vector<std::vector<int>> nodes;
  for (int node = 0;; ++node) {
    std::ifstream stream(root / "sys/devices/system/node" / ("node" + std::to_string(node)) /
                         "cpulist");
    if (!stream) return nodes;
    std::vector<int> processors;
    for (int first = 0; stream >> first; stream.ignore()) {
      int last = first;
      if (stream.peek() == '-') stream.ignore() >> last;
      for (int processor = first; processor <= last; ++processor) {
        if (CPU_ISSET(processor, &allowed)) processors.push_back(processor);
      }
    }
    if (!processors.empty()) nodes.push_back(std::move(processors));
  }
}

}  // namespace

HostResources HostResources::detect(const fs::path& root) {
  HostResources host{.memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
  cpu_set_t allowed;
  const bool has_mask = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  int64_t threads = has_mask ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
  if (has_mask) host.numa_nodes = convserve::numa_nodes(root, allowed);

  for (const fs::path& folder : cgroup_folders(root)) {
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      for (const int64_t limit : positive_numbers(folder / name)) {
        host.memory_bytes = std::min(host.memory_bytes, limit);
      }
    }
    std::vector<int64_t> quota = positive_numbers(folder / "cpu.max");
    quota.append_range(positive_numbers(folder / "cpu.cfs_quota_us"));
    quota.append_range(positive_numbers(folder / "cpu.cfs_period_us"));
    // Rounded down: a process that passes its quota is stopped for the rest of the period.
    if (quota.size() == 2) threads = std::min(threads, quota[0] / quota[1]);
  }
  host.threads = static_cast<int>(std::max<int64_t>(threads, 1));
  return host;
}

}  // namespace convserve
