#include "server/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "model_loader/files.h"

namespace convserve {
namespace {

TlsFiles contents_of(const TlsFiles& files) {
  const auto read = [](const std::string& file) {
    constexpr int64_t kLargestPemFile = int64_t{4} << 20;
    return file.empty() ? "" : read_file(file, kLargestPemFile);
  };
  return {read(files.certificate), read(files.key), read(files.root)};
}

std::shared_ptr<SSL_CTX> context_for(const TlsFiles& files) {
  // gRPC's threads outlive main(), and would free their part of OpenSSL while it frees itself. gRPC
  // asks for this too, but only OpenSSL's first user decides.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  ERR_clear_error();
  std::shared_ptr<SSL_CTX> owner(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* const context = owner.get();
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  // Without these, OpenSSL would offer sessions that it then refuses to resume.
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  if (!files.root.empty()) {
    if (SSL_CTX_load_verify_file(context, files.root.c_str()) != 1) {
      reject("{} holds no certificate in PEM form", in_quotes(files.root));
    }
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  }
  if (files.certificate.empty() != files.key.empty())
    reject("a certificate and its key go together");
  if (files.certificate.empty()) return owner;
  if (SSL_CTX_use_certificate_chain_file(context, files.certificate.c_str()) != 1) {
    reject("{} holds no usable certificate in PEM form", in_quotes(files.certificate));
  }
  if (SSL_CTX_use_PrivateKey_file(context, files.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    reject("{} is not the key of {}, unencrypted and in PEM form", in_quotes(files.key),
           in_quotes(files.certificate));
  }
  return owner;
}

}  // namespace

TlsIdentity TlsIdentity::read(const TlsFiles& files) {
  TlsIdentity identity{contents_of(files), context_for(files)};
  if (contents_of(files) != identity.contents) reject("the TLS files changed as they were read");
  return identity;
}

TlsIdentity Certificates::identity() const {
  const std::scoped_lock lock(mutex_);
  return identity_;
}

void Certificates::reread() {
  try {
    if (contents_of(files_) != identity().contents) {
      TlsIdentity renewed = TlsIdentity::read(files_);
      const std::scoped_lock lock(mutex_);
      identity_ = std::move(renewed);
      log_info("took up the new TLS files");
    }
    last_failure_.clear();
  } catch (const Error& error) {
    if (std::exchange(last_failure_, error.what()) != error.what())
      log_warning(text("keeping the last good TLS files, since {}", error.what()));
  }
}

}  // namespace convserve
