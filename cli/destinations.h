#pragma once

#include <string>

#include "cli/commands.h"

namespace tandem {

// Throws unless the text files that a command is to write can be written, and would replace neither each other, nor a
// file that it reads, nor binary data. It comes first, so that a slip costs neither those nor the wait for the results.
// `output_option` is the option that gave Request::output.
void check_destinations(const Request& request, const std::string& output_option = "-o");

}  // namespace tandem
