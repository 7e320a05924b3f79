#pragma once

#include <memory>

#include "imaging/decoder.h"
#include "io/spill_folder.h"

namespace convserve {

// A microscope slide in its scanner's format, read by libvips' OpenSlide loader. It is refused,
// with a way to convert it, if libvips has no such loader. OpenSlide opens files only by name, so
// one that is not on disk is first moved to the spill folder.
std::unique_ptr<Decoder> open_slide(const std::shared_ptr<ByteBuffer>& file, int64_t level,
                                    const SpillFolder& spill_folder);

}  // namespace convserve
