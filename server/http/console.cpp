#include "server/http/console.h"

#include "base/text.h"

namespace convserve {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): only an array takes its size from what is embedded.
// clang-format off
constexpr unsigned char kPage[] = {
#embed "console/index.html"
};
constexpr unsigned char kStyle[] = {
#embed "console/console.css"
};
constexpr unsigned char kScript[] = {
#embed "console/console.js"
};
constexpr unsigned char kResultsScript[] = {
#embed "console/results.js"
};
// clang-format on
// NOLINTEND(modernize-avoid-c-arrays)

HttpReply file_of(std::span<const unsigned char> bytes, std::string_view type) {
  return {
      .headers =
          {{"Content-Type", text("text/{}; charset=utf-8", type)},
           {"Content-Security-Policy",
            "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
            "img-src blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"}},
      .parts = {std::string(bytes.begin(), bytes.end())}};
}

}  // namespace

HttpReply console_file(std::string_view name) {
  if (name.empty()) return file_of(kPage, "html");
  if (name == "console.css") return file_of(kStyle, "css");
  if (name == "console.js") return file_of(kScript, "javascript");
  if (name == "results.js") return file_of(kResultsScript, "javascript");
  fail(Code::NotFound, "the console has no file {}", in_quotes(name));
}

}  // namespace convserve
