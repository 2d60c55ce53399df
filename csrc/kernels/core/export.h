#pragma once

// For what the Python module takes from the operator library.
#define CONVKIT_EXPORT __attribute__((visibility("default")))
