#pragma once

#include <array>

// Libraries that are loaded on first use, and never unloaded. Null means that there is none.
namespace tensorkeep::platform {

/// The files that libcurl can be in, and how to get one.
#if defined(_WIN32)
inline constexpr std::array curl_libraries{"libcurl.dll", "libcurl-x64.dll", "libcurl-4.dll"};
inline constexpr const char* how_to_get_curl =
    "Put libcurl.dll beside the program, or in a folder on the PATH";
#elif defined(__APPLE__)
inline constexpr std::array curl_libraries{"/usr/lib/libcurl.4.dylib"};
inline constexpr const char* how_to_get_curl = "It is a part of macOS, in /usr/lib";
#else
inline constexpr std::array curl_libraries{"libcurl.so.4", "libcurl-gnutls.so.4"};
inline constexpr const char* how_to_get_curl =
    "On Debian or Ubuntu: sudo apt-get install libcurl4 ca-certificates";
#endif

void* load_library(const char* name);
/// The copy that the process has loaded already.
void* find_loaded_library(const char* name);
void* find_symbol(void* library, const char* name);

}  // namespace tensorkeep::platform
