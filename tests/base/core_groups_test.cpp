#include "base/core_groups.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

namespace convserve::test {
namespace {

std::vector<NumaNode> machine(const std::vector<int>& sizes) {
  std::vector<NumaNode> nodes;
  int next = 0;
  for (const int size : sizes) {
    std::ranges::iota(nodes.emplace_back(size), next);
    next += size;
  }
  return nodes;
}

std::vector<int> sizes_of(const std::vector<CoreGroup>& groups) {
  std::vector<int> sizes(groups.size());
  std::ranges::transform(groups, sizes.begin(), &CoreGroup::threads);
  return sizes;
}

TEST(CoreGroups, AreOneForEachNode) {
  const std::vector<NumaNode> nodes = machine({64, 64});
  const std::vector<CoreGroup> groups = group_cores(128, nodes, std::nullopt);
  ASSERT_EQ(sizes_of(groups), (std::vector{64, 64}));
  EXPECT_EQ(groups[0].nodes, std::vector<NumaNode>{nodes[0]});
  EXPECT_EQ(groups[1].nodes, std::vector<NumaNode>{nodes[1]});
  EXPECT_EQ(sizes_of(group_cores(30, machine({32, 8}), std::nullopt)), (std::vector{24, 6}));
  EXPECT_EQ(sizes_of(group_cores(16, {}, std::nullopt)), std::vector{16});
}

TEST(CoreGroups, LeaveTheNodeOpenUnderAQuotaThatFitsInAny) {
  const std::vector<NumaNode> nodes = machine({64, 64});
  const std::vector<CoreGroup> groups = group_cores(8, nodes, std::nullopt);
  ASSERT_EQ(sizes_of(groups), std::vector{8});
  EXPECT_EQ(groups[0].nodes, nodes);
}

TEST(CoreGroups, SpanNodesOnlyIfFewerExecutorsAreAskedFor) {
  const std::vector<CoreGroup> groups = group_cores(128, machine({64, 64}), 1);
  ASSERT_EQ(sizes_of(groups), std::vector{128});
  EXPECT_TRUE(groups[0].nodes.empty());
  EXPECT_EQ(sizes_of(group_cores(128, machine({64, 64}), 5)), (std::vector{22, 21, 21, 32, 32}));
}

TEST(CoreGroups, UseEveryThreadOnce) {
  for (const std::vector<int>& sizes : {std::vector{64, 64}, {16, 16, 16, 16}, {30, 2}, {1, 1}}) {
    const std::vector<NumaNode> nodes = machine(sizes);
    for (int threads = 1; threads <= 130; ++threads) {
      for (const std::optional<int> executors : {std::optional<int>(), {1}, {2}, {7}, {200}}) {
        const std::vector<CoreGroup> groups = group_cores(threads, nodes, executors);
        ASSERT_EQ(std::ranges::fold_left(sizes_of(groups), 0, std::plus{}), threads);
        const bool may_span = executors && std::min(*executors, threads) < std::ssize(nodes);
        ASSERT_TRUE(may_span || std::ranges::none_of(groups, [](const CoreGroup& group) {
                      return group.nodes.empty();
                    }));
        if (executors) {
          ASSERT_EQ(groups.size(), std::min(*executors, threads));
        }
      }
    }
  }
}

}  // namespace
}  // namespace convserve::test
