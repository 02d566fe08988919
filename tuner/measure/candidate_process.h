// The child process in which candidates run, so that their faults stay away from the worker.
#pragma once

#include <string_view>

namespace tilesmith {

// Serves the parent's requests, which come on a socket at standard input, until the parent closes
// it. Returns the process's exit status.
int RunCandidateProcess(std::string_view device);

}  // namespace tilesmith
