#include "server/http/site_check.h"

#include <gtest/gtest.h>

namespace convserve {
namespace {

bool allows(const SiteCheck& check, HttpHeaders headers) {
  try {
    check.require_allowed({.headers = std::move(headers)});
    return true;
  } catch (const Error&) {
    return false;
  }
}

HttpHeaders from_page_at(const std::string& host) {
  return {{"host", host}, {"origin", "http://" + host}};
}

TEST(SiteCheck, OnEveryAddressProgramsMayUseAnyNameButPagesMayNot) {
  const SiteCheck check({}, {.is_loopback = false});
  EXPECT_TRUE(allows(check, {{"host", "models.default.svc:8000"}}));
  EXPECT_TRUE(allows(check, from_page_at("10.0.0.7:8000")));
  EXPECT_TRUE(allows(check, from_page_at("workstation:8000")));
  EXPECT_FALSE(allows(check, from_page_at("rebound.example:8000")));
  EXPECT_FALSE(allows(check, from_page_at("rebound.example.:8000")));
}

TEST(SiteCheck, WithTokensOrTlsTheConsoleWorksUnderAnyName) {
  const SiteCheck check({}, {.is_loopback = false, .is_authenticated = true});
  EXPECT_TRUE(allows(check, from_page_at("models.example")));
  EXPECT_FALSE(allows(check, {{"host", "models.example"}, {"origin", "http://other.example"}}));
}

TEST(SiteCheck, RefusesASiteThatCouldNeverMatch) {
  for (const char* site : {"", "*.example.org", "https://example.org/page"})
    EXPECT_THROW(SiteCheck({site}, {}), Error) << site;
}

}  // namespace
}  // namespace convserve
