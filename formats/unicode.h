#pragma once

#include <string>
#include <string_view>

namespace tandem {

// Whether a file starts as text in UTF-8 or UTF-16 would, with or without a byte-order mark.
bool looks_like_text(std::string_view bytes);

// The same text in UTF-8, without the mark.
std::string to_utf8(std::string_view bytes);

}  // namespace tandem
