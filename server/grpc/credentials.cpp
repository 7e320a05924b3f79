#include "server/grpc/credentials.h"

#include "base/error.h"

namespace convserve {

namespace tls = grpc::experimental;

RenewedCredentials::RenewedCredentials(const Certificates* certificates)
    : certificates_(certificates) {
  if (certificates_ == nullptr) return;
  provider_ = std::make_shared<tls::InMemoryCertificateProvider>();
  renew();
}

std::shared_ptr<grpc::ServerCredentials> RenewedCredentials::get() const {
  if (!provider_) return grpc::InsecureServerCredentials();
  auto options = tls::TlsServerCredentialsOptions::Create(provider_).value();
  if (!in_use_.root.empty()) {
    options.set_root_certificate_provider(provider_);
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return tls::TlsServerCredentials(options);
}

void RenewedCredentials::renew() {
  if (!provider_) return;
  const TlsFiles latest = certificates_->identity().contents;
  if (std::exchange(in_use_, latest) == latest) return;
  absl::Status status = provider_->UpdateIdentityKeyCertPair(
      std::vector<tls::IdentityKeyOrSignerCertPair>{{latest.key, latest.certificate}});
  if (!latest.root.empty()) status.Update(provider_->UpdateRoot(latest.root));
  if (!status.ok()) fail(Code::Internal, "gRPC refuses the TLS files: {}", status.ToString());
}

std::shared_ptr<grpc::ChannelCredentials> client_credentials(const TlsFiles& files) {
  const TlsFiles contents = TlsIdentity::read(files).contents;
  return grpc::SslCredentials({.pem_root_certs = contents.root,
                               .pem_private_key = contents.key,
                               .pem_cert_chain = contents.certificate});
}

}  // namespace convserve
