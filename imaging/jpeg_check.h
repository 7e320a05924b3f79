#pragma once

#include <optional>
#include <string>
#include "io/byte_buffer.h"

namespace convserve {

// libjpeg's message if some of the file's pixels are lost. It only warns of that, as it does of
// stray bytes that many cameras write, and libvips can refuse both or neither.
std::optional<std::string> jpeg_data_loss(std::shared_ptr<ByteBuffer> file);

// Whether its header says that its three channels are YCbCr. False if it leaves that open.
bool jpeg_holds_ycbcr(std::shared_ptr<ByteBuffer> file);

}  // namespace convserve
