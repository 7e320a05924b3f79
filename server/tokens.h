#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace convserve {

// Each may do all that those before it may.
enum class Role : uint8_t { Anyone, User, Admin };

bool is_token(std::string_view text);
// One on each line. Blank lines, and those that start with #, are not tokens.
std::vector<std::string> read_tokens(const std::string& file);

// The bearer tokens that a server accepts. With no file, it lets everyone do everything.
class Tokens {
 public:
  // Either may be empty. Throws if one cannot be read, or holds no token.
  Tokens(std::string user_file, std::string admin_file);

  bool are_required() const { return !files_[0].name.empty() || !files_[1].name.empty(); }
  // Throws Unauthenticated or PermissionDenied. `authorization` is that header's value, or empty.
  // Any thread may call it.
  void require(Role role, std::string_view authorization) const;
  // A file that cannot be read lets no one in, since it may have been removed for that purpose.
  void reread();

 private:
  using Digest = std::array<unsigned char, 32>;

  struct File {
    std::string name;
    Role role;
    std::vector<Digest> digests;
    std::string last_failure;
  };

  static Digest digest_of(std::string_view token);
  void read(File& file);

  mutable std::mutex mutex_;
  std::array<File, 2> files_;
};

}  // namespace convserve
