#include "base/host.h"
#include "backends/weight_store.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

TEST(DeviceMemory, RefusesWhatPassesItsLimit) {
  DeviceMemory memory(1000, allocate_host_pages);
  Buffer first = memory.allocate(600);
  EXPECT_TRUE(fails_with([&] { memory.allocate(401); }, {"401 B", "--device-memory-limit"}));
  first.reset();
  EXPECT_EQ(memory.used(), 0);
  EXPECT_EQ(memory.peak(), 600);
}

TEST(DeviceMemory, ReusesALeaseAndGivesItUpWhenRoomIsNeeded) {
  DeviceMemory memory(1000, allocate_host_pages);
  const std::byte* first = memory.lease(800).get();
  EXPECT_EQ(memory.lease(100).get(), first);
  EXPECT_EQ(memory.used(), 800);
  const Buffer weights = memory.allocate(900);
  EXPECT_EQ(memory.used(), 900);
}

TEST(WeightStore, PacksEachLayoutOnceAndDropsWhatIsUnused) {
  DeviceMemory memory(1000, allocate_host_pages);
  WeightStore store(memory);
  const Tensor weights = noise({4});
  int packings = 0;
  const auto get = [&](const std::string& layout) {
    return store.get(weights, layout, 16, [&](std::byte*) { ++packings; });
  };
  {
    const auto held = get("blocked");
    EXPECT_EQ(get("blocked"), held);
    EXPECT_NE(get("plain"), held);
    EXPECT_EQ(packings, 2);
    EXPECT_EQ(memory.used(), 16);
  }
  EXPECT_EQ(memory.used(), 0);
}

TEST(HostResources, FollowTheTightestCgroupV2Ancestor) {
  const TemporaryFolder root;
  root.write("proc/self/cgroup", "0::/pods/mine\n");
  root.write("sys/fs/cgroup/pods/memory.max", "1048576\n");
  root.write("sys/fs/cgroup/pods/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/pods/mine/memory.max", "max\n");
  root.write("sys/fs/cgroup/pods/mine/cpu.max", "150000 100000\n");
  const HostResources host = HostResources::detect(root.path());
  EXPECT_EQ(host.memory_bytes, 1048576);
  EXPECT_EQ(host.threads, 1);
}

TEST(HostResources, ListTheNumaNodesThatHaveAllowedProcessors) {
  const TemporaryFolder root;
  root.write("sys/devices/system/node/node0/cpulist", "0-511,512,513-1023\n");
  root.write("sys/devices/system/node/node1/cpulist", "\n");
  root.write("sys/devices/system/node/node2/cpulist", "0-1023\n");
  const HostResources host = HostResources::detect(root.path());
  ASSERT_EQ(host.numa_nodes.size(), 2);
  EXPECT_EQ(host.numa_nodes[0], host.numa_nodes[1]);
  EXPECT_EQ(host.numa_nodes[0].size(), host.threads);
}

TEST(HostResources, FollowCgroupV1) {
  const TemporaryFolder root;
  root.write("proc/self/cgroup", "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "2097152\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  const HostResources host = HostResources::detect(root.path());
  EXPECT_EQ(host.memory_bytes, 2097152);
  EXPECT_EQ(host.threads, 1);
}

}  // namespace
}  // namespace convserve::test
