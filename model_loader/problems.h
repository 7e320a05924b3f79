#pragma once

#include <map>
#include <string>

namespace convserve {

// All that keeps a model from loading, so that one short message can say it.
class Problems {
 public:
  void add_unsupported(const std::string& op, const std::string& node);
  // `kind` is an operator, or such as "input".
  void add(const std::string& kind, const std::string& name, const std::string& reason);
  // Throws Unimplemented if there are any.
  void report() const;

 private:
  struct Names {
    std::string first;
    size_t count = 0;

    void add(const std::string& name);
  };

  std::map<std::string, Names> unsupported_;
  // By kind and reason.
  std::map<std::pair<std::string, std::string>, Names> others_;
};

}  // namespace convserve
