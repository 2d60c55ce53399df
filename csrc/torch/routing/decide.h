#pragma once

#include "aten_call.h"

namespace convkit::routing {

// For a call that the table does not know. It changes no tensor of the caller's, and throws
// nothing.
Decision decide(const AtenCall& call, const Signature& signature);

}  // namespace convkit::routing
