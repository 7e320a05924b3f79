#pragma once

#include "server/http/handler.h"

// gzip and deflate, by way of zlib.

namespace convserve {

// Whether its Content-Encoding is one of those. Refuses any other.
bool is_compressed(const HttpRequest& request);

// Gives `handler` the body decompressed, up to that many bytes.
std::shared_ptr<Handler> decompressing(std::shared_ptr<Handler> handler, int64_t limit);

// Compresses its parts, if the client prefers that.
void compress_as_accepted(std::string_view accept_encoding, HttpReply& reply);

}  // namespace convserve
