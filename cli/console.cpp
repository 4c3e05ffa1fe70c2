#include "cli/console.h"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/text.h"
#include "report/format.h"

namespace tandem {

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
  throw Error({.code = ErrorCode::io,
               .cause = "cannot write the result: " + std::generic_category().message(errno),
               .mend = "send the standard output somewhere that can take it"});
}

void note(std::string_view line) { std::fputs(concat("note: ", printable(line), '\n').c_str(), stderr); }

void note_all(const std::vector<std::string>& lines) {
  for (const std::string& line : lines) note(line);
}

void warn_all(const std::vector<std::string>& lines) {
  for (const std::string& line : lines) std::fputs(concat("warning: ", printable(line), '\n').c_str(), stderr);
}

void complain(std::string_view message) {
  std::string text = "tandem: ";
  for (std::size_t end = message.find('\n'); end != std::string_view::npos; end = message.find('\n')) {
    text += printable(message.substr(0, end)) + '\n';
    message.remove_prefix(end + 1);
  }
  std::fputs(concat(text, printable(message), '\n').c_str(), stderr);
}

std::string describe(const std::vector<DeviceId>& devices) {
  std::vector<std::string> names;
  for (const DeviceId device : devices) names.push_back(describe(device));
  return join(names);
}

}  // namespace tandem
