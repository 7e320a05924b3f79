#include <dlfcn.h>

#include <filesystem>

#include "backends/cuda/gpu.h"
#include "base/error.h"
#include "base/modules.h"

namespace convserve::cuda {

void require_driver() {
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) fail(Code::Unavailable, "{}", kNoDriver);
}

const Library& load_library() {
  const std::filesystem::path file = module_path("libconvserve_cuda.so");
  std::error_code error;
  if (!std::filesystem::exists(file, error)) {
    fail(Code::Unavailable,
         "this build has no CUDA back end; install CUDA 13 and cuDNN 9, and build it again with "
         "CONVSERVE_CUDA=ON");
  }
  void* entry = with_context("the CUDA libraries cannot be loaded",
                             [&] { return load_module(file, "convserve_cuda_library"); });
  return *reinterpret_cast<const Library* (*)()>(entry)();
}

}  // namespace convserve::cuda
