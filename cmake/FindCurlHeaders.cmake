# libcurl's headers alone, since the library is loaded at the first URL.
find_path(CurlHeaders_INCLUDE_DIR curl/curl.h)
if(CurlHeaders_INCLUDE_DIR)
  file(STRINGS ${CurlHeaders_INCLUDE_DIR}/curl/curlver.h version_line REGEX "define LIBCURL_VERSION ")
  string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" CurlHeaders_VERSION "${version_line}")
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(CurlHeaders REQUIRED_VARS CurlHeaders_INCLUDE_DIR)
