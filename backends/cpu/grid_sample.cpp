#include "backends/cpu/kernels.h"
#include "backends/cpu/loop_nest.h"

namespace convserve::cpu {
namespace {

// Each pixel's channels lie together, in the input and in the output.
class GridSampleKernel : public Kernel {
 public:
  GridSampleKernel(const SampleRule& rule, const KernelRequest& request)
      : rule_(rule),
        channels_(request.output.region[1].size()),
        coordinate_step_(request.input(1).strides.back()),
        pixels_(loop_over_pixels(request)) {
    const View& input = request.input(0);
    for (size_t axis = input.rank(); axis-- > 2;) {
      axes_.push_back({input.whole[axis], input.strides[axis]});
    }
  }

  std::string name() const override { return "simd:GridSample"; }

  void run(const KernelArguments& arguments) const override {
    const auto visit = [&](const LoopNest::Offsets& first, int64_t count, int64_t runs) {
      for (int64_t run = 0; run < runs; ++run) {
        const auto offset = [&](size_t i) { return first[i] + (run * pixels_.run_strides()[i]); };
        sample_run(floats(arguments.output) + offset(0), floats(arguments.inputs[0]) + offset(1),
                   floats(arguments.inputs[1]) + offset(2), count);
      }
    };
    pixels_.for_each_run(arguments.team, visit, /*cost=*/channels_ + 16);
  }

 private:
  struct Axis {
    int64_t length;
    int64_t step;
  };

  struct Tap {
    int64_t offset;
    float weight;
  };

  static LoopNest loop_over_pixels(const KernelRequest& request) {
    View pixels = request.output;
    pixels.region[1] = {0, 1};
    Strides images(pixels.rank());
    images[0] = request.input(0).strides[0];
    Strides coordinates = request.input(1).strides;
    coordinates.pop_back();
    coordinates.insert(coordinates.begin() + 1, 0);
    return {pixels, {images, coordinates}};
  }

  // Leaves out the padding's zeros. `taps` has room for all, twice.
  std::span<const Tap> find_taps(const float* coordinates, Tap* taps) const {
    std::span<Tap> found(taps, 1);
    found[0] = {0, 1};
    for (size_t i = 0; i < axes_.size(); ++i) {
      const SampleRule::Taps along =
          rule_.taps(coordinates[std::ptrdiff_t(i) * coordinate_step_], axes_[i].length);
      Tap* const first = found.data() + found.size();
      Tap* next = first;
      for (int j = 0; j < rule_.tap_count(); ++j) {
        if (along.positions[j] < 0) continue;
        for (const Tap& tap : found) {
          *next++ = {tap.offset + (along.positions[j] * axes_[i].step),
                     tap.weight * along.weights[j]};
        }
      }
      found = {first, next};
    }
    return found;
  }

  CONVSERVE_VECTORIZED void sample_run(float* output, const float* image, const float* coordinates,
                                       int64_t count) const {
    constexpr size_t kMostTaps = 64;
    std::array<Tap, 2 * kMostTaps> room;
    const LoopNest::Offsets& steps = pixels_.inner_strides();
    for (; count > 0; --count, output += steps[0], image += steps[1], coordinates += steps[2]) {
      const std::span<const Tap> taps = find_taps(coordinates, room.data());
      if (channels_ < 8) {
        for (int64_t channel = 0; channel < channels_; ++channel) {
          float sum = 0;
          for (const Tap& tap : taps) sum += tap.weight * image[tap.offset + channel];
          output[channel] = sum;
        }
        continue;
      }
      std::fill_n(output, channels_, 0);
      for (const auto [offset, weight] : taps) {
        const float* const pixel = image + offset;
        const float factor = weight;
#pragma omp simd
        for (int64_t channel = 0; channel < channels_; ++channel) {
          output[channel] += factor * pixel[channel];
        }
      }
    }
  }

  SampleRule rule_;
  int64_t channels_;
  int64_t coordinate_step_;
  LoopNest pixels_;
  // In the order of the coordinates.
  std::vector<Axis> axes_;
};

}  // namespace

KernelPointer compile(const GridSample& op, const KernelRequest& request, Context& /*context*/) {
  return std::make_unique<GridSampleKernel>(op.rule, request);
}

}  // namespace convserve::cpu
