# OpenSSL's SHA and MD5 functions, with the code that chooses their instructions. The rest of
# libcrypto would take minutes to build, and would never be linked.
set(objects sha/libcrypto-lib-sha1dgst sha/libcrypto-lib-sha256 md5/libcrypto-lib-md5_dgst
  libcrypto-lib-cpuid libcrypto-lib-ctype)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  list(APPEND objects sha/libcrypto-lib-sha1-armv8 sha/libcrypto-lib-sha256-armv8
    sha/libcrypto-lib-sha512-armv8 libcrypto-lib-armcap libcrypto-lib-arm64cpuid)
else()
  list(APPEND objects sha/libcrypto-lib-sha1-x86_64 sha/libcrypto-lib-sha256-x86_64
    md5/libcrypto-lib-md5-x86_64 libcrypto-lib-x86_64cpuid)
endif()
list(TRANSFORM objects REPLACE .+ crypto/\\0.o)

ExternalProject_Add(crypto
  SOURCE_DIR ${SOURCES}/openssl
  CONFIGURE_COMMAND perl <SOURCE_DIR>/Configure linux-${CMAKE_SYSTEM_PROCESSOR} no-shared no-tests
    CC=${CMAKE_C_COMPILER} "CFLAGS=-O2 -fPIC ${c_flags}"
  BUILD_COMMAND make --silent build_generated
  COMMAND make --silent ${objects}
  COMMAND ${CMAKE_AR} rcs libcrypto.a ${objects}
  INSTALL_COMMAND ""
  LOG_CONFIGURE ON LOG_BUILD ON LOG_OUTPUT_ON_FAILURE ON)
ExternalProject_Get_Property(crypto BINARY_DIR)
install(FILES ${BINARY_DIR}/libcrypto.a DESTINATION lib)
install(DIRECTORY ${SOURCES}/openssl/include/openssl ${BINARY_DIR}/include/openssl TYPE INCLUDE
  FILES_MATCHING PATTERN *.h)
install_licence(openssl)
