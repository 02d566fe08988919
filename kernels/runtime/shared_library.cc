#include "kernels/runtime/shared_library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <vector>

#include "absl/strings/str_cat.h"

namespace tilesmith {

absl::StatusOr<SharedLibrary> SharedLibrary::Open(const std::string& file) {
  std::vector<std::string> paths = {file};
  if (const char* home = std::getenv("CUDA_HOME"); home != nullptr && home[0] == '/') {
    paths.push_back(absl::StrCat(home, "/lib64/", file));
  }
  paths.push_back(absl::StrCat("/usr/local/cuda/lib64/", file));
  std::string first_error;
  for (const std::string& path : paths) {
    if (void* handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
      return SharedLibrary(file, handle);
    }
    if (first_error.empty()) first_error = dlerror();
  }
  return absl::NotFoundError(first_error);
}

void* SharedLibrary::Find(const char* symbol) {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) {
    status_.Update(absl::NotFoundError(absl::StrCat(file_, " is too old: it lacks ", symbol)));
  }
  return address;
}

}  // namespace tilesmith
