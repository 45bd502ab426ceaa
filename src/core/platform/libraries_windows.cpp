#include "core/platform/libraries.hpp"
#include "core/platform/search_windows.hpp"

namespace tensorkeep::platform {

void* load_library(const char* name) {
  const auto path = find_installed(to_wide(name), nullptr);
  // What it needs in turn is looked for beside it, and in the system's folders.
  return path
             ? ::LoadLibraryExW(path->c_str(), nullptr,
                                LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
             : nullptr;
}

void* find_loaded_library(const char* name) { return ::GetModuleHandleW(to_wide(name).c_str()); }

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(::GetProcAddress(static_cast<HMODULE>(library), name));
}

}  // namespace tensorkeep::platform
