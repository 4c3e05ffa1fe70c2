#include "cli/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/text.h"

namespace tandem {

ProgressBar::ProgressBar() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (!shown_.empty()) std::fputs("\r\x1b[K", stderr);
}

void ProgressBar::operator()(double fraction, const std::string& doing) {
  if (!on_terminal_) return;
  constexpr int cells = 25;
  const auto percent = static_cast<int>(100 * std::clamp(fraction, 0.0, 1.0));
  const int filled = percent * cells / 100;
  std::string line =
      concat('[', std::string(filled, '#'), std::string(cells - filled, '.'), "] ", percent, "% ", printable(doing));
  if (line == shown_) return;
  shown_ = std::move(line);
  // Wrapping is off while it is drawn, because only the last row of a wrapped line could be wiped.
  std::fputs(concat("\r\x1b[?7l", shown_, "\x1b[K\x1b[?7h").c_str(), stderr);
}

}  // namespace tandem
