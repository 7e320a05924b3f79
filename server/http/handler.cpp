#include "server/http/handler.h"

#include <array>

#include "engine/listings.h"

namespace convserve {

std::string_view HttpRequest::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : std::string_view();
}

// KServe's SDK shows an error only if the type has no charset.
HttpReply HttpReply::of_json(std::string json, int status) {
  HttpReply reply{.status = status, .headers = {{"Content-Type", "application/json"}}};
  reply.parts.push_back(std::move(json));
  return reply;
}

HttpReply HttpReply::of_error(const Error& error) {
  // In the order of Code.
  constexpr std::array kStatuses = {400, 404, 501, 413, 503, 400, 408, 500, 503, 400, 401, 403};
  const auto* special = dynamic_cast<const HttpError*>(&error);
  HttpReply reply =
      of_json(as_line({{"error", error.what()}}),
              special != nullptr ? special->status : kStatuses[std::to_underlying(error.code())]);
  if (error.code() == Code::Unauthenticated) reply.headers["WWW-Authenticate"] = "Bearer";
  return reply;
}

int64_t HttpReply::size() const {
  int64_t total = file ? file->size() : 0;
  for (const std::string& part : parts) total += std::ssize(part);
  return total;
}

}  // namespace convserve
