// Makes a loaded model independent of its files.
#pragma once

#include <tandem/tensor.h>

#include <vector>

namespace tandem {

// Gives the constants memory that depends on no file of the user's. Those that overlapped still overlap.
// Any later plan may read a constant again, but most are read once, to be packed or uploaded. So the large ones move
// to a private file, where they take no memory, if there is a disk for it.
void detach_constants(std::vector<Tensor*> constants);

}  // namespace tandem
