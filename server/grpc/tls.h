#pragma once

#include <memory>
#include <string>

namespace grpc {
class ChannelCredentials;
class ServerCredentials;
}  // namespace grpc

namespace convserve {

// PEM files. Any may be empty.
struct TlsFiles {
  std::string certificate;
  std::string key;
  // What the other side's certificate must be signed by.
  std::string root;
};

// Plain text without a certificate. Files that are replaced later are read again.
std::shared_ptr<grpc::ServerCredentials> server_credentials(const TlsFiles& files, bool is_mutual);
// Without a root, it trusts those of the system.
std::shared_ptr<grpc::ChannelCredentials> client_credentials(const TlsFiles& files);

}  // namespace convserve
