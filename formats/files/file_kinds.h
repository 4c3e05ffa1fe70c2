// Recognises common files that were given in the place of another, so that the error can say what they are.
#pragma once

#include <string_view>

namespace tandem {

// Throws for a Git LFS pointer or a web page, which a download can leave in the place of any file.
void refuse_failed_download(std::string_view bytes);

// Throws for an empty file, or one that is plainly of another kind than `wanted`, such as "a model".
void refuse_other_content(std::string_view bytes, std::string_view wanted);

}  // namespace tandem
