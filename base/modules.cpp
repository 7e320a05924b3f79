#include "base/modules.h"

#include <dlfcn.h>

#include "base/error.h"

namespace convserve {

namespace fs = std::filesystem;

fs::path module_path(std::string_view name) {
  std::error_code error;
  return fs::read_symlink("/proc/self/exe", error).parent_path().parent_path() / "lib" / name;
}

void* load_module(const fs::path& file, const char* entry) {
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = handle != nullptr ? dlsym(handle, entry) : nullptr;
  if (function == nullptr) throw Error(Code::Unavailable, dlerror());
  return function;
}

}  // namespace convserve
