#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>

struct ssl_ctx_st;

namespace convserve {

// The names of PEM files, or their contents. Any may be empty.
struct TlsFiles {
  std::string certificate;
  std::string key;
  // What the other side's certificate must be signed by.
  std::string root;

  bool operator==(const TlsFiles&) const = default;
};

// Files that were read together and found to go together.
struct TlsIdentity {
  TlsFiles contents;
  // For a server. With a root, it requires clients' certificates.
  std::shared_ptr<ssl_ctx_st> context;

  static TlsIdentity read(const TlsFiles& files);
};

// A server's identity, which follows its files. While they are of no use, as when a certificate has
// been renewed but its key has not, it stays as it was.
class Certificates {
 public:
  explicit Certificates(TlsFiles files)
      : files_(std::move(files)), identity_(TlsIdentity::read(files_)) {}

  // Any thread may call it.
  TlsIdentity identity() const;
  void reread();

 private:
  const TlsFiles files_;
  mutable std::mutex mutex_;
  TlsIdentity identity_;
  std::string last_failure_;
};

}  // namespace convserve
