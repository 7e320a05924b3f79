#include "server/tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "repository/config/text_file.h"

namespace convserve {
namespace {

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view kScheme = "bearer ";
  const bool is_bearer = lower_case(authorization.substr(0, kScheme.size())) == kScheme;
  return is_bearer ? trimmed(authorization.substr(kScheme.size())) : "";
}

}  // namespace

bool is_token(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; });
}

std::vector<std::string> read_tokens(const std::string& file) {
  std::vector<std::string> tokens;
  for (int number = 0; const auto line : std::views::split(read_text_file(file), '\n')) {
    ++number;
    const std::string_view token = trimmed(std::string_view(line));
    if (token.empty() || token.starts_with('#')) continue;
    if (!is_token(token)) {
      reject("line {} of {} is not a token, which is printable ASCII without spaces", number,
             in_quotes(file));
    }
    tokens.emplace_back(token);
  }
  if (tokens.empty()) reject("{} holds no token", in_quotes(file));
  return tokens;
}

Tokens::Tokens(std::string user_file, std::string admin_file)
    : files_{File{std::move(user_file), Role::User}, File{std::move(admin_file), Role::Admin}} {
  for (File& file : files_) read(file);
}

// Digests have one length, so comparing them says nothing of a token's.
Tokens::Digest Tokens::digest_of(std::string_view token) {
  Digest digest{};
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

void Tokens::read(File& file) {
  if (file.name.empty()) return;
  auto digests =
      read_tokens(file.name) | std::views::transform(digest_of) | std::ranges::to<std::vector>();
  const std::scoped_lock lock(mutex_);
  file.digests = std::move(digests);
}

void Tokens::reread() {
  for (File& file : files_) {
    try {
      read(file);
      file.last_failure.clear();
    } catch (const Error& error) {
      const std::scoped_lock lock(mutex_);
      file.digests.clear();
      if (std::exchange(file.last_failure, error.what()) != error.what())
        log_error(text("{}; its tokens are refused until that is put right", error.what()));
    }
  }
}

void Tokens::require(Role role, std::string_view authorization) const {
  if (role == Role::Anyone || !are_required()) return;
  const std::string_view token = bearer_token(authorization);
  if (token.empty()) {
    fail(Code::Unauthenticated,
         "this server needs a token, in the header 'Authorization: Bearer TOKEN'");
  }
  const Digest given = digest_of(token);
  Role granted = Role::Anyone;
  const std::scoped_lock lock(mutex_);
  for (const File& file : files_) {
    bool is_listed = false;
    for (const Digest& digest : file.digests)
      is_listed |= CRYPTO_memcmp(digest.data(), given.data(), given.size()) == 0;
    if (is_listed) granted = file.role;
  }
  if (granted == Role::Anyone) fail(Code::Unauthenticated, "the token is not one of this server's");
  if (granted < role) fail(Code::PermissionDenied, "this needs a token from --admin-token-file");
}

}  // namespace convserve
