#include "server/certificate.h"

#include <arpa/inet.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

constexpr long kDaySeconds = 86'400;
constexpr long kValidDays = 5 * 365;
constexpr size_t kMaxHostBytes = 253;

struct Free {
  void operator()(BIGNUM* number) const { BN_free(number); }
  void operator()(BIO* buffer) const { BIO_free(buffer); }
  void operator()(EVP_PKEY* key) const { EVP_PKEY_free(key); }
  void operator()(X509* certificate) const { X509_free(certificate); }
  void operator()(X509_EXTENSION* extension) const { X509_EXTENSION_free(extension); }
};

template <typename Object>
using Owned = std::unique_ptr<Object, Free>;

absl::StatusOr<std::string> AlternativeName(const std::string& host) {
  in6_addr address = {};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1 ||
      inet_pton(AF_INET6, host.c_str(), &address) == 1) {
    return "IP:" + host;
  }
  const auto fits = [](char letter) {
    return absl::ascii_isalnum(letter) || letter == '.' || letter == '-';
  };
  if (!host.empty() && host.size() <= kMaxHostBytes && std::ranges::all_of(host, fits)) {
    return "DNS:" + host;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("\"", host, "\" is no host; give a DNS name or an IP address, without a port"));
}

bool Extend(X509& certificate, int kind, const std::string& value) {
  X509V3_CTX context = {};
  X509V3_set_ctx(&context, &certificate, &certificate, nullptr, nullptr, 0);
  const Owned<X509_EXTENSION> extension(
      X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()));
  return extension != nullptr && X509_add_ext(&certificate, extension.get(), -1) == 1;
}

bool SelfSign(X509& certificate, EVP_PKEY& key, const std::string& alternative_names) {
  const Owned<BIGNUM> serial(BN_new());
  X509_NAME* const name = X509_get_subject_name(&certificate);
  return X509_set_version(&certificate, X509_VERSION_3) == 1 &&
         BN_rand(serial.get(), 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
         BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(&certificate)) != nullptr &&
         // From yesterday, for machines whose clocks are behind.
         X509_gmtime_adj(X509_getm_notBefore(&certificate), -kDaySeconds) != nullptr &&
         X509_gmtime_adj(X509_getm_notAfter(&certificate), kValidDays * kDaySeconds) != nullptr &&
         X509_NAME_add_entry_by_NID(name, NID_commonName, MBSTRING_ASC,
                                    reinterpret_cast<const unsigned char*>("Tilesmith server"), -1,
                                    -1, 0) == 1 &&
         X509_set_issuer_name(&certificate, name) == 1 &&
         X509_set_pubkey(&certificate, &key) == 1 &&
         Extend(certificate, NID_basic_constraints, "critical,CA:FALSE") &&
         Extend(certificate, NID_ext_key_usage, "serverAuth") &&
         Extend(certificate, NID_subject_key_identifier, "hash") &&
         Extend(certificate, NID_subject_alt_name, alternative_names) &&
         X509_sign(&certificate, &key, EVP_sha256()) > 0;
}

std::string TextOf(const Owned<BIO>& buffer) {
  char* text = nullptr;
  const size_t size = BIO_get_mem_data(buffer.get(), &text);
  return {text, size};
}

Owned<BIO> BufferOf(const std::string& text) {
  return Owned<BIO>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

}  // namespace

absl::StatusOr<KeyPair> MakeKeyPair(std::vector<std::string> hosts) {
  hosts.insert(hosts.end(), {"localhost", "127.0.0.1", "::1"});
  for (std::string& host : hosts) {
    ASSIGN_OR_RETURN(host, AlternativeName(host));
  }
  const Owned<EVP_PKEY> key(EVP_EC_gen("P-256"));
  const Owned<X509> certificate(X509_new());
  const Owned<BIO> certificate_text(BIO_new(BIO_s_mem()));
  const Owned<BIO> key_text(BIO_new(BIO_s_mem()));
  if (key == nullptr || !SelfSign(*certificate, *key, absl::StrJoin(hosts, ",")) ||
      PEM_write_bio_X509(certificate_text.get(), certificate.get()) != 1 ||
      PEM_write_bio_PrivateKey(key_text.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) !=
          1) {
    return absl::InternalError("OpenSSL cannot make a certificate");
  }
  return KeyPair{TextOf(certificate_text), TextOf(key_text)};
}

absl::Status CheckKeyPair(const KeyPair& pair) {
  // Without this, OpenSSL would ask the terminal for an encrypted key's password.
  const auto no_password = [](char*, int, int, void*) { return -1; };
  const Owned<X509> certificate(
      PEM_read_bio_X509(BufferOf(pair.certificate).get(), nullptr, no_password, nullptr));
  const Owned<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(BufferOf(pair.key).get(), nullptr, no_password, nullptr));
  if (certificate == nullptr || key == nullptr ||
      X509_check_private_key(certificate.get(), key.get()) != 1) {
    return absl::FailedPreconditionError(
        "the certificate and the key are no pair; give both as PEM, with no password");
  }
  if (X509_cmp_current_time(X509_get0_notAfter(certificate.get())) <= 0) {
    return absl::FailedPreconditionError("the certificate has expired; replace it");
  }
  return absl::OkStatus();
}

}  // namespace tilesmith
