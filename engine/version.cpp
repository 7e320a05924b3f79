#include "engine/version.h"

#include "backends/cpu/cpu_device.h"
#include "base/error.h"
#include "imaging/encode.h"
#include "model_loader/model_loader.h"

namespace convserve {

std::string_view version() { return CONVSERVE_VERSION; }

std::string version_report() {
  return text("convserve {} ({}, {}, ONNX opsets 6 to {})", version(), cpu::library_version(),
              codec_version(), newest_opset());
}

}  // namespace convserve
