#include "imaging/channels.h"

#include <algorithm>

#include "base/error.h"
#include "imaging/samples.h"

namespace convserve {
namespace {

// Calls `convert(from, to)` with each pixel's first sample in the old and in the new image.
template <class Convert>
Tensor map_pixels(const Tensor& pixels, int64_t channels, const Convert& convert) {
  const Shape& shape = pixels.shape();
  Tensor result({pixels.dtype(), {shape[0], shape[1], channels}});
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    const T* from = pixels.elements<T>().data();
    T* to = result.elements<T>().data();
    for (int64_t i = 0; i < shape[0] * shape[1]; ++i)
      convert(from + (i * shape[2]), to + (i * channels));
  });
  return result;
}

// These two are Pillow's conversions, which models are trained with. Neither uses a colour profile.
Tensor cmyk_to_rgb(const Raster& raster) {
  const auto white = static_cast<float>(raster.white);
  return map_pixels(raster.pixels, 3, [white]<class T>(const T* cmyk, T* rgb) {
    for (int i = 0; i < 3; ++i)
      rgb[i] = to_sample<T>((white - cmyk[i]) * (white - cmyk[3]) / white);
  });
}

Tensor rgb_to_grey(const Tensor& pixels) {
  return map_pixels(pixels, 1, []<class T>(const T* rgb, T* grey) {
    *grey = to_sample<T>((0.299F * rgb[0]) + (0.587F * rgb[1]) + (0.114F * rgb[2]));
  });
}

Tensor pick_channels(const Tensor& pixels, const std::vector<int64_t>& picked) {
  if (picked.empty()) return pixels;
  require_channels(picked, pixels.shape()[2]);
  return map_pixels(pixels, std::ssize(picked), [&]<class T>(const T* from, T* to) {
    for (size_t i = 0; i < picked.size(); ++i) to[i] = from[picked[i]];
  });
}

}  // namespace

void require_channels(const std::vector<int64_t>& picked, int64_t count) {
  if (!picked.empty() && std::ranges::max(picked) >= count) {
    reject("bands {} cannot be picked from {} bands", format_shape(picked), count);
  }
}

void require_per_channel(const std::vector<float>& mean, const std::vector<float>& deviation,
                         int64_t channels) {
  for (const std::vector<float>* values : {&mean, &deviation}) {
    if (values->size() > 1 && channels != kDynamic && std::ssize(*values) != channels) {
      reject("mean and std need 1 or {} values, but got {}", channels, values->size());
    }
  }
}

Raster select_channels(Raster raster, int64_t channels, const std::vector<int64_t>& picked) {
  const bool wants_colour = channels == 1 || channels == 3;
  if (wants_colour && raster.colour == ColourModel::Cmyk) {
    raster = {cmyk_to_rgb(raster), ColourModel::Rgb, raster.white};
  }
  // With three picked channels too, so that a BGR model takes a grey photograph.
  const bool picks_colours = picked.empty() || std::ranges::max(picked) >= raster.channels();
  if (channels == 3 && raster.colour == ColourModel::Grey && picks_colours) {
    raster = {pick_channels(raster.pixels, {0, 0, 0}), ColourModel::Rgb, raster.white};
  }

  if (!picked.empty()) {
    raster.pixels = pick_channels(raster.pixels, picked);
  } else if (channels == 1 && raster.colour == ColourModel::Rgb) {
    raster.pixels = rgb_to_grey(raster.pixels);
  }
  if (channels != kDynamic && raster.channels() != channels) {
    reject(
        "the model takes {} channels, but the image has {} bands; choose them with `bands` in "
        "image.pbtxt",
        channels, raster.channels());
  }
  return raster;
}

}  // namespace convserve
