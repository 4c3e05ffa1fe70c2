#include "cli/pictures.h"

#include "formats/files/file_transaction.h"

namespace tandem {

void write_pictures(const Request& request, const Compiler& compiler, const Shapes& shapes, const Findings& findings) {
  FileTransaction files;
  if (findings.timing != nullptr && !request.output.empty()) {
    files.write(request.output, {to_trace(findings.timing->profile)});
  }
  if (!request.html.empty()) files.write(request.html, {page_of(compiler, shapes, findings)});
  if (!request.dot.empty()) files.write(request.dot, {dot_of(compiler, shapes)});
  files.commit();
}

}  // namespace tandem
