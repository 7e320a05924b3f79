#include "base/host.h"

#include "tests/support/models.h"

namespace convserve::test {
namespace {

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

TEST(HostResources, CountTheLevelAtWhichACgroupIsThrottled) {
  const TemporaryFolder root;
  root.write("proc/self/cgroup", "0::/mine\n");
  root.write("sys/fs/cgroup/mine/memory.max", "4194304\n");
  root.write("sys/fs/cgroup/mine/memory.high", "3145728\n");
  EXPECT_EQ(HostResources::detect(root.path()).memory_bytes, 3145728);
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
