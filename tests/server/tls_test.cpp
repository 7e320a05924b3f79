#include "server/grpc/credentials.h"

#include <gtest/gtest.h>
#include <openssl/crypto.h>

#include <cstdlib>

namespace convserve {
namespace {

[[noreturn]] void use_tls_and_exit() {
  client_credentials({});
  OPENSSL_atexit([] { std::_Exit(1); });
  std::exit(0);
}

TEST(TlsDeathTest, OpenSslIsNotFreedUnderGrpcsThreadsAtExit) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(use_tls_and_exit(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace convserve
