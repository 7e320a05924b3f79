#include "model_loader/problems.h"

#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace convserve {

void Problems::Names::add(const std::string& name) {
  if (count++ == 0) first = in_quotes(name);
}

void Problems::add_unsupported(const std::string& op, const std::string& node) {
  unsupported_[op].add(node);
}

void Problems::add(const std::string& kind, const std::string& name, const std::string& reason) {
  others_[{kind, reason}].add(name);
}

void Problems::report() const {
  constexpr size_t kMostOthers = 20;
  std::vector<std::string> operators;
  operators.reserve(unsupported_.size());
  for (const auto& [op, nodes] : unsupported_) {
    operators.push_back(nodes.count == 1
                            ? text("{} (1 node, {})", op, nodes.first)
                            : text("{} ({} nodes, the first {})", op, nodes.count, nodes.first));
  }
  std::vector<std::string> parts;
  if (!operators.empty()) {
    parts.push_back(text("{} not supported: {}",
                         operators.size() == 1 ? "this operator is" : "these operators are",
                         join(operators)));
  }
  size_t listed = 0;
  for (const auto& [problem, names] : others_) {
    if (listed++ == kMostOthers) {
      parts.push_back(text("and {} more problems", others_.size() - kMostOthers));
      break;
    }
    parts.push_back(text("{} {}{}: {}", problem.first, names.first,
                         names.count > 1 ? text(" and {} more", names.count - 1) : "",
                         problem.second));
  }
  if (!parts.empty()) fail(Code::Unimplemented, "{}", join(parts, "; "));
}

}  // namespace convserve
