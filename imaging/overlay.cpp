#include "imaging/overlay.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "base/error.h"
#include "imaging/channels.h"
#include "imaging/libvips.h"
#include "imaging/palette.h"
#include "imaging/provenance.h"

namespace convserve {
namespace {

using Colour = std::array<uint8_t, 3>;

constexpr int64_t kRowsAtOnce = 16;
constexpr size_t kMostLegendLines = 24;

// A rectangle of one colour, perhaps with writing on it.
struct Patch {
  Box place;
  Colour colour;
  // [rows, columns] of uint8, as large as the place, or empty.
  Tensor ink;
};

void blend(uint8_t* pixel, const Colour& colour, int opacity) {
  for (size_t i = 0; i < colour.size(); ++i) {
    pixel[i] =
        static_cast<uint8_t>(((pixel[i] * (255 - opacity)) + (colour[i] * opacity) + 127) / 255);
  }
}

// `rows` is [rows, width, 3], and starts at `first_row`.
void paint(const Patch& patch, Tensor& rows, int64_t first_row) {
  const int64_t width = rows.shape()[1];
  const Box shown = overlap(patch.place, {{first_row, first_row + rows.shape()[0]}, {0, width}});
  const auto [red, green, blue] = patch.colour;
  const bool is_light = (3 * red) + (6 * green) + blue > 1280;
  const Colour writing = is_light ? Colour{0, 0, 0} : Colour{255, 255, 255};
  const std::span<const uint8_t> ink = patch.ink.elements<uint8_t>();
  for_each_index(shown, [&](const Index& at) {
    uint8_t* pixel =
        reinterpret_cast<uint8_t*>(rows.data()) + (3 * (((at[0] - first_row) * width) + at[1]));
    std::ranges::copy(patch.colour, pixel);
    if (ink.empty()) return;
    const int64_t row = at[0] - patch.place[0].begin;
    blend(pixel, writing, ink[(row * patch.place[1].size()) + at[1] - patch.place[1].begin]);
  });
}

// Turns boxes and captions into patches, in sizes that suit the picture's.
class Pen {
 public:
  explicit Pen(ImageSize picture)
      : picture_(picture),
        line_(std::clamp<int64_t>((picture.width + picture.height) / 600, 2, 12)),
        letters_(std::clamp<int64_t>((picture.width + picture.height) / 90, 11, 72)) {}

  // Its corner is at (0, 0).
  Patch caption(const std::string& words, const Colour& colour) const {
    const Tensor ink = render_text(words, letters_, line_);
    return {whole_box(ink.shape()), colour, ink};
  }

  void draw(const Overlay::Box& box, std::vector<Patch>& lines,
            std::vector<Patch>& captions) const {
    const auto [left, top, right, bottom] = box.corners;
    const Interval rows{std::llround(top), std::llround(bottom)};
    const Interval columns{std::llround(left), std::llround(right)};
    const Colour colour = colour_of_class(box.index + 1);
    for (const Interval edge :
         {Interval{rows.begin, rows.begin + line_}, {rows.end - line_, rows.end}}) {
      lines.push_back({{edge, columns}, colour});
    }
    for (const Interval edge :
         {Interval{columns.begin, columns.begin + line_}, {columns.end - line_, columns.end}}) {
      lines.push_back({{rows, edge}, colour});
    }
    // Above the box, unless that would be off the picture.
    Patch& patch = captions.emplace_back(caption(box.caption, colour));
    const Shape size = extents(patch.place);
    const int64_t row = rows.begin >= size[0] ? rows.begin - size[0] : rows.begin;
    const int64_t column = std::max<int64_t>(std::min(columns.begin, picture_.width - size[1]), 0);
    patch.place = {{row, row + size[0]}, {column, column + size[1]}};
  }

 private:
  ImageSize picture_;
  int64_t line_;
  int64_t letters_;
};

// Reads a mask's file from the top down.
class MaskRows {
 public:
  MaskRows(const Overlay& overlay, const PixelLimit& limit)
      : reader_(overlay.mask, {.limit = limit, .model_channels = 1, .is_raw = true}, {}),
        mapping_(overlay.mask_mapping) {}

  ImageSize size() const { return reader_.size(); }

  // Pixels without a class are 0, like the background.
  const Index& row(int64_t number) {
    for (; next_ <= number; ++next_) {
      const Tensor pixels = reader_.read(1).pixels;
      classes_ = pixels.integers();
      std::ranges::replace(classes_, static_cast<int64_t>(highest_level(pixels.dtype())), 0);
    }
    return classes_;
  }

  void tint(Tensor& rows, int64_t first_row) {
    constexpr int kOpacity = 128;
    const auto cell = [](int64_t pixel, double scale, double offset) {
      return static_cast<int64_t>(std::floor((static_cast<double>(pixel) + 0.5 - offset) / scale));
    };
    const int64_t width = rows.shape()[1];
    for (int64_t y = 0; y < rows.shape()[0]; ++y) {
      const int64_t down = cell(first_row + y, mapping_.scale_y, mapping_.offset_y);
      if (down < 0 || down >= size().height) continue;
      const Index& classes = row(down);
      uint8_t* pixel = reinterpret_cast<uint8_t*>(rows.data()) + (3 * y * width);
      for (int64_t x = 0; x < width; ++x, pixel += 3) {
        const int64_t across = cell(x, mapping_.scale_x, mapping_.offset_x);
        if (across < 0 || across >= std::ssize(classes) || classes[across] == 0) continue;
        if (std::exchange(last_class_, classes[across]) != classes[across]) {
          colour_ = colour_of_class(last_class_);
        }
        blend(pixel, colour_, kOpacity);
      }
    }
  }

 private:
  ImageReader reader_;
  ImageMapping mapping_;
  int64_t next_ = 0;
  Index classes_;
  int64_t last_class_ = 0;
  Colour colour_{};
};

// The classes that cover the most, down the left edge.
std::vector<Patch> legend_for(const Overlay& overlay, const PixelLimit& limit, const Pen& pen) {
  std::vector<int64_t> areas(UINT16_MAX + 1);
  MaskRows mask(overlay, limit);
  for (int64_t y = 0; y < mask.size().height; ++y) {
    for (const int64_t index : mask.row(y)) ++areas[index];
  }
  Index classes;
  for (int64_t index = 1; index < std::ssize(areas); ++index) {
    if (areas[index] > 0) classes.push_back(index);
  }
  std::ranges::stable_sort(classes, std::greater{}, [&](int64_t index) { return areas[index]; });
  std::vector<Patch> lines;
  for (int64_t top = 0; const int64_t index : classes | std::views::take(kMostLegendLines)) {
    const bool has_label = index < std::ssize(overlay.mask_labels);
    Patch& line = lines.emplace_back(pen.caption(
        has_label ? overlay.mask_labels[index] : std::to_string(index), colour_of_class(index)));
    line.place[0] = {top, top + line.place[0].size()};
    top = line.place[0].end;
  }
  return lines;
}

// Of a file whose channels are not colours, the first three stand in for them.
Tensor as_rgb(const Raster& rows) {
  Index picked;
  if (rows.colour == ColourModel::Multichannel)
    picked = rows.channels() >= 3 ? Index{0, 1, 2} : Index{0, 0, 0};
  const Raster colours = select_channels(rows, 3, picked);
  if (colours.pixels.dtype() == DType::UInt8 && colours.white == UINT8_MAX) return colours.pixels;
  std::vector<double> levels = colours.pixels.reals();
  for (double& level : levels)
    level = std::round(std::clamp(level / colours.white, 0.0, 1.0) * UINT8_MAX);
  return Tensor::from_reals({DType::UInt8, colours.pixels.shape()}, levels);
}

}  // namespace

void draw_overlay(std::shared_ptr<ByteBuffer> picture, const DecodeOptions& options,
                  const Overlay& overlay, ImageFormat format, const FileWriter& write) {
  ImageReader reader(std::move(picture), options, {});
  if (reader.planes() > 1)
    reject("an overlay is drawn on one picture; pick one of these {} with `page` in image.pbtxt",
           reader.planes());
  const ImageSize size = reader.size();
  const Pen pen(size);
  std::vector<Patch> patches;
  std::vector<Patch> captions;
  std::optional<MaskRows> mask;
  if (overlay.mask) {
    captions = legend_for(overlay, options.limit, pen);
    mask.emplace(overlay, options.limit);
  }
  for (const Overlay::Box& box : std::views::reverse(overlay.boxes))
    pen.draw(box, patches, captions);
  patches.append_range(captions);

  int64_t next_row = 0;
  const auto next_rows = [&] {
    Tensor rows = as_rgb(reader.read(std::min(kRowsAtOnce, size.height - next_row)));
    if (mask) mask->tint(rows, next_row);
    for (const Patch& patch : patches) paint(patch, rows, next_row);
    next_row += rows.shape()[0];
    return rows;
  };
  format.pixels = {DType::UInt8, {size.height, size.width, 3}};
  encode_result(std::move(format), {.metadata = reader.metadata().without_location()}, {},
                next_rows, write);
}

}  // namespace convserve
