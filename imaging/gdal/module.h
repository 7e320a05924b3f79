#pragma once

#include <memory>

#include "graph/layout.h"
#include "imaging/encode.h"
#include "imaging/image_file.h"
#include "imaging/tiff_file.h"

namespace convserve::gdal {

struct TiffPage {
  int64_t number = 0;
  // Largest first.
  std::vector<TiffDirectory> levels;
  int orientation = 1;
};

// One array of a Zarr store. One thread uses it at a time.
class ChunkedArray {
 public:
  virtual ~ChunkedArray() = default;

  // Into a view of samples or of float64, whose region says which box.
  virtual void read(const View& to, std::byte* target) = 0;

  Shape shape;
  Shape chunk;
  // These two are as in a PixelFormat.
  DType dtype = DType::Float32;
  double white = 1;
};

// All that the program asks of GDAL. Any thread may call it.
//
// GDAL and its dependencies add tens of megabytes to a process, so this lies in a library of its
// own, which is loaded when a file first needs it.
class Module {
 public:
  virtual ~Module() = default;

  // These two fill in no metadata but the georeferencing.
  virtual std::unique_ptr<Decoder> open(const ImageFile& file, const char* driver,
                                        const DecodeOptions& options) const = 0;
  virtual std::unique_ptr<Decoder> open_tiff(const ImageFile& file, const TiffPage& page,
                                             const DecodeOptions& options) const = 0;
  // `open_file` takes a path inside the array's folder, and gives null if there is no such file.
  virtual std::unique_ptr<ChunkedArray> open_zarr(const ImageFile::Opener& open_file) const = 0;
  // From positions in the pixels of an image that has a grid and a coordinate system.
  virtual void to_longitude_and_latitude(const Georeferencing& place, std::span<double> x,
                                         std::span<double> y) const = 0;
  // From a JPEG 2000 file's GeoJP2 or GMLJP2 box, or its world file.
  virtual Georeferencing read_jp2_georeferencing(const ImageFile& file) const = 0;
  // As encode_image().
  virtual void write_tiff(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                          const FileWriter& write) const = 0;
};

const Module& module();

}  // namespace convserve::gdal
