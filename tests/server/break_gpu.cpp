// Preloaded into the server, this breaks the first stand-in GPU when a request for /break-gpu arrives.

#include <dlfcn.h>
#include <sys/socket.h>

#include <string_view>

#include "tests/standins/controls.h"

extern "C" ssize_t recv(int socket, void* data, size_t size, int flags) {
  const ssize_t received = recvfrom(socket, data, size, flags, nullptr, nullptr);
  if (received > 0 && std::string_view(static_cast<char*>(data), received).starts_with("GET /break-gpu ")) {
    void* controls = dlsym(dlopen("libcudart.so.13", RTLD_NOW | RTLD_NOLOAD), "tandem_standin_controls");
    reinterpret_cast<decltype(&tandem_standin_controls)>(controls)()->break_gpu(0);
  }
  return received;
}
