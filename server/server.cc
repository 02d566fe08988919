#include "server/server.h"

#include <chrono>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/server_posix.h"
#include "proto/health/health.pb.h"
#include "proto/status.h"
#include "server/addresses.h"
#include "server/core.h"
#include "server/estimator.h"
#include "server/limits.h"
#include "server/private_socket.h"
#include "server/services.h"
#include "server/stream.h"

namespace tilesmith {
namespace {

// How long an ending server waits for peers that do not read their streams.
constexpr absl::Duration kClosingPatience = absl::Seconds(1);

void EnableHealthAndReflection() {
  static std::once_flag once;
  std::call_once(once, [] {
    grpc::EnableDefaultHealthCheckService(true);
    google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
}

// gRPC offers a service on all of a server's addresses, so there is one server for the owner's
// sockets, and one for each port.
class GrpcServer final : public Server {
 public:
  explicit GrpcServer(std::unique_ptr<Store> store) : core_(std::move(store)) {}

  ~GrpcServer() override {
    sockets_.clear();
    core_.dispatch.Post([this] { core_.dispatcher.Stop(); });
    streams_.CloseAll(kClosingPatience);
    for (const auto& server : servers_) server->Shutdown(std::chrono::system_clock::now());
  }

  absl::Status Serve(const ListenAddress& owner, std::vector<ListenAddress> others) {
    RETURN_IF_ERROR(core_.dispatcher.Load());
    // Any task sets the timers of the jobs that were loaded.
    core_.dispatch.Post([] {});
    EnableHealthAndReflection();
    grpc::ServerBuilder builder;
    builder.RegisterService(services_.emplace_back(MakeWorkerService(core_, streams_)).get());
    grpc::Server* const private_server = Build(builder);
    if (private_server == nullptr) return absl::InternalError("cannot start gRPC");

    for (ListenAddress& address : others) {
      if (address.socket.empty()) {
        RETURN_IF_ERROR(ListenOnPort(address));
      } else if (address.socket != owner.socket) {
        RETURN_IF_ERROR(ListenOnSocket(address, private_server));
      }
      bound_addresses_.push_back(address.ToString());
    }
    owner_address_ = owner.ToString();
    return ListenOnSocket(owner, private_server);
  }

  const std::string& owner_address() const override { return owner_address_; }
  const std::vector<std::string>& bound_addresses() const override { return bound_addresses_; }

 private:
  // Adds what every server has, and starts it. Null if that fails.
  grpc::Server* Build(grpc::ServerBuilder& builder) {
    builder.RegisterService(services_.emplace_back(MakeTuningService(core_, streams_)).get());
    builder.RegisterService(services_.emplace_back(MakeEstimationService(estimator_)).get());
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
    return server != nullptr ? servers_.emplace_back(std::move(server)).get() : nullptr;
  }

  absl::Status ListenOnSocket(const ListenAddress& address, grpc::Server* server) {
    ASSIGN_OR_RETURN(auto socket, PrivateSocket::Listen(address.socket, [server](int descriptor) {
                       grpc::AddInsecureChannelFromFd(server, descriptor);
                     }));
    sockets_.push_back(std::move(socket));
    return absl::OkStatus();
  }

  // Replaces port 0 with the chosen one.
  absl::Status ListenOnPort(ListenAddress& address) {
    const std::string asked = address.ToString();
    // No resolver gets to say where "localhost" is.
    const std::string literal =
        address.host == "localhost" ? absl::StrCat("127.0.0.1:", address.port) : asked;
    grpc::ServerBuilder builder;
    // By default two servers would share one port in silence.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddListeningPort(literal, grpc::InsecureServerCredentials(), &address.port);
    if (Build(builder) != nullptr) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot listen on ", asked, ": it is taken or not allowed; choose another port"));
  }

  // Each uses those above it.
  Core core_;
  Estimator estimator_{core_.fleet, core_.index};
  OpenStreams streams_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::vector<std::unique_ptr<grpc::Server>> servers_;
  std::vector<std::unique_ptr<PrivateSocket>> sockets_;

  std::string owner_address_;
  std::vector<std::string> bound_addresses_;
};

}  // namespace

absl::StatusOr<std::string> OwnerAddress(const std::filesystem::path& database) {
  ASSIGN_OR_RETURN(const ListenAddress address, OwnerSocket(database));
  return address.ToString();
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  std::vector<ListenAddress> others;
  for (const std::string& text : options.listen_addresses) {
    ASSIGN_OR_RETURN(ListenAddress address, ParseListenAddress(text));
    others.push_back(std::move(address));
  }
  ASSIGN_OR_RETURN(const ListenAddress owner, OwnerSocket(options.database));
  ASSIGN_OR_RETURN(auto store, Store::Open(options.database));
  auto server = std::make_unique<GrpcServer>(std::move(store));
  RETURN_IF_ERROR(server->Serve(owner, std::move(others)));
  return server;
}

}  // namespace tilesmith
