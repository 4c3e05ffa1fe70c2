#include <tandem/files.h>

#include "base/text.h"
#include "formats/files/file_kinds.h"
#include "formats/npy.h"
#include "formats/onnx/onnx.h"

namespace tandem {

Tensor load_tensor(const std::string& path) {
  return located([&] { return printable(path); },
                 [&] {
                   const MappedFile file(path);
                   if (is_npy(file)) return read_npy(file);
                   refuse_other_content(file.bytes(), "a tensor");
                   return read_onnx_tensor(path);
                 });
}

void save_tensor(const std::string& path, const Tensor& tensor) {
  FileTransaction files;
  write_npy(files, path, tensor);
  files.commit();
}

}  // namespace tandem
