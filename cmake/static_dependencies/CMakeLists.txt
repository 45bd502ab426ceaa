# Builds the libraries that tensorkeep uses as position-independent archives, for any toolchain,
# from the folder that scripts/download_sources.sh fills. The installed prefix can be moved.
cmake_minimum_required(VERSION 3.24)
project(tensorkeep_dependencies LANGUAGES C CXX ASM)

set(SOURCES "" CACHE PATH "The folder that scripts/download_sources.sh has filled")
set(for_linux OFF)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  set(for_linux ON)
endif()
option(WITH_CRYPTO "Build OpenSSL's digests; needs perl and make" ${for_linux})
option(WITH_HDF5 "Build libhdf5; programs for the target must run on this machine" ${for_linux})
option(WITH_ISAL "Build ISA-L; needs make, and nasm for x86-64. Never on macOS" ON)
option(WITH_GOOGLETEST "Build GoogleTest and GoogleMock" OFF)
if(NOT EXISTS ${SOURCES}/simdjson)
  message(FATAL_ERROR "Run scripts/download_sources.sh FOLDER, and pass -DSOURCES=FOLDER.")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INSTALL_LIBDIR lib)
set(CMAKE_INSTALL_MESSAGE NEVER)
# Some of the projects below predate policies that CMake now requires, or that let variables set
# their options.
set(CMAKE_POLICY_VERSION_MINIMUM 3.10)
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
set(CMAKE_POLICY_DEFAULT_CMP0126 NEW)
set(BUILD_SHARED_LIBS OFF)
set(BUILD_TESTING OFF)

# They parse untrusted input, so they are hardened as Debian's builds of them are. Sections let the
# linker drop the functions that tensorkeep never calls.
set(c_flags -w -ffunction-sections -fdata-sections -fstack-protector-strong
  -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
if(WIN32)
  set(c_flags -w)  # MinGW keeps those checks in a library that every user would have to name
endif()
add_compile_options(${c_flags})
list(JOIN c_flags " " c_flags)

include(ExternalProject)
include(archives.cmake)

# Projects whose own CMake files can be told to build just the library.
set(FMT_INSTALL ON)
set(HWY_ENABLE_CONTRIB OFF)
set(HWY_ENABLE_EXAMPLES OFF)
set(HWY_ENABLE_TESTS OFF)
set(JSON_Install ON)
set(SNAPPY_BUILD_BENCHMARKS OFF)
set(SNAPPY_BUILD_TESTS OFF)
set(SNAPPY_ENABLE_RTTI ON)
foreach(package fmtlib highway nlohmann-json3 pugixml simdjson snappy)
  add_subdirectory(${SOURCES}/${package} ${package})
  install_licence(${package})
endforeach()
# Debian adds this twin, and expects the original to be a shared library.
set_target_properties(snappy-static PROPERTIES OUTPUT_NAME snappy-static)
if(WITH_GOOGLETEST)
  add_subdirectory(${SOURCES}/googletest googletest)
endif()

add_archive(z zlib FILES [a-fi-z]*.c HEADERS zlib.h zconf.h)  # without gzopen and its family
target_compile_definitions(z PRIVATE fdopen=fdopen)  # or it takes macOS for Mac OS 9, which had none
add_archive(deflate libdeflate FILES lib/*.c HEADERS libdeflate.h)
target_sources(deflate PRIVATE
  ${SOURCES}/libdeflate/lib/arm/cpu_features.c ${SOURCES}/libdeflate/lib/x86/cpu_features.c)
target_include_directories(deflate PRIVATE ${SOURCES}/libdeflate)
add_archive(lz4 lz4 FILES lib/*.c HEADERS lib/lz4.h lib/lz4frame.h)
target_compile_definitions(lz4 PRIVATE XXH_NAMESPACE=LZ4_)

# tensorkeep only ever decompresses this format.
add_archive(zstd libzstd FILES lib/common/*.c lib/decompress/*.c lib/decompress/*.S
  HEADERS lib/zstd.h lib/zstd_errors.h)
set_target_properties(zstd PROPERTIES EXPORT_NAME libzstd_static)
install_package(zstd zstd)

add_library(CLI11 INTERFACE)
install(DIRECTORY ${SOURCES}/cli11/include/CLI TYPE INCLUDE)
install_package(CLI11 CLI11)
install_licence(cli11)

# libcurl is loaded at run time.
install(DIRECTORY ${SOURCES}/curl/include/curl TYPE INCLUDE FILES_MATCHING PATTERN *.h)
install_licence(curl)

if(WITH_CRYPTO)
  include(crypto.cmake)
endif()
if(WITH_HDF5)
  include(hdf5.cmake)
endif()
if(WITH_ISAL AND NOT APPLE)
  include(isal.cmake)
endif()
if(WIN32)
  install_licence(mingw-w64)  # its runtime and winpthread are linked in
endif()
