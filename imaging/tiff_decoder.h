#pragma once

#include <memory>

#include "imaging/decoder.h"
#include "imaging/image_file.h"
#include "io/spill_folder.h"

namespace convserve {

// GDAL reads a TIFF, unless it is a scanner's slide or has tiles that GDAL cannot decode. Pages
// that are a microscope's channels are put side by side.
std::unique_ptr<Decoder> open_tiff(const ImageFile& file, const DecodeOptions& options,
                                   const SpillFolder& spill_folder);

}  // namespace convserve
