#include "backends/cpu/integer/layer.h"

#include <algorithm>

#include "backends/cpu/vectorized.h"
#include "base/error.h"

namespace convserve::cpu {

IntegerLayer::IntegerLayer(const ConvGeometry& given, std::shared_ptr<const Encodings> encodings,
                           const IntegerMicrokernels& microkernels)
    : geometry(given), simd(microkernels), encodings_(std::move(encodings)) {
  const auto [lowest_zero, highest_zero] = std::ranges::minmax(weights().zero_points);
  least_weight_ = weights().low - highest_zero;
  greatest_weight_ = weights().high - lowest_zero;

  const int64_t widest = simd.most_vectors * simd.lanes;
  const int64_t together = std::clamp<int64_t>(simd.lanes / geometry.outputs, 1, geometry.groups);
  depth = together * geometry.inputs;
  for (int64_t group = 0; group < geometry.groups; group += together) {
    const int64_t end = std::min(group + together, geometry.groups) * geometry.outputs;
    for (int64_t first = group * geometry.outputs; first < end; first += widest) {
      const int64_t outputs = std::min(widest, end - first);
      const int64_t vectors = ceil_divide(outputs, simd.lanes);
      blocks.push_back(
          {first, outputs, vectors, vectors * simd.lanes, group * geometry.inputs, lanes});
      lanes += blocks.back().width;
    }
  }
}

const IntegerProducts& IntegerLayer::products() const {
  return has_byte_weights() && largest_weight() <= simd.bytes.largest_weight ? simd.bytes
                                                                             : simd.words;
}

std::string IntegerLayer::kernel_name(std::string_view method, const IntegerProducts& used) const {
  return text("int{}-{}:{}{}", 8 * kLaneBytes / used.depth, method, simd.name,
              simd.has_vnni ? "_VNNI" : "");
}

double IntegerLayer::sum_scale(int64_t channel) const {
  return double{input().scale(channel / geometry.outputs)} *
         weights().scale(weight_position(channel));
}

int32_t IntegerLayer::weight(int64_t channel, int64_t input, int64_t tap) const {
  const int64_t at =
      geometry.filter_offset(channel / geometry.outputs, channel % geometry.outputs, input) + tap;
  const uint8_t bits = bytes(geometry.weights->data())[at];
  const int32_t number = geometry.weights->dtype() == DType::Int8 ? (bits ^ 128) - 128 : bits;
  return number - weights().zero_point(weight_position(channel));
}

std::vector<uint8_t> IntegerLayer::padding() const {
  std::vector<uint8_t> pixel;
  const int64_t end = ceil_divide(geometry.channels.end, geometry.outputs) * geometry.inputs;
  pixel.reserve(end - geometry.first_input);
  for (int64_t channel = geometry.first_input; channel < end; ++channel) {
    pixel.push_back(static_cast<uint8_t>(input().zero_point(channel)));
  }
  return pixel;
}

std::span<const FilterBlock> IntegerLayer::blocks_in_region() const {
  const auto first = std::ranges::find(blocks, geometry.channels.begin, &FilterBlock::first_output);
  const auto last = std::find_if(first, blocks.end(), [&](const FilterBlock& block) {
    return block.first_output + block.outputs == geometry.channels.end;
  });
  if (last == blocks.end()) return {};
  return {first, last + 1};
}

template <class Weight>
void IntegerLayer::pack_block(const FilterBlock& block, std::span<const Term> terms, int64_t slots,
                              Weight* to, int32_t* sums) const {
  // Flipping the sign bit makes an int8 a uint8 that is 128 greater.
  const int32_t flip = geometry.weights->dtype() == DType::Int8 ? 128 : 0;
  struct Lane {
    const uint8_t* filter;
    int64_t first_input;
    int32_t zero_point;
  };
  std::vector<Lane> each;
  each.reserve(block.outputs);
  for (int64_t c = block.first_output; c < block.first_output + block.outputs; ++c) {
    const int64_t group = c / geometry.outputs;
    each.push_back(
        {bytes(geometry.weights->data()) + geometry.filter_offset(group, c % geometry.outputs, 0),
         (group * geometry.inputs) - block.first_input,
         weights().zero_point(weight_position(c)) + flip});
  }
  std::fill_n(to, std::ssize(terms) * block.width, Weight{0});
  std::fill_n(sums, block.width, 0);
  const int64_t inputs = geometry.inputs;
  const int64_t input_pitch = geometry.weights_input_pitch;
  for (int64_t i = 0; i < std::ssize(terms); ++i) {
    const Term term = terms[i];
    if (!term.tap) continue;
    Weight* place = to + (i / slots * slots * block.width) + (i % slots);
    int32_t* sum = sums;
    for (const Lane& lane : each) {
      if (const int64_t input = term.input - lane.first_input; input >= 0 && input < inputs) {
        const int32_t weight =
            (lane.filter[(input * input_pitch) + *term.tap] ^ flip) - lane.zero_point;
        *place = static_cast<Weight>(weight);
        *sum += weight;
      }
      place += slots;
      ++sum;
    }
  }
}

template void IntegerLayer::pack_block(const FilterBlock&, std::span<const Term>, int64_t, int8_t*,
                                       int32_t*) const;
template void IntegerLayer::pack_block(const FilterBlock&, std::span<const Term>, int64_t, int16_t*,
                                       int32_t*) const;

std::vector<int32_t> IntegerLayer::corrections(const int32_t* sums, int32_t centre) const {
  std::vector<int32_t> all(lanes);
  for (const FilterBlock& block : blocks_in_region()) {
    for (int64_t i = 0; i < block.outputs; ++i) {
      const int32_t zero_point = input().zero_point((block.first_output + i) / geometry.outputs);
      all[block.offset + i] = (centre - zero_point) * sums[block.offset + i];
    }
  }
  return all;
}

std::string IntegerLayer::packing_key(std::string_view method) const {
  const auto axis = [&](const ConvAxis& along) {
    return Shape{along.taps, geometry.is_transposed ? along.stride : 0, along.dilation};
  };
  std::string key =
      text("{} {} {} {} {}", method, simd.name,
           format_shape({geometry.groups, geometry.inputs, geometry.outputs,
                         geometry.weights_input_pitch, geometry.weights_output_pitch}),
           format_shape(axis(geometry.rows)), format_shape(axis(geometry.columns)));
  const std::vector<int32_t>& zero_points = weights().zero_points;
  key.append(reinterpret_cast<const char*>(zero_points.data()),
             zero_points.size() * sizeof(int32_t));
  return key;
}

}  // namespace convserve::cpu
