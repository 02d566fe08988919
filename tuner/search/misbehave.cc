// The faulty family's kernel. It runs after one that wrote the right output.
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstring>

struct Arguments {
  char* output;
  int64_t bytes;
  // A Fault.
  int fault;
};

extern "C" void Misbehave(const Arguments* arguments, int64_t /*block*/, int64_t /*blocks*/) {
  const int64_t half = arguments->bytes / 2;
  switch (arguments->fault) {
    case 1:
      std::raise(SIGSEGV);
      break;
    case 2:
      while (true) pause();
    case 3:
      // Puts the poison back, as if the second half had never been written.
      std::memset(arguments->output + half, 0xFF, arguments->bytes - half);
      break;
    default:
      arguments->output[arguments->bytes] = 0;
  }
}
