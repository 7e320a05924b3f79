#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/tensor.h"
#include "imaging/metadata.h"

namespace convserve {

enum class ColourModel : uint8_t { Grey, Rgb, Cmyk, Multichannel };
enum class Alpha : uint8_t { None, Straight, Premultiplied };

// Whether an image can have holes, which are pixels without data.
enum class Holes : uint8_t {
  None,
  // The file declares none, but its samples may be NaN.
  WhereNan,
  // By a no-data value, a mask or alpha.
  Declared,
};

struct PixelFormat {
  // uint8, uint16 or float32. Other types of sample become float32.
  DType dtype = DType::UInt8;
  // With alpha, which is the last.
  int64_t channels = 0;
  // Of the channels other than alpha.
  ColourModel colour = ColourModel::Multichannel;
  Alpha alpha = Alpha::None;
  // The value of white: 255 for 8 bits, 4095 for 12, and 1 for floating point.
  double white = 255;

  bool operator==(const PixelFormat&) const = default;
};

// A bound on the pixels that are in memory at once. Past four channels, each further four count as
// another pixel.
struct PixelLimit {
  int64_t most = 0;
  // The caller holds only a few rows, so the bound is only on what the file makes the decoder hold.
  bool is_streamed = false;

  void require(ImageSize size, int64_t channels, std::string_view reason = {}) const;
};

// What the model and the request want of a file.
struct DecodeOptions {
  PixelLimit limit;
  // Of a pyramid, whose largest is 0.
  int64_t level = 0;
  int64_t model_channels = kDynamic;
  // The config's `bands`.
  std::vector<int64_t> picked;
  // The config's value_range is RAW.
  bool is_raw = false;
  // Looking a coordinate system up takes milliseconds, and only a TIFF result has a place for it.
  bool reads_crs = false;
  // The model takes all depths at once.
  bool takes_volume = false;
  // The config's `page`: the only plane that is read.
  std::optional<int64_t> page;
  // The config's voxel_order is XYZ.
  bool reverses_axes = false;

  // Whether the model takes the values under a colour table, and not the colours.
  bool takes_indices() const { return is_raw && model_channels != 3; }
  // Whether the model reads the last of this many channels, which is then data and not alpha.
  bool reads_last_of(int64_t channels) const;
  bool picks(int64_t channel) const;
};

// All that is known of an image before any of its pixels is decoded.
struct ImageHeader {
  // Of the chosen level, as it is stored.
  ImageSize size;
  PixelFormat format;
  // As EXIF and TIFF number it: 1 is upright.
  int orientation = 1;
  Holes holes = Holes::None;
  // True of a raster. A photograph's transparent pixels have colours, which Pillow gives a model.
  bool alpha_marks_holes = false;
  // Largest first. Empty, or of one size, unless the file is a pyramid.
  std::vector<ImageSize> levels;
  // Of level 0.
  ImageMetadata metadata;
  // What a person should know of how it is read.
  std::vector<std::string> remarks;
  // The strip or tile that is decoded in one piece, if the file has them.
  ImageSize block;
  // Why the decoder holds the whole image; empty if it does not.
  std::string_view reason_to_hold_all;
  // How much it then holds, as a multiple of the pixels' own size.
  int64_t copies_held = 1;
  // What it holds of other planes.
  int64_t extra_bytes = 0;
};

struct DecodedRows {
  // [rows, width, channels]
  Tensor pixels;
  // [rows, width, 1] of uint8, which is 0 in a hole. Without it, the file's mask shows no hole.
  std::optional<Tensor> valid;
};

// Reads one format's pixels as they are stored. ImageReader does what all formats have in common.
//
// Making a decoder reads only the header and allocates little, since the limits are checked
// afterwards. Any call may wait for bytes that have not arrived. One thread uses it at a time.
class Decoder {
 public:
  virtual ~Decoder() = default;

  // The crop is rows and columns. Each lies below the one before it, and has the same columns.
  virtual DecodedRows read(const Box& crop) = 0;
  // For a stack, which starts at plane 0. Reading then starts at the top again.
  virtual void go_to_plane(int64_t /*plane*/) {}

  ImageHeader header;
};

// In one file.
constexpr int64_t kMostPlanes = 1 << 16;
void require_few_planes(int64_t planes);

// Refuses a level that is not among these.
void require_level(const std::vector<ImageSize>& levels, int64_t level);

[[noreturn]] void reject_damaged(std::string_view cause);

}  // namespace convserve
