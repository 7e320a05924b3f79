#pragma once

#include "server/http/handler.h"

namespace convserve {

// One of the files in console/, which are part of the program. An empty name means the page.
HttpReply console_file(std::string_view name);

}  // namespace convserve
