#pragma once

#include <string>

namespace tandem {

// A line on stderr that is redrawn as work goes on, and wiped at the end. Silent unless stderr is a terminal.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void operator()(double fraction, const std::string& doing);

 private:
  bool on_terminal_;
  std::string shown_;
};

}  // namespace tandem
