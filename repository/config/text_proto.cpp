#include "repository/config/text_proto.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/message.h>
#include <google/protobuf/text_format.h>

#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "repository/config/text_file.h"

namespace convserve {
namespace {

class FirstProblem : public google::protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, int /*column*/, absl::string_view message) override {
    if (!problem) problem = text("line {}: {}", line + 1, as_utf8(message));
  }

  std::optional<std::string> problem;
};

}  // namespace

void read_text_proto(const std::filesystem::path& file, google::protobuf::Message& message) {
  FirstProblem collector;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&collector);
  parser.SetRecursionLimit(32);
  if (!parser.ParseFromString(read_text_file(file), &message)) {
    reject("{}", collector.problem.value_or("it cannot be parsed"));
  }
}

}  // namespace convserve
