#pragma once

#include <filesystem>

namespace google::protobuf {
class Message;
}

namespace convserve {

// An unknown name is an error with its line. After an error, `message` holds what came before it.
void read_text_proto(const std::filesystem::path& file, google::protobuf::Message& message);

}  // namespace convserve
