#include "server/http/site_check.h"

#include <glib.h>

#include "base/text.h"

namespace convserve {
namespace {

// Of an origin, or of a Host header. Empty if it is malformed.
std::string name_in(std::string_view site) {
  const std::string url = site.contains("://") ? std::string(site) : text("http://{}", site);
  char* name = nullptr;
  g_uri_split_network(url.c_str(), G_URI_FLAGS_NONE, nullptr, &name, nullptr, nullptr);
  const std::unique_ptr<char, decltype(&g_free)> owner(name, g_free);
  return name != nullptr && !site.contains('@') ? lower_case(name) : "";
}

}  // namespace

SiteCheck::SiteCheck(const std::vector<std::string>& allowed, Listener listener)
    : listener_(listener) {
  for (const std::string& given : allowed) {
    std::string site = lower_case(given);
    if (site.ends_with('/')) site.pop_back();
    const std::string name = name_in(site);
    if (site != "*" && (name.empty() || name.contains('*') ||
                        site.find('/', site.find(name)) != std::string::npos)) {
      reject("--http-allow-origin takes a name, a site such as https://example.org, or *, not {}",
             in_quotes(given));
    }
    allowed_.insert(site);
    names_.insert(name);
  }
}

bool SiteCheck::is_listed(std::string_view origin) const {
  const size_t start = origin.find("://");
  return allowed_.contains("*") ||
         (start != std::string_view::npos &&
          (allowed_.contains(lower_case(origin)) || allowed_.contains(name_in(origin)) ||
           allowed_.contains(lower_case(origin.substr(start + 3)))));
}

void SiteCheck::require_allowed(const HttpRequest& request) const {
  const std::string host = lower_case(request.header("host"));
  const std::string name = name_in(host);
  const bool is_from_a_page = request.headers.contains("origin");
  const std::string origin = lower_case(request.header("origin"));
  if (allowed_.contains("*") || (is_from_a_page && is_listed(origin))) return;
  if (is_from_a_page && origin != "http://" + host && origin != "https://" + host) {
    fail(Code::PermissionDenied, "pages from {} may not call this server; see --http-allow-origin",
         in_quotes(origin));
  }
  // No other site can own an address, or a name without a dot.
  const bool is_ours = host.empty() || names_.contains(name) || name.ends_with(".localhost") ||
                       g_hostname_is_ip_address(name.c_str()) != 0;
  const bool may_have_any_name =
      !listener_.is_loopback &&
      (!is_from_a_page || listener_.is_authenticated || !name.contains('.'));
  if (!is_ours && !may_have_any_name) {
    fail(Code::PermissionDenied,
         "this server does not answer to the name {}; add it to --http-allow-origin",
         in_quotes(host));
  }
}

}  // namespace convserve
