#pragma once

#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>

#include "server/tls.h"

namespace convserve {

// gRPC's own watcher of files would take up a certificate whose key has not yet been replaced.
class RenewedCredentials {
 public:
  // Null means plain text.
  explicit RenewedCredentials(const Certificates* certificates);

  std::shared_ptr<grpc::ServerCredentials> get() const;
  // Hands gRPC the server's identity, if that has changed.
  void renew();

 private:
  const Certificates* certificates_;
  std::shared_ptr<grpc::experimental::InMemoryCertificateProvider> provider_;
  TlsFiles in_use_;
};

// Without a root, it trusts those of the system.
std::shared_ptr<grpc::ChannelCredentials> client_credentials(const TlsFiles& files);

}  // namespace convserve
