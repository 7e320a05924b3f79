#include "server/grpc/tls.h"

#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <openssl/ssl.h>

#include "base/error.h"
#include "base/text.h"
#include "model_loader/files.h"

namespace convserve {
namespace {

constexpr unsigned kSecondsBetweenReads = 5;
constexpr int64_t kLargestPemFile = int64_t{4} << 20;

std::string read_pem(const std::string& file) {
  return file.empty() ? "" : read_file(file, kLargestPemFile);
}

// gRPC would start with files that are of no use, and then fail every handshake.
void check(const TlsFiles& files) {
  // gRPC's threads outlive main(), and would free their part of OpenSSL while it frees itself. gRPC
  // asks for this too, but only OpenSSL's first user decides.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_method()),
                                                                  SSL_CTX_free);
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  for (const std::string& file : {files.certificate, files.key, files.root}) read_pem(file);
  if (!files.root.empty() && SSL_CTX_load_verify_file(context.get(), files.root.c_str()) != 1) {
    reject("{} holds no certificate in PEM form", in_quotes(files.root));
  }
  if (files.certificate.empty() != files.key.empty())
    reject("a certificate and its key go together");
  if (files.certificate.empty()) return;
  if (SSL_CTX_use_certificate_chain_file(context.get(), files.certificate.c_str()) != 1) {
    reject("{} holds no usable certificate in PEM form", in_quotes(files.certificate));
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), files.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    reject("{} is not the key of {}, unencrypted and in PEM form", in_quotes(files.key),
           in_quotes(files.certificate));
  }
}

}  // namespace

std::shared_ptr<grpc::ServerCredentials> server_credentials(const TlsFiles& files, bool is_mutual) {
  namespace tls = grpc::experimental;
  if (files.certificate.empty()) return grpc::InsecureServerCredentials();
  check(files);
  const auto watcher = std::make_shared<tls::FileWatcherCertificateProvider>(
      files.key, files.certificate, is_mutual ? files.root : "", kSecondsBetweenReads);
  auto options = tls::TlsServerCredentialsOptions::Create(watcher).value();
  if (is_mutual) {
    options.set_root_certificate_provider(watcher);
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return tls::TlsServerCredentials(options);
}

std::shared_ptr<grpc::ChannelCredentials> client_credentials(const TlsFiles& files) {
  check(files);
  return grpc::SslCredentials({.pem_root_certs = read_pem(files.root),
                               .pem_private_key = read_pem(files.key),
                               .pem_cert_chain = read_pem(files.certificate)});
}

}  // namespace convserve
