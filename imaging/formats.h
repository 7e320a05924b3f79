#pragma once

#include <memory>

#include "imaging/decoder.h"
#include "imaging/image_file.h"
#include "io/spill_folder.h"

namespace convserve {

// The encoding for a result of this file, by its first four bytes. No other holds a TIFF's
// coordinates and its no-data value, or a scan's place in the scanner.
std::string encoding_to_suit(ByteBuffer& file);

// Tells the format from the file's bytes, and refuses one that is not supported.
std::unique_ptr<Decoder> open_decoder(const ImageFile& file, const DecodeOptions& options,
                                      const SpillFolder& spill_folder);

}  // namespace convserve
