# OpenSSL's libcrypto, for its SHA functions. Its archive is preferred: little of that is linked,
# while loading the shared library would slow every start.
include(${CMAKE_CURRENT_LIST_DIR}/plain_library.cmake)
tensorkeep_find_plain_library(Crypto openssl/sha.h libcrypto.a crypto)
