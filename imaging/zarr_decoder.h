#pragma once

#include "imaging/decoder.h"
#include "imaging/image_file.h"

namespace convserve {

// `open_file` takes a path inside the store.
std::unique_ptr<Decoder> open_zarr(const ImageFile::Opener& open_file,
                                   const DecodeOptions& options);

}  // namespace convserve
