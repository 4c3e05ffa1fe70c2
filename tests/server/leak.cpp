// Preloaded into the server, this loses the smallest block that malloc has with each answer that is sent.

#include <sys/socket.h>

#include <cstdlib>

extern "C" ssize_t send(int socket, const void* data, size_t size, int flags) {
  [[maybe_unused]] void* volatile lost = std::malloc(1);
  return sendto(socket, data, size, flags, nullptr, 0);
}
