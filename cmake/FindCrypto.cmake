# OpenSSL's libcrypto, for its SHA functions. Its archive is preferred: little of that is linked,
# while loading the shared library would slow every start.
find_path(Crypto_INCLUDE_DIR openssl/sha.h)
find_library(Crypto_LIBRARY NAMES libcrypto.a crypto)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(Crypto REQUIRED_VARS Crypto_LIBRARY Crypto_INCLUDE_DIR)
if(Crypto_FOUND AND NOT TARGET Crypto::Crypto)
  add_library(Crypto::Crypto UNKNOWN IMPORTED)
  set_target_properties(Crypto::Crypto PROPERTIES
    IMPORTED_LOCATION ${Crypto_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${Crypto_INCLUDE_DIR})
endif()
