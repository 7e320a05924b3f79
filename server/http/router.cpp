#include "server/http/router.h"

#include <ranges>

#include "base/text.h"
#include "server/http/content_coding.h"
#include "server/http/control_handler.h"
#include "server/http/routes.h"
#include "server/http/wire.h"

namespace convserve {
namespace {

std::vector<std::string> segments_of(std::string_view path) {
  std::vector<std::string> segments;
  for (const auto segment : std::views::split(path, '/')) {
    if (!segment.empty()) segments.push_back(percent_decoded(std::string_view(segment)));
  }
  return segments;
}

std::optional<ModelName> match(const Route& route, const std::vector<std::string>& segments) {
  ModelName found;
  auto next = segments.begin();
  for (const auto part : std::views::split(route.pattern, '/')) {
    const std::string_view word(part);
    if (word.empty()) continue;
    if (word == "[versions VERSION]") {
      if (segments.end() - next < 2 || *next != "versions") continue;
      found.version = next[1];
      next += 2;
    } else if (word == "[VERSION]") {
      if (next != segments.end()) found.version = *next++;
    } else if (next == segments.end() || (word != "NAME" && word != *next)) {
      return std::nullopt;
    } else if (const std::string& segment = *next++; word == "NAME") {
      found.name = segment;
    }
  }
  return next == segments.end() ? std::optional(found) : std::nullopt;
}

std::shared_ptr<Handler> answering(const HttpRequest& request, const HttpReply& reply) {
  return open_control(
      request, [reply](const std::string& /*body*/, const Respond& respond) { respond(reply); });
}

}  // namespace

Router::Router(Service& service, const HttpOptions& options, bool is_on_loopback)
    : service_(service),
      sites_(options.allowed_origins,
             {is_on_loopback, service.certificates || service.tokens.are_required()}),
      max_input_bytes_(options.max_input_bytes) {}

std::shared_ptr<Handler> Router::open(HttpRequest request) const {
  sites_.require_allowed(request);
  // A browser asks this, without a token, before it lets another site's page call.
  if (request.method == "OPTIONS") {
    return answering(request, {.headers = {{"Access-Control-Allow-Methods", "GET, POST, PUT"},
                                           {"Access-Control-Allow-Headers", "*, Authorization"},
                                           {"Access-Control-Max-Age", "600"}}});
  }
  const bool is_packed = is_compressed(request);
  if (is_packed) request.body_size.reset();
  const std::string method = request.method == "HEAD" ? "GET" : request.method;
  const std::vector<std::string> segments = segments_of(request.path);
  std::vector<std::string> other_methods;
  for (const Route& route : routes()) {
    const std::optional<ModelName> names = match(route, segments);
    if (!names) continue;
    if (route.method != method) {
      if (!std::ranges::contains(other_methods, route.method))
        other_methods.emplace_back(route.method);
      continue;
    }
    service_.tokens.require(route.role, request.header("authorization"));
    const std::shared_ptr<Handler> handler =
        route.open({service_, request, *names, max_input_bytes_});
    return is_packed ? decompressing(handler, max_input_bytes_) : handler;
  }
  if (other_methods.empty()) fail(Code::NotFound, "there is no route {}", in_quotes(request.path));
  HttpReply refusal = HttpReply::of_error(HttpError(
      405, {Code::InvalidArgument, text("this route takes {}", join(other_methods, " or "))}));
  refusal.headers["Allow"] = join(other_methods);
  return answering(request, refusal);
}

void Router::add_headers(const HttpRequest& request, HttpReply& reply) const {
  reply.headers["X-Content-Type-Options"] = "nosniff";
  reply.headers["Cache-Control"] = "no-store";
  const std::string_view origin = request.header("origin");
  if (origin.empty() || !sites_.is_listed(origin)) return;
  reply.headers["Access-Control-Allow-Origin"] = origin;
  reply.headers["Access-Control-Expose-Headers"] = "*";
}

}  // namespace convserve
