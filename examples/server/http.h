// HTTP with bounds on size, time and connections. It knows nothing of models.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

namespace server {

using Clock = std::chrono::steady_clock;

// Ends a request with this status.
struct Refusal : std::runtime_error {
  Refusal(int status, const std::string& why) : std::runtime_error(why), status(status) {}
  int status;
};

struct Request {
  std::string method;
  std::string path;
  std::function<std::optional<std::string>(const std::string& name)> header;
  // A body takes no memory until this is called. Only a POST has one. Throws a Refusal.
  std::function<std::string(Clock::time_point deadline)> read_body;
  // Any thread may ask, once the body has been read.
  std::function<bool()> client_has_gone;
};

struct Reply {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  std::map<std::string, std::string> headers = {};
  std::shared_ptr<void> held = {};  // Lives until the body has been written, or the client has been cut off.
};

// Gives each connection a thread, so a request that waits never holds up another.
class HttpServer {
 public:
  struct Options {
    std::string host = "127.0.0.1";
    int port = 8000;  // 0 takes a free one.
    std::size_t max_body_bytes = 64 << 20;
    int max_connections = 1000;  // More wait to be accepted. At most half are kept open between requests.
    std::chrono::seconds max_pause{
        5};  // Of a client within a request, and the most that it may take to read an answer.
  };
  using Handler = std::function<Reply(const Request&)>;

  // Takes the port, or throws.
  HttpServer(const Options& options, Handler handler);
  ~HttpServer();

  std::string url() const;  // "http://127.0.0.1:8000"

  // Returns after stop(), once every connection has ended. Throws if it can no longer accept any.
  void serve();
  // Closes the port and the idle connections. serve() must have been called, or be about to be.
  void stop();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace server
