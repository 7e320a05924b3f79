#include "backends/cpu/integer/depthwise.h"
#include "backends/cpu/integer/direct.h"
#include "backends/cpu/integer/kernels.h"
#include "backends/cpu/integer/winograd.h"

namespace convserve::cpu {
namespace {

std::optional<IntegerLayer> describe_layer(const KernelRequest& request, const Machine& machine) {
  const std::optional<ConvGeometry> geometry = ConvGeometry::of(request);
  if (!geometry || geometry->channel_pitch != 1 || !IntegerEpilogue::can_address(request)) {
    return std::nullopt;
  }
  IntegerLayer layer(*geometry, request.op.encodings, machine.integers);
  if (!IntegerDepthwise::can_run(*geometry) && layer.blocks_in_region().empty())
    return std::nullopt;
  return layer;
}

}  // namespace

bool has_integer_layer(const KernelRequest& request, const Machine& machine) {
  return describe_layer(request, machine).has_value();
}

std::unique_ptr<Kernel> choose_integer_layer(const KernelRequest& request, const Machine& given) {
  const Machine machine = given.for_call(request.is_serial);
  const std::optional<IntegerLayer> layer = describe_layer(request, machine);
  if (!layer) return nullptr;
  IntegerEpilogue epilogue(request, *layer);
  if (IntegerDepthwise::can_run(layer->geometry)) {
    return std::make_unique<IntegerDepthwise>(*layer, std::move(epilogue), machine);
  }
  if (IntegerWinograd::can_run(*layer)) {
    auto winograd = std::make_unique<IntegerWinograd>(*layer, epilogue, machine);
    if (winograd->is_faster() && winograd->scratch_bytes() <= machine.scratch_bytes) {
      winograd->pack();
      return winograd;
    }
  }
  return std::make_unique<IntegerDirect>(*layer, std::move(epilogue), machine);
}

}  // namespace convserve::cpu
