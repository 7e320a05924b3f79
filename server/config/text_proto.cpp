#include "server/config/text_proto.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/message.h>
#include <google/protobuf/text_format.h>

#include <optional>

#include "graph/error.h"
#include "graph/text.h"
#include "server/config/text_file.h"

namespace convserve {
namespace {

// The parser can only skip unknown names everywhere, with a warning that names the enclosing type.
class FirstProblem : public google::protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, int /*column*/, absl::string_view message) override {
    if (!problem) problem = text("line {}: {}", line + 1, as_utf8(message));
  }

  void RecordWarning(int line, int column, absl::string_view message) override {
    if (!message.contains("\"inference.Unchecked\"")) RecordError(line, column, message);
  }

  std::optional<std::string> problem;
};

}  // namespace

void read_text_proto(const std::filesystem::path& file, google::protobuf::Message& message) {
  FirstProblem collector;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&collector);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(32);
  if (!parser.ParseFromString(read_text_file(file), &message) || collector.problem) {
    reject("{}", collector.problem.value_or("it cannot be parsed"));
  }
}

}  // namespace convserve
