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
      function_(machine.simd.depthwise(geometry.columns.taps, geometry.columns.stride,
                                       geometry.inputs)) {}

bool DepthwiseKernel::can_run(const ConvGeometry& geometry, const Microkernels& simd) {
  constexpr int64_t kWidestGroup = 16;
  const ConvAxis& columns = geometry.columns;
  const Interval channels = geometry.channels;
  const int64_t unit = std::max(simd.lanes, geometry.inputs);
  const bool has_whole_vectors =
      channels.begin % unit == 0 && channels.size() >= simd.lanes &&
      (channels.end % unit == 0 || channels.end == geometry.groups * geometry.outputs);
  return !geometry.is_transposed && geometry.groups > 1 && geometry.inputs == geometry.outputs &&
         geometry.inputs <= kWidestGroup && has_whole_vectors && geometry.channel_pitch == 1 &&
         (columns.stride == 1 || columns.dilation == 1) &&
         simd.depthwise(columns.taps, columns.stride, geometry.inputs) != nullptr;
}

std::string DepthwiseKernel::name() const {
  return text("{}:{}", geometry_.inputs > 1 ? "grouped" : "depthwise", machine_.simd.name);
}

// Of one vector of channels.
int64_t DepthwiseKernel::filter_floats() const {
  return geometry_.taps() * geometry_.inputs * machine_.simd.lanes;
}

void DepthwiseKernel::pack(const ConvGeometry& geometry) {
  const int64_t lanes = machine_.simd.lanes;
  const int64_t size = geometry.inputs;
  const int64_t channels = geometry.groups * size;
  const int64_t vectors = ceil_divide(channels, lanes);
  const Shape layout = {vectors, geometry.rows.taps, size, geometry.columns.taps};
  const auto write = [&](std::byte* bytes) {
    float* to = floats(bytes);
    for_each_index(whole_box(layout), [&](const Index& i) {
      const int64_t first = std::min(i[0] * lanes, channels - lanes);
      const float* const from =
          geometry.filter(0, first, i[2]) + (i[1] * geometry.columns.taps) + i[3];
      for (int64_t lane = 0; lane < lanes; ++lane) *to++ = from[lane * size * geometry.taps()];
    });
  };
  packed_ =
      machine_.weights.get(*geometry.weights, text("depthwise{}{}", format_shape(layout), lanes),
                           vectors * filter_floats() * kFloatBytes, write);
}

// A dilated row is computed as interleaved undilated ones.
void DepthwiseKernel::compute(const float* input, Interval rows, Interval columns,
                              const BoundEpilogue& epilogue) const {
  const ConvAxis& down = geometry_.rows;
  const ConvAxis& across = geometry_.columns;
  const Interval channels = geometry_.channels;
  const float* const filters =
      floats(packed_->buffer.get()) + (channels.begin / machine_.simd.lanes * filter_floats());
  const int64_t step = across.dilation;
  for (int64_t x = columns.begin; x < std::min(columns.end, columns.begin + step); ++x) {
    const int64_t left = (x * across.stride) - across.pad;
    const int64_t first_column = floor_divide(left, step);
    const int64_t phase = left - (first_column * step);
    const float* const start = input + (channels.begin - geometry_.first_input) +
                               (phase < across.inputs ? phase * across.pitch : 0);
    std::array<DepthwiseRows::Row, DepthwiseRows::kMostRows> each;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t top = (row % down.outputs * down.stride) - down.pad;
      const Interval taps = down.inside(top, down.dilation, down.taps);
      const int64_t first_row = taps.size() > 0 ? top + (taps.begin * down.dilation) : 0;
      each[row - rows.begin] = {
          .input = start + (row / down.outputs * geometry_.image_pitch) + (first_row * down.pitch),
          .tap_rows = taps.size(),
          .filters = filters + (taps.begin * (filter_floats() / down.taps)),
          .first_pixel = (row * across.outputs) + x};
    }
    function_({.rows = std::span(each).first(rows.size()),
               .tap_row_pitch = down.dilation * down.pitch,
               .columns = ceil_divide(across.inputs - phase, step),
               .column_pitch = step * across.pitch,
               .first_column = first_column,
               .filters_pitch = filter_floats(),
               .pixel_step = step,
               .pixel_count = ceil_divide(columns.end - x, step),
               .channels = channels.size(),
               .group_size = geometry_.inputs},
              epilogue.destination());
  }
  for (int64_t row = rows.begin; row < rows.end && epilogue.has_late_steps(); ++row) {
    std::array<int64_t, kMostPixels> pixels;
    std::iota(pixels.begin(), pixels.begin() + columns.size(),
              (row * across.outputs) + columns.begin);
    epilogue.apply_late_steps({pixels.data(), columns.size(), 0, channels.size()});
  }
}

void DepthwiseKernel::run(const KernelArguments& arguments) const {
  const BoundEpilogue epilogue = epilogue_.bind(arguments);
  const int64_t width = geometry_.columns.outputs;
  const int64_t rows = geometry_.images * geometry_.rows.outputs;
  const Team team = arguments.team.for_work(geometry_.work());
  const int64_t together = machine_.has_large_caches() ? DepthwiseRows::kMostRows : 2;
  const int64_t parts = std::min(rows, ceil_divide(rows, together * team.size()) * team.size());
  // Down each strip in turn, so that the rows that neighbours share stay in cache.
  team.share_out(parts * ceil_divide(width, kMostPixels), [&](Team::Cursor& cursor) {
    while (const std::optional<int64_t> item = cursor.next()) {
      const int64_t first = *item / parts * kMostPixels;
      const int64_t part = *item % parts;
      compute(floats(arguments.inputs[0]), {part * rows / parts, (part + 1) * rows / parts},
              {first, std::min(first + kMostPixels, width)}, epilogue);
    }
  });
}

}  // namespace convserve::cpu
