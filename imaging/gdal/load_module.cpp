#include "base/modules.h"
#include "imaging/gdal/module.h"

namespace convserve::gdal {

const Module& module() {
  static const Module* loaded = with_context("GDAL cannot be loaded", [] {
    void* entry = load_module(module_path("libconvserve_gdal.so"), "convserve_gdal_module");
    return reinterpret_cast<const Module* (*)()>(entry)();
  });
  return *loaded;
}

}  // namespace convserve::gdal
