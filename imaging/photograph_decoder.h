#pragma once

#include <memory>

#include "imaging/decoder.h"
#include "io/spill_folder.h"

namespace convserve {

// A format that libvips reads.
struct PhotographFormat {
  // For messages.
  const char* name;
  const char* loader;
  // Null if GDAL is never asked to read it.
  const char* gdal_driver = nullptr;
  // Why the decoder holds the whole image; empty if it need not.
  std::string_view reason_to_hold_all;
  // As in ImageHeader, from measuring the peak.
  int64_t copies_held = 2;
};

extern const PhotographFormat kJpeg;
extern const PhotographFormat kJpeg2000;

// Null if the file has none of them.
const PhotographFormat* find_photograph_format(const std::shared_ptr<ByteBuffer>& file);

class PhotographDecoder : public Decoder {
 public:
  virtual bool has_palette() const = 0;
  bool has_alpha() const { return header.format.alpha != Alpha::None; }
};

std::unique_ptr<PhotographDecoder> open_photograph(std::shared_ptr<ByteBuffer> file,
                                                   const PhotographFormat& format);

}  // namespace convserve
