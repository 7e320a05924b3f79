#include <dlfcn.h>

#include <filesystem>

#include "backends/cuda/gpu.h"
#include "graph/error.h"

namespace convserve::cuda {

void require_driver() {
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) fail(Code::Unavailable, "{}", kNoDriver);
}

// It is never unloaded, since exceptions and buffers that it made may outlive any owner.
const Library& load_library() {
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  const std::filesystem::path file =
      program.parent_path().parent_path() / "lib" / "libconvserve_cuda.so";
  if (!std::filesystem::exists(file, error)) {
    fail(Code::Unavailable,
         "this build has no CUDA back end; install CUDA 13 and cuDNN 9, and build it again with "
         "CONVSERVE_CUDA=ON");
  }
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = handle != nullptr ? dlsym(handle, "convserve_cuda_library") : nullptr;
  if (entry == nullptr)
    fail(Code::Unavailable, "the CUDA libraries cannot be loaded ({})", dlerror());
  return *reinterpret_cast<const Library* (*)()>(entry)();
}

}  // namespace convserve::cuda
