#pragma once

// Libraries that are loaded on first use, and never unloaded. Null means that there is none.
namespace tensorkeep::platform {

void* load_library(const char* name);
/// The copy that the process has loaded already.
void* find_loaded_library(const char* name);
void* find_symbol(void* library, const char* name);

}  // namespace tensorkeep::platform
