#include <iostream>
#include <map>

#include "base/text.h"
#include "cli/commands.h"
#include "model_loader/model_loader.h"

namespace convserve {

int list_operators() {
  std::map<std::string_view, std::vector<std::string>> by_limits;
  for (const auto& [name, limits] : supported_operators()) by_limits[limits].emplace_back(name);
  std::map<std::string, std::string_view> rows;
  for (const auto& [limits, names] : by_limits)
    rows[join(names)] = limits.empty() ? "None" : limits;
  std::cout << text("| Operators of opsets {} to {} | Limits |\n|---|---|\n", kOldestOpset,
                    newest_opset());
  for (const auto& [names, limits] : rows) std::cout << text("| {} | {} |\n", names, limits);
  return 0;
}

}  // namespace convserve
