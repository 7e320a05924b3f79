#include "imaging/coverage.h"

#include <algorithm>
#include <cmath>

#include "imaging/samples.h"

namespace convserve {
namespace {

// Of a result's pixel, in the crop's own positions.
double centre_of(int64_t position, double scale, double offset, Interval crop) {
  return ((static_cast<double>(position) + 0.5) * scale) + offset - static_cast<double>(crop.begin);
}

// The two pixels round a position, and the weight of the second.
struct Neighbours {
  Neighbours(double centre, int64_t length) {
    const double place = std::clamp(centre - 0.5, 0.0, static_cast<double>(length - 1));
    first = static_cast<int64_t>(place);
    weight = static_cast<float>(place - static_cast<double>(first));
    second = weight > 0 ? first + 1 : first;
  }

  int64_t first;
  int64_t second;
  float weight;
};

void append(Spool& spool, int64_t first_row, const Tensor& rows) {
  const int64_t start = first_row * (rows.type().bytes() / rows.shape()[0]);
  spool.write(start, std::as_bytes(std::span(rows.bytes())));
  spool.publish(start + rows.type().bytes());
}

}  // namespace

Coverage::Coverage(Box crop, bool keeps_holes, std::optional<DType> opacity,
                   const SpillFolder& spill_folder)
    : crop_(std::move(crop)), opacity_dtype_(opacity.value_or(DType::UInt8)) {
  if (keeps_holes)
    holes_ = std::make_unique<Spool>(crop_[0].size() * row_bytes_of_holes(), spill_folder);
  if (opacity)
    opacity_ = std::make_unique<Spool>(TensorType{*opacity, extents(crop_)}.bytes(), spill_folder);
}

void Coverage::add(const Raster& rows) {
  const int64_t height = rows.pixels.shape()[0];
  const int64_t width = rows.pixels.shape()[1];
  if (height == 0) return;
  if (holes_) {
    Tensor packed({DType::UInt8, {height, row_bytes_of_holes()}});
    const std::span<uint8_t> bits = packed.elements<uint8_t>();
    std::ranges::fill(bits, 0);
    for (int64_t y = 0; rows.valid && y < height; ++y) {
      const std::span<const uint8_t> valid =
          rows.valid->elements<uint8_t>().subspan(y * width, width);
      uint8_t* row = &bits[y * row_bytes_of_holes()];
      for (auto hole = std::ranges::find(valid, 0); hole != valid.end();) {
        const int64_t x = hole - valid.begin();
        row[x / 8] |= 1U << (x % 8);
        ++hole;
        if (hole != valid.end() && *hole != 0) hole = std::find(hole, valid.end(), 0);
      }
    }
    append(*holes_, rows_added_, packed);
  }
  if (opacity_ && rows.opacity) append(*opacity_, rows_added_, *rows.opacity);
  rows_added_ += height;
}

void Coverage::set_hurry(std::function<void(int64_t)> hurry) {
  const std::scoped_lock lock(mutex_);
  hurry_ = std::move(hurry);
}

void Coverage::abort(const Error& error) {
  if (holes_) holes_->abort(error);
  if (opacity_) opacity_->abort(error);
}

void Coverage::read_row(Spool& rows, int64_t number, Tensor& row) {
  std::unique_lock lock(mutex_);
  const std::function<void(int64_t)> hurry = hurry_;
  lock.unlock();
  if (hurry) hurry(number);
  rows.read(number * row.type().bytes(), {row.data(), row.bytes().size()});
}

std::vector<bool> Coverage::columns_with_data(Interval rows) {
  std::vector<bool> has_data(crop_[1].size(), true);
  if (!holes_) return has_data;
  Tensor row({DType::UInt8, {row_bytes_of_holes()}});
  std::vector<uint8_t> empty(row.size(), UINT8_MAX);
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    read_row(*holes_, y, row);
    std::ranges::transform(empty, row.elements<uint8_t>(), empty.begin(), std::bit_and{});
  }
  for (size_t x = 0; x < has_data.size(); ++x) has_data[x] = (empty[x / 8] & (1U << (x % 8))) == 0;
  return has_data;
}

bool Coverage::mark_holes(Tensor& pixels, int64_t first_row, const ImageMapping& mapping,
                          double value) {
  if (!holes_) return false;
  const Shape& shape = pixels.shape();
  Tensor row({DType::UInt8, {row_bytes_of_holes()}});
  const std::span<const uint8_t> bits = row.elements<uint8_t>();
  std::vector<int64_t> columns(shape[1]);
  for (int64_t x = 0; x < shape[1]; ++x) {
    columns[x] =
        static_cast<int64_t>(std::floor(centre_of(x, mapping.scale_x, mapping.offset_x, crop_[1])));
  }
  bool has_marked = false;
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    for (int64_t y = 0; y < shape[0]; ++y) {
      const auto source = static_cast<int64_t>(
          std::floor(centre_of(first_row + y, mapping.scale_y, mapping.offset_y, crop_[0])));
      if (source < 0 || source >= crop_[0].size()) continue;
      read_row(*holes_, source, row);
      if (std::ranges::none_of(bits, std::identity{})) continue;
      for (int64_t x = 0; x < shape[1]; ++x) {
        const int64_t at = columns[x];
        if (at < 0 || at >= crop_[1].size() || (bits[at / 8] & (1U << (at % 8))) == 0) continue;
        std::fill_n(&pixels.elements<T>()[((y * shape[1]) + x) * shape[2]], shape[2],
                    static_cast<T>(value));
        has_marked = true;
      }
    }
  });
  return has_marked;
}

std::vector<float> Coverage::opacity_row(int64_t number) {
  Tensor row({opacity_dtype_, {crop_[1].size()}});
  read_row(*opacity_, number, row);
  std::vector<float> opacities(row.size());
  const auto opaque = static_cast<float>(highest_level(opacity_dtype_));
  visit_sample_type(opacity_dtype_, [&]<class T>(std::type_identity<T>) {
    std::ranges::transform(row.elements<T>(), opacities.begin(),
                           [&](T level) { return level / opaque; });
  });
  return opacities;
}

void Coverage::fill_alpha(Tensor& pixels, int64_t first_row, const ImageMapping& mapping) {
  const Shape& shape = pixels.shape();
  std::vector<Neighbours> columns;
  columns.reserve(shape[1]);
  for (int64_t x = 0; x < shape[1]; ++x)
    columns.emplace_back(centre_of(x, mapping.scale_x, mapping.offset_x, crop_[1]),
                         crop_[1].size());
  const auto opaque = static_cast<float>(highest_level(pixels.dtype()));
  const auto mix = [](float from, float to, float weight) { return from + ((to - from) * weight); };
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    T* pixel = pixels.elements<T>().data();
    for (int64_t y = 0; y < shape[0]; ++y) {
      const Neighbours rows(centre_of(first_row + y, mapping.scale_y, mapping.offset_y, crop_[0]),
                            crop_[0].size());
      std::vector<float> row = opacity_row(rows.first);
      std::ranges::transform(
          row, opacity_row(rows.second), row.begin(),
          [&](float upper, float lower) { return mix(upper, lower, rows.weight); });
      for (const auto& [left, right, weight] : columns) {
        pixel[shape[2] - 1] = to_sample<T>(mix(row[left], row[right], weight) * opaque);
        pixel += shape[2];
      }
    }
  });
}

}  // namespace convserve
