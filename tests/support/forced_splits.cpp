#include "tests/support/forced_splits.h"

#include <algorithm>

#include "base/text.h"
#include "runtime/program.h"

namespace convserve::test {

std::shared_ptr<const Plan> split_plan(const ModelText& model, const std::vector<Device*>& devices,
                                       int64_t bytes, bool may_run_passes_whole) {
  const Graph graph = resolve_for(*devices[0], model.optimized(), model.bound_inputs());
  for (;; bytes *= 2) {
    try {
      Schedule schedule = schedule_split(graph, *devices[0],
                                         {.devices = devices.size(),
                                          .preferred_bytes = bytes,
                                          .most_bytes = bytes,
                                          .may_run_passes_whole = may_run_passes_whole});
      for (size_t d = 0; d < devices.size(); ++d) EXPECT_LE(schedule.arena_bytes(d), bytes);
      return std::make_shared<const Plan>(compile_plan(
          std::move(schedule), Plan::outline(graph, types_of(model.bound_inputs())), devices));
    } catch (const Error& error) {
      if (error.code() != Code::ResourceExhausted) throw;
    }
  }
}

testing::AssertionResult is_seamless(const Tensor& got, const Tensor& want) {
  if (got.type() != want.type()) return testing::AssertionFailure() << format_type(got.type());
  const std::vector<double> actual = got.reals();
  const std::vector<double> expected = want.reals();
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] != expected[i] && !(std::abs(actual[i] - expected[i]) <= 1e-3 * largest)) {
      return testing::AssertionFailure() << "element " << i << " of " << format_type(got.type())
                                         << " is " << actual[i] << ", not " << expected[i];
    }
  }
  return is_close(got, want, 1e-4);
}

}  // namespace convserve::test
