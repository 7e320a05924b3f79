#pragma once

#include <memory>

#include "imaging/decoder.h"
#include "imaging/image_file.h"
#include "io/spill_folder.h"

namespace convserve {

// By its signature alone, so that a damaged TIFF is still reported as one.
bool is_tiff(ByteBuffer& file);

// Tells the format from the file's bytes, and refuses one that is not supported.
std::unique_ptr<Decoder> open_decoder(const ImageFile& file, const DecodeOptions& options,
                                      const SpillFolder& spill_folder);

}  // namespace convserve
