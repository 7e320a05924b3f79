#pragma once

#include <string>
#include <vector>

namespace convserve::test {

// Something that reads other people's bytes. It may refuse any of them, but only with an Error that
// does not blame the program.
struct FuzzTarget {
  std::string name;
  // Inputs to start from.
  std::vector<std::string> (*seeds)();
  void (*read)(const std::string& bytes);

  // False if they are refused properly. Any other failure is thrown.
  bool accepts(const std::string& bytes) const;
};

FuzzTarget model_target();
FuzzTarget request_target();
FuzzTarget http_target();
FuzzTarget config_target();
FuzzTarget npy_target();
FuzzTarget stack_target();

inline std::vector<FuzzTarget> fuzz_targets() {
  return {model_target(),  request_target(), http_target(),
          config_target(), npy_target(),     stack_target()};
}

}  // namespace convserve::test
