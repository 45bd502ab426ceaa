#include "core/platform/libraries.hpp"

#include <dlfcn.h>

namespace tensorkeep::platform {

void* load_library(const char* name) { return ::dlopen(name, RTLD_NOW | RTLD_LOCAL); }

void* find_loaded_library(const char* name) {
  return ::dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
}

void* find_symbol(void* library, const char* name) { return ::dlsym(library, name); }

}  // namespace tensorkeep::platform
