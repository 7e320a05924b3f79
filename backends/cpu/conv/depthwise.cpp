#include "backends/cpu/conv/depthwise.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/vectorized.h"
#include "base/error.h"

namespace convserve::cpu {
namespace {

// Of a row at a time, so that the late steps find them in cache.
constexpr int64_t kMostPixels = 112;

}  // namespace

DepthwiseKernel::DepthwiseKernel(const ConvGeometry& geometry, FusedEpilogue epilogue,
                                 const Machine& machine)
    : machine_(machine),
      geometry_(geometry),
      epilogue_(std::move(epilogue)),
      function_(machine.simd.depthwise(geometry.columns.taps, geometry.columns.stride)) {}

bool DepthwiseKernel::can_run(const ConvGeometry& geometry, const Microkernels& simd) {
  const ConvAxis& columns = geometry.columns;
  return !geometry.is_transposed && geometry.groups >= simd.lanes && geometry.channel_pitch == 1 &&
         (columns.stride == 1 || columns.dilation == 1) &&
         simd.depthwise(columns.taps, columns.stride) != nullptr;
}

std::string DepthwiseKernel::name() const { return text("depthwise:{}", machine_.simd.name); }

void DepthwiseKernel::pack(const ConvGeometry& geometry) {
  const int64_t lanes = machine_.simd.lanes;
  const int64_t taps = geometry.taps();
  const int64_t padded = ceil_divide(geometry.groups, lanes) * lanes;
  const auto write = [&](std::byte* bytes) {
    float* to = floats(bytes);
    for (int64_t start = 0; start < padded; start += lanes) {
      const float* const from = geometry.filter(std::min(start, geometry.groups - lanes), 0, 0);
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t lane = 0; lane < lanes; ++lane) *to++ = from[(lane * taps) + tap];
      }
    }
  };
  packed_ = machine_.weights.get(*geometry.weights, "depthwise" + format_shape({lanes, taps}),
                                 padded * taps * kFloatBytes, write);
}

// A dilated row is computed as interleaved undilated ones.
void DepthwiseKernel::compute(const float* input, int64_t row, Interval columns,
                              const BoundEpilogue& epilogue) const {
  const ConvAxis& down = geometry_.rows;
  const ConvAxis& across = geometry_.columns;
  const int64_t lanes = machine_.simd.lanes;
  const int64_t top = (row % down.outputs * down.stride) - down.pad;
  const Interval taps = down.inside(top, down.dilation, down.taps);
  const int64_t start = (row / down.outputs * geometry_.image_pitch) +
                        (taps.size() > 0 ? (top + (taps.begin * down.dilation)) * down.pitch : 0);
  const int64_t step = across.dilation;
  for (int64_t x = columns.begin; x < std::min(columns.end, columns.begin + step); ++x) {
    const int64_t left = (x * across.stride) - across.pad;
    const int64_t first_column = floor_divide(left, step);
    const int64_t phase = left - (first_column * step);
    function_({.input = input + start + (phase < across.inputs ? phase * across.pitch : 0),
               .tap_rows = taps.size(),
               .tap_row_pitch = down.dilation * down.pitch,
               .columns = ceil_divide(across.inputs - phase, step),
               .column_pitch = step * across.pitch,
               .first_column = first_column,
               .filters = floats(packed_->buffer.get()) + (taps.begin * across.taps * lanes),
               .filters_pitch = geometry_.taps() * lanes,
               .first_pixel = (row * across.outputs) + x,
               .pixel_step = step,
               .pixel_count = ceil_divide(columns.end - x, step),
               .channels = geometry_.groups},
              epilogue.destination());
  }
  std::array<int64_t, kMostPixels> pixels;
  std::iota(pixels.begin(), pixels.begin() + columns.size(),
            (row * across.outputs) + columns.begin);
  epilogue.apply_late_steps({pixels.data(), columns.size(), 0, geometry_.groups});
}

void DepthwiseKernel::run(const KernelArguments& arguments) const {
  const BoundEpilogue epilogue = epilogue_.bind(arguments);
  const int64_t width = geometry_.columns.outputs;
  const int64_t rows = geometry_.images * geometry_.rows.outputs;
  const Team team = arguments.team.for_work(geometry_.work());
  // Down each strip in turn, so that the rows that neighbours share stay in cache.
  team.share_out(rows * ceil_divide(width, kMostPixels), [&](Team::Cursor& cursor) {
    while (const std::optional<int64_t> item = cursor.next()) {
      const int64_t first = *item / rows * kMostPixels;
      compute(floats(arguments.inputs[0]), *item % rows,
              {first, std::min(first + kMostPixels, width)}, epilogue);
    }
  });
}

}  // namespace convserve::cpu
