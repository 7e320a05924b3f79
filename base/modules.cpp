#include "base/modules.h"

#include <dlfcn.h>
#include <link.h>

#include "base/error.h"

namespace convserve {

namespace fs = std::filesystem;

fs::path module_path(std::string_view name) {
  // This code lies in bin/convserve, whose link map has no name, or in Python's module in lib/.
  static const fs::path holder = [] {
    Dl_info symbol{};
    void* map = nullptr;
    dladdr1(reinterpret_cast<void*>(load_module), &symbol, &map, RTLD_DL_LINKMAP);
    const char* file = static_cast<link_map*>(map)->l_name;
    std::error_code error;
    return *file != '\0' ? fs::absolute(file, error) : fs::read_symlink("/proc/self/exe", error);
  }();
  return holder.parent_path().parent_path() / "lib" / name;
}

void* load_module(const fs::path& file, const char* entry) {
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = handle != nullptr ? dlsym(handle, entry) : nullptr;
  if (function == nullptr) throw Error(Code::Unavailable, dlerror());
  return function;
}

}  // namespace convserve
