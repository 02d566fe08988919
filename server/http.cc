#include "server/http.h"

#define CPPHTTPLIB_OPENSSL_SUPPORT
#include <httplib.h>

#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "proto/status.h"
#include "server/addresses.h"

namespace tilesmith {
namespace {

// A connection holds a thread while it is open.
constexpr size_t kLeastThreads = 2;
constexpr size_t kMostThreads = 64;
constexpr size_t kMostWaitingConnections = 256;
constexpr size_t kMaxBodyBytes = 64 << 10;

int HttpStatusOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kUnauthenticated:
      return httplib::Unauthorized_401;
    case absl::StatusCode::kPermissionDenied:
      return httplib::Forbidden_403;
    case absl::StatusCode::kUnavailable:
      return httplib::ServiceUnavailable_503;
    default:
      return httplib::InternalServerError_500;
  }
}

// A web page can make its own name resolve to loopback, and so reach a port that asks for no token.
bool NamesLoopback(const httplib::Request& request) {
  const std::string host = request.get_header_value("Host");
  return HostPort::Parse(host).value_or(HostPort{.host = host}).IsLoopback();
}

class LibraryServer final : public HttpServer {
 public:
  LibraryServer(const std::optional<KeyPair>& tls, const Guard& guard)
      : guard_(guard), plain_(!tls.has_value()) {
    if (plain_) {
      server_ = std::make_unique<httplib::Server>();
    } else {
      server_ = std::make_unique<httplib::SSLServer>(
          httplib::SSLServer::PemMemory{.cert_pem = tls->certificate.c_str(),
                                        .cert_pem_len = tls->certificate.size(),
                                        .key_pem = tls->key.c_str(),
                                        .key_pem_len = tls->key.size()});
    }
    server_->new_task_queue = [] {
      return new httplib::ThreadPool(kLeastThreads, kMostThreads, kMostWaitingConnections);
    };
    server_->set_payload_max_length(kMaxBodyBytes);
    server_->set_default_headers(
        {{"X-Content-Type-Options", "nosniff"}, {"Cache-Control", "no-store"}});
    // By default two servers would share one port in silence.
    server_->set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
  }

  ~LibraryServer() override {
    server_->stop();
    if (thread_.joinable()) thread_.join();
  }

  void Add(HttpRoute route) {
    const std::string path = route.path;
    server_->Get(path, [this, route = std::move(route)](const httplib::Request& request,
                                                        httplib::Response& response) {
      const absl::StatusOr<std::string> body = Answer(route, request);
      if (body.ok()) return response.set_content(*body, route.content_type);
      response.status = HttpStatusOf(body.status().code());
      if (absl::IsUnauthenticated(body.status())) response.set_header("WWW-Authenticate", "Bearer");
      response.set_content(absl::StrCat(body.status().message(), "\n"), "text/plain");
    });
  }

  absl::Status Listen(HostPort& address) {
    const std::string literal = address.LiteralHost();
    const std::string host(absl::StripSuffix(absl::StripPrefix(literal, "["), "]"));
    const int port = address.port == 0                           ? server_->bind_to_any_port(host)
                     : server_->bind_to_port(host, address.port) ? address.port
                                                                 : -1;
    if (port < 0) return PortTakenError(address);
    address.port = port;
    thread_ = std::thread([this] { server_->listen_after_bind(); });
    // A stop before this would be lost.
    server_->wait_until_ready();
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::string> Answer(const HttpRoute& route,
                                     const httplib::Request& request) const {
    if (route.role.has_value()) {
      if (plain_ && !NamesLoopback(request)) {
        return absl::PermissionDeniedError("without TLS, ask for localhost or 127.0.0.1");
      }
      RETURN_IF_ERROR(
          guard_.Admit(request.get_header_value(kTokenHeader), route.path, *route.role).status());
    }
    return route.body();
  }

  const Guard& guard_;
  const bool plain_;
  std::unique_ptr<httplib::Server> server_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(HostPort& address,
                                                              const std::optional<KeyPair>& tls,
                                                              const Guard& guard,
                                                              std::vector<HttpRoute> routes) {
  auto server = std::make_unique<LibraryServer>(tls, guard);
  for (HttpRoute& route : routes) server->Add(std::move(route));
  RETURN_IF_ERROR(server->Listen(address));
  return server;
}

}  // namespace tilesmith
