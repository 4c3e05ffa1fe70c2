// Reads and writes NumPy's .npy files.
#pragma once

#include <tandem/tensor.h>

#include <string>

#include "formats/files/file_transaction.h"
#include "formats/files/mapped_file.h"

namespace tandem {

bool is_npy(const MappedFile& file);

// A row-major copy in the host's byte order, whatever the file's orders are.
Tensor read_npy(const MappedFile& file);

// NumPy has no bfloat16, so that is written as float32, which holds it exactly.
void write_npy(FileTransaction& files, const std::string& path, const Tensor& tensor);

}  // namespace tandem
