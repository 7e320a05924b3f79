#pragma once

#include <memory>

#include "imaging/decoder.h"
#include "io/spill_folder.h"

namespace convserve {

// Whether it is compressed with gzip or not.
bool is_nifti(ByteBuffer& file);

// A plane is one position of the third axis, and a row runs along the first. Voxels come as
// float32, scaled as the header says, so that the type in which they are stored makes no
// difference.
std::unique_ptr<Decoder> open_nifti(std::shared_ptr<ByteBuffer> file, const DecodeOptions& options,
                                    const SpillFolder& spill_folder);

}  // namespace convserve
