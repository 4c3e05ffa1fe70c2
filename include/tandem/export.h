// The macro that marks the public API.
#pragma once

// Marks what the shared library exports. All else in it is hidden.
#define TANDEM_API __attribute__((visibility("default")))
