#include "backends/cpu/integer/depthwise.h"

#include <cstring>

#include "backends/cpu/conv/even_parts.h"
#include "backends/cpu/vectorized.h"
#include "base/error.h"

namespace convserve::cpu {
namespace {

// The most pixels and channels of a work item.
constexpr int64_t kStretchPixels = 128;
constexpr int64_t kStretchChannels = 512;

}  // namespace

bool IntegerDepthwise::can_run(const ConvGeometry& geometry) {
  const int64_t group = geometry.inputs;
  return geometry.groups > 1 && !geometry.is_transposed && geometry.outputs == group &&
         (group == 1 || group == 4 || group == 8 || group == 16) &&
         geometry.channels.begin % group == 0 && geometry.channels.end % group == 0;
}

IntegerDepthwise::IntegerDepthwise(IntegerLayer layer, IntegerEpilogue epilogue,
                                   const Machine& machine)
    : layer_(std::move(layer)),
      epilogue_(std::move(epilogue)),
      products_(layer_.products()),
      threads_(machine.threads),
      block_channels_(layer_.simd.lanes * kLaneBytes),
      gives_bytes_(epilogue_.is_requantization() && !epilogue_.has_residual()),
      padding_(layer_.padding()) {
  padding_.resize(padding_.size() + kSpareChannels);
  choose_function();
  cut_row();
  pack(machine);
}

void IntegerDepthwise::choose_function() {
  const ConvGeometry& geometry = layer_.geometry;
  const ConvAxis& columns = geometry.columns;
  function_ = *std::ranges::find_if(products_.depthwise, [&](const DepthwiseFunction& function) {
    const bool fits = function.taps == columns.taps && function.stride == columns.stride &&
                      (columns.stride == 1 || columns.dilation == 1);
    return function.is_grouped == (geometry.inputs > 1) && (fits || function.taps == 1);
  });
  column_step_ = function_.taps > 1 ? columns.dilation : 1;
  input_step_ = function_.taps > 1 ? columns.dilation : columns.stride;
  down_ = ceil_divide(geometry.rows.taps, function_.rows);
  across_ = columns.taps / function_.taps;
  const int64_t steps = ceil_divide(geometry.inputs, products_.depth);
  block_bytes_ = down_ * steps * columns.taps * block_channels_ * kLaneBytes;
}

void IntegerDepthwise::cut_row() {
  const ConvAxis& axis = layer_.geometry.columns;
  for (int64_t phase = 0; phase < std::min(column_step_, axis.outputs); ++phase) {
    const int64_t outputs = ceil_divide(axis.outputs - phase, column_step_);
    const int64_t size = 4 * ceil_divide(outputs, 4 * ceil_divide(outputs, kStretchPixels));
    for (int64_t done = 0; done < outputs; done += size) {
      Stretch& stretch =
          stretches_.emplace_back(phase + (done * column_step_), std::min(size, outputs - done));
      const int64_t left = (stretch.first_output * axis.stride) - axis.pad;
      const int64_t seen = ((stretch.count - 1) * function_.stride) + function_.taps;
      const int64_t right = left + ((across_ - 1) * axis.dilation) + ((seen - 1) * input_step_);
      stretch.columns = Interval{left, right + 1}.clipped(axis.inputs);
      widest_ = std::max(widest_, stretch.columns.size());
      for (int64_t i = 0; i < across_; ++i) {
        const int64_t first = left + (i * axis.dilation);
        const Interval held = axis.inside(first, input_step_, seen);
        const int64_t start = first + (held.begin * input_step_) - stretch.columns.begin;
        stretch.held.emplace_back(held.size() > 0 ? held : Interval{}, held.size() > 0 ? start : 0);
      }
    }
  }
}

template <class Function>
void IntegerDepthwise::for_each_lane(const Function& function) const {
  const Interval channels = layer_.geometry.channels;
  const int64_t lanes = layer_.simd.lanes;
  for (int64_t first = 0; first < channels.size(); first += block_channels_) {
    for (int64_t i = 0; i < block_channels_; ++i) {
      const int64_t channel = first + channel_of_lane(i / lanes, i % lanes, function_.is_grouped);
      if (channel < channels.size()) function(first + i, channels.begin + channel);
    }
  }
}

// The filters are followed by each lane's sum of its weights.
void IntegerDepthwise::pack(const Machine& machine) {
  const ConvGeometry& geometry = layer_.geometry;
  const int64_t blocks = ceil_divide(geometry.channels.size(), block_channels_);
  const int64_t size = blocks * (block_bytes_ + (block_channels_ * kLaneBytes));
  const int64_t steps = ceil_divide(geometry.inputs, products_.depth);
  const auto write = [&](std::byte* packed) {
    std::memset(packed, 0, size);
    auto* const sums = reinterpret_cast<int32_t*>(packed + (blocks * block_bytes_));
    for_each_index(
        whole_box({geometry.rows.taps, geometry.columns.taps, geometry.inputs}),
        [&](const Index& i) {
          const auto [y, x, input] = std::tuple{i[0], i[1], i[2]};
          const int64_t taps = (y / function_.rows * across_) + (x / function_.taps);
          const int64_t vector = (((taps * steps) + (input / products_.depth)) * function_.taps) +
                                 (x % function_.taps);
          const int64_t slot = (y % function_.rows) + (input % products_.depth);
          for_each_lane([&](int64_t place, int64_t channel) {
            const int32_t weight = layer_.weight(channel, input, (y * geometry.columns.taps) + x);
            std::byte* const lane =
                packed + (place / block_channels_ * block_bytes_) +
                (((vector * block_channels_) + (place % block_channels_)) * kLaneBytes);
            if (products_.depth == 2) {
              reinterpret_cast<int16_t*>(lane)[slot] = static_cast<int16_t>(weight);
            } else {
              reinterpret_cast<int8_t*>(lane)[slot] = static_cast<int8_t>(weight);
            }
            sums[place] += weight;
          });
        });
  };
  const std::string method = text("depthwise{} {} {}-{}", products_.depth, function_.taps,
                                  geometry.channels.begin, geometry.channels.end);
  packed_ = machine.weights.get(*geometry.weights, layer_.packing_key(method), size, write);

  const auto* const sums =
      reinterpret_cast<const int32_t*>(packed_->buffer.get() + (blocks * block_bytes_));
  corrections_.resize(blocks * block_channels_);
  multipliers_.resize(corrections_.size());
  biases_.resize(corrections_.size());
  for_each_lane([&](int64_t place, int64_t channel) {
    corrections_[place] = -layer_.input().zero_point(channel / geometry.outputs) * sums[place];
    multipliers_[place] = epilogue_.multipliers()[channel - geometry.channels.begin];
    biases_[place] = epilogue_.biases()[channel - geometry.channels.begin];
  });
}

std::string IntegerDepthwise::name() const {
  return layer_.kernel_name(function_.is_grouped ? "grouped" : "depthwise", products_);
}

// For a row at the very end of the input, past which its last block would read.
int64_t IntegerDepthwise::copy_bytes() const {
  const int64_t channels = layer_.geometry.channels.size();
  if (channels % block_channels_ == 0) return 0;
  return ceil_divide((widest_ * (channels % kStretchChannels)) + block_channels_, kCacheLine) *
         kCacheLine;
}

int64_t IntegerDepthwise::thread_bytes() const {
  const int64_t sums = gives_bytes_ ? 0 : block_channels_ * kLaneBytes;
  return (kStretchPixels * (sums + 8)) + (layer_.geometry.rows.taps * copy_bytes());
}

// `row` counts the output's rows through all images.
void IntegerDepthwise::find_taps(const uint8_t* input, int64_t row, const Stretch& stretch,
                                 Interval channels, Workspace& work) const {
  const ConvGeometry& geometry = layer_.geometry;
  const ConvAxis& rows = geometry.rows;
  const int64_t pitch = geometry.columns.pitch;
  const int64_t last_pixel = ((geometry.images - 1) * geometry.image_pitch) +
                             ((rows.inputs - 1) * rows.pitch) +
                             ((geometry.columns.inputs - 1) * pitch);
  const int64_t beyond =
      (ceil_divide(channels.end, block_channels_) * block_channels_) - geometry.channels.size();
  const int64_t image = row / rows.outputs;
  const int64_t top = ((row - (image * rows.outputs)) * rows.stride) - rows.pad;
  DepthwiseRow::Taps* taps = work.taps.data();
  for (int64_t tap = 0; tap < rows.taps; taps += across_) {
    for (int64_t i = 0; i < function_.rows; ++i, ++tap) {
      const int64_t y = top + (tap * rows.dilation);
      ByteRow from{padding_.data() + channels.begin, 0};
      if (tap < rows.taps && y >= 0 && y < rows.inputs && stretch.columns.size() > 0) {
        const int64_t first =
            (image * geometry.image_pitch) + (y * rows.pitch) + (stretch.columns.begin * pitch);
        from = {input + first + channels.begin, pitch};
        if (first + ((stretch.columns.size() - 1) * pitch) + beyond > last_pixel) {
          std::byte* const copy = work.copies + (tap * copy_bytes());
          layer_.simd.copy(from, stretch.columns.size(), channels.size(), {copy, channels.size()});
          from = {bytes(copy), channels.size()};
        }
      }
      for (int64_t j = 0; j < across_; ++j) {
        const auto [held, start] = stretch.held[j];
        taps[j].rows[i] = {from.data + (start * from.pitch), from.pitch * input_step_};
        taps[j].begin = held.begin;
        taps[j].end = held.end;
      }
    }
  }
}

void IntegerDepthwise::compute(const KernelArguments& arguments, int64_t first_pixel, int64_t count,
                               Interval channels, const Workspace& work) const {
  DepthwiseRow row{
      .taps = work.taps,
      .padding = padding_.data() + channels.begin,
      .pixels = count,
      .channels = channels.size(),
      .group = layer_.geometry.inputs,
      .filters = packed_->buffer.get() + (channels.begin / block_channels_ * block_bytes_),
      .start = &corrections_[channels.begin],
      .sums = work.sums};
  fill_steps(work.pixels, count, first_pixel, column_step_);
  if (gives_bytes_) {
    Requantization how = epilogue_.requantization(arguments, channels.begin);
    how.multipliers = &multipliers_[channels.begin];
    how.biases = &biases_[channels.begin];
    how.output += first_pixel * how.pitch;
    how.pitch *= column_step_;
    row.requantization = &how;
    function_.run(row);
  }
  for (; !gives_bytes_ && row.first_channel < channels.size();
       row.first_channel += block_channels_) {
    row.channels = std::min(block_channels_, channels.size() - row.first_channel);
    function_.run(row);
    epilogue_.finish(arguments, {work.sums, block_channels_},
                     {work.pixels, count, channels.begin + row.first_channel, row.channels});
    row.filters += block_bytes_;
    row.start += block_channels_;
  }
  epilogue_.apply_table(arguments, {work.pixels, count, channels.begin, channels.size()});
}

void IntegerDepthwise::run(const KernelArguments& arguments) const {
  const ConvGeometry& geometry = layer_.geometry;
  const int64_t sets = ceil_divide(geometry.channels.size(), kStretchChannels);
  const int64_t in_a_row = sets * std::ssize(stretches_);
  const Team team = arguments.team.for_work(geometry.work());
  team.share_out(geometry.images * geometry.rows.outputs * in_a_row, [&](Team::Cursor& cursor) {
    std::byte* const memory = arguments.scratch_of(cursor.thread(), thread_bytes());
    Workspace work{reinterpret_cast<int32_t*>(memory + (kStretchPixels * 8)),
                   reinterpret_cast<int64_t*>(memory),
                   memory + thread_bytes() - (geometry.rows.taps * copy_bytes()),
                   std::vector<DepthwiseRow::Taps>(down_ * across_)};
    while (const std::optional<int64_t> item = cursor.next()) {
      const auto [row, part] = std::div(*item, in_a_row);
      const auto [number, set] = std::div(part, sets);
      const Stretch& stretch = stretches_[number];
      const Interval channels =
          Interval{set * kStretchChannels, (set + 1) * kStretchChannels}.clipped(
              geometry.channels.size());
      find_taps(bytes(arguments.inputs[0]), row, stretch, channels, work);
      compute(arguments, (row * geometry.columns.outputs) + stretch.first_output, stretch.count,
              channels, work);
    }
  });
}

}  // namespace convserve::cpu
