#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <exception>
#include <functional>

namespace tandem::test {

// Whether `work` returns true in a forked process. It must assert nothing. A child that hangs is ended, and fails.
inline bool holds_in_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    for (const int signal : {SIGABRT, SIGALRM, SIGSEGV}) std::signal(signal, SIG_DFL);
    alarm(120);
    try {
      _exit(work() ? 0 : 1);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "In the child: %s\n", error.what());
      _exit(2);
    }
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace tandem::test
