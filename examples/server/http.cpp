#include "http.h"

#define CPPHTTPLIB_LISTEN_BACKLOG 4096
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 100'000
#define CPPHTTPLIB_REQUEST_URI_MAX_LENGTH 1024  // std::regex takes stack for each character of a path.
#include <httplib.h>
#include <strings.h>
#include <sys/resource.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>

namespace server {
namespace {

// Most clients read no answer until they have sent all, so this much beyond the limit is read and thrown away.
constexpr std::size_t max_discarded_bytes = 256 << 20;

// A reply of up to this size goes into the socket's buffer at once.
constexpr std::size_t piece_bytes = 64 << 10;

class ThreadPerConnection : public httplib::TaskQueue {
 public:
  ThreadPerConnection(std::atomic<int>& open, int most) : open_(open), most_(most) {}

  bool enqueue(std::function<void()> serve) override {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return open_ < most_; });
    try {
      std::thread(&ThreadPerConnection::run, this, std::move(serve)).detach();
    } catch (const std::system_error&) {
      return false;  // The system has no more threads. This connection is closed, and the others go on.
    }
    ++open_;
    return true;
  }

  void shutdown() override {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return open_ == 0; });
  }

 private:
  void run(const std::function<void()>& serve) {
    serve();
    std::unique_lock lock(mutex_);
    --open_;
    std::notify_all_at_thread_exit(ended_, std::move(lock));
  }

  std::atomic<int>& open_;
  int most_;
  std::mutex mutex_;
  std::condition_variable ended_;
};

// The body of one request, which stays in the socket until it is asked for.
class Body {
 public:
  Body(const httplib::Request& request, const httplib::ContentReader* reader, std::size_t limit)
      : request_(request), reader_(reader), limit_(limit) {}

  std::string read(Clock::time_point deadline) {
    if (reader_ == nullptr) return {};
    check_headers();
    std::string body;
    std::size_t received = 0;
    broken_ = !(*reader_)([&](const char* data, std::size_t size) {
      received += size;
      if (received <= limit_) body.append(data, size);
      return Clock::now() < deadline;
    });
    if (received > limit_) throw too_large();
    if (broken_ && Clock::now() >= deadline) throw Refusal(408, "the body had not arrived by the deadline");
    if (broken_) throw Refusal(400, "the body stopped short, or its chunks are malformed");
    return body;
  }

  // Whether it is no longer known where the next request begins.
  bool broken() const { return broken_; }

 private:
  void check_headers() const {
    if (request_.has_header("Content-Encoding")) throw Refusal(415, "the body is compressed; send it as it is");
    if (request_.is_multipart_form_data()) throw Refusal(415, "the body is a form; send its content alone");
    const bool is_chunked = strcasecmp(request_.get_header_value("Transfer-Encoding").c_str(), "chunked") == 0;
    if (!request_.has_header("Content-Length") && !is_chunked) {
      throw Refusal(411, "the body needs a Content-Length, or must be chunked");
    }
    if (request_.get_header_value_u64("Content-Length") > limit_) throw too_large();
  }

  Refusal too_large() const {
    return {413, "the body is over " + std::to_string(limit_) + " bytes; send less, or raise --max-request-size"};
  }

  const httplib::Request& request_;
  const httplib::ContentReader* reader_;
  std::size_t limit_;
  bool broken_ = false;
};

// cpp-httplib lets a handler end its connection only through a content provider that fails.
void send_and_hang_up(Reply reply, httplib::Response& response) {
  const std::size_t size = reply.body.size();
  response.set_content_provider(size, reply.content_type, [body = std::move(reply.body)](auto, auto, auto& sink) {
    sink.write(body.data(), body.size());
    return false;
  });
}

// The memory and the place are given up just before the last byte, so a client that has its answer finds them free.
void send_in_pieces(Reply reply, Clock::time_point deadline, httplib::Response& response) {
  const auto shared = std::make_shared<Reply>(std::move(reply));
  const auto write_piece = [shared, deadline](std::size_t offset, std::size_t length, httplib::DataSink& sink) {
    if (Clock::now() >= deadline || offset + length > shared->body.size()) return false;
    if (length > 1) return sink.write(&shared->body[offset], std::min(length - 1, piece_bytes));
    const char last = shared->body[offset];
    if (offset + 1 == shared->body.size()) std::ignore = std::exchange(*shared, {});
    return sink.write(&last, 1);
  };
  response.set_content_provider(shared->body.size(), shared->content_type, write_piece);
}

// The usual soft limit is 1024, and each connection is a file.
void allow_many_files() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

class HttpServer::Impl {
 public:
  Impl(Options options, Handler handler) : options_(std::move(options)), handler_(std::move(handler)) {
    allow_many_files();
    http.new_task_queue = [this] { return new ThreadPerConnection(connections_, options_.max_connections); };
    http.set_payload_max_length(options_.max_body_bytes + max_discarded_bytes);
    http.set_read_timeout(options_.max_pause);
    http.set_write_timeout(options_.max_pause);
    http.set_tcp_nodelay(true);
    // The default, SO_REUSEPORT, would let a second server take half of this one's requests without a word.
    http.set_socket_options([](int socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });

    // These two take every request before cpp-httplib would read its body into memory.
    http.set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      if (request.method == "POST") return httplib::Server::HandlerResponse::Unhandled;
      answer(request, nullptr, response);
      return httplib::Server::HandlerResponse::Handled;
    });
    http.Post(R"([\s\S]*)", [this](const httplib::Request& request, httplib::Response& response,
                                   const httplib::ContentReader& reader) { answer(request, &reader, response); });

    const std::string& host = options_.host;
    const int port = options_.port == 0 ? http.bind_to_any_port(host) : options_.port;
    if (port < 0 || (options_.port != 0 && !http.bind_to_port(host, port))) {
      throw std::runtime_error("cannot listen on " + host + ", port " + std::to_string(options_.port) +
                               "\n  to mend: give a --host of this machine, and a --port that is free");
    }
    url = "http://" + (host.find(':') == std::string::npos ? host : '[' + host + ']') + ':' + std::to_string(port);
  }

  httplib::Server http;
  std::string url;

 private:
  void answer(const httplib::Request& request, const httplib::ContentReader* reader, httplib::Response& response) {
    Body body(request, reader, options_.max_body_bytes);
    Reply reply = handler_({
        .method = request.method,
        .path = request.path,
        .header =
            [&](auto& name) {
              return request.has_header(name) ? std::optional(request.get_header_value(name)) : std::nullopt;
            },
        .read_body = [&](Clock::time_point deadline) { return body.read(deadline); },
        .client_has_gone = request.is_connection_closed,
    });
    response.status = reply.status;
    for (const auto& [name, value] : reply.headers) response.set_header(name, value);
    // Connections that are kept open must leave room for new ones, such as a health check's.
    if (reply.status < 400 && connections_ > options_.max_connections / 2) response.set_header("Connection", "close");
    if (body.broken()) return send_and_hang_up(std::move(reply), response);
    if (reply.body.size() > piece_bytes)
      return send_in_pieces(std::move(reply), Clock::now() + options_.max_pause, response);
    response.set_content(std::move(reply.body), reply.content_type);
  }

  Options options_;
  Handler handler_;
  std::atomic<int> connections_ = 0;
};

HttpServer::HttpServer(const Options& options, Handler handler)
    : impl_(std::make_unique<Impl>(options, std::move(handler))) {}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const { return impl_->url; }

void HttpServer::serve() {
  if (!impl_->http.listen_after_bind()) throw std::runtime_error("the system refuses to accept more connections");
}

void HttpServer::stop() {
  impl_->http.wait_until_ready();
  impl_->http.stop();
}

}  // namespace server
