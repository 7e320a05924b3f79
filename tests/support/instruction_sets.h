#pragma once

#include <hwy/targets.h>

#include <algorithm>
#include <vector>

namespace convserve::test {

// What `best()` gives under each instruction set that this processor has.
template <class Table>
std::vector<const Table*> for_every_instruction_set(const Table& (*best)()) {
  std::vector<const Table*> all;
  for (int64_t targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets);
    hwy::GetChosenTarget().Update(targets);
    if (!std::ranges::contains(all, &best())) all.push_back(&best());
  }
  hwy::SetSupportedTargetsForTest(0);
  hwy::GetChosenTarget().Update(hwy::SupportedTargets());
  return all;
}

}  // namespace convserve::test
