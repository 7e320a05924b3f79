#pragma once

#include <memory>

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
  // From a JPEG 2000 file's GeoJP2 or GMLJP2 box, or its world file.
  virtual Georeferencing read_jp2_georeferencing(const ImageFile& file) const = 0;
  // As encode_image().
  virtual void write_tiff(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                          const FileWriter& write) const = 0;
};

const Module& module();

}  // namespace convserve::gdal
