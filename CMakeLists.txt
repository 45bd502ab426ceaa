cmake_minimum_required(VERSION 3.22)

file(STRINGS include/tensorkeep/version.hpp version_line REGEX "version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(tensorkeep VERSION ${version} LANGUAGES CXX)

include(cmake/options.cmake)

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Libraries that were found outside the system's folders are still found once installed.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/exports.cmake)
include(cmake/hardening.cmake)
include(cmake/sanitizers.cmake)
include(cmake/unity.cmake)

# What every file of the project compiles with.
add_library(tensorkeep_settings INTERFACE)
target_include_directories(tensorkeep_settings INTERFACE include src)
target_link_libraries(tensorkeep_settings INTERFACE fmt::fmt Threads::Threads)
target_compile_options(tensorkeep_settings INTERFACE
  -Wall -Wextra -Wconversion -Wno-sign-conversion -Wno-missing-field-initializers
  $<$<NOT:$<PLATFORM_ID:Darwin>>:-fno-semantic-interposition>
  -ffp-contract=off  # decoders must round as their formats' own do, on every CPU
  "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-stringop-overflow>"  # raised inside std::string
  $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>  # raised only by unity builds
  $<$<BOOL:${TENSORKEEP_WERROR}>:-Werror>)
# Only Highway's headers are used, and loading its library would slow every start.
if(NOT APPLE)
  target_link_options(tensorkeep_settings INTERFACE LINKER:--as-needed)
endif()
if(CMAKE_SYSTEM_NAME STREQUAL Linux AND CMAKE_BUILD_TYPE STREQUAL Release)
  target_compile_options(tensorkeep_settings INTERFACE -ffunction-sections -fdata-sections)
  target_link_options(tensorkeep_settings INTERFACE LINKER:--gc-sections)
endif()
string(TOUPPER TENSORKEEP_PLATFORM_${TENSORKEEP_PLATFORM} platform_macro)
target_compile_definitions(tensorkeep_settings INTERFACE ${platform_macro})
if(WIN32)
  target_compile_definitions(tensorkeep_settings INTERFACE
    _FILE_OFFSET_BITS=64 _WIN32_WINNT=0x0A00 WIN32_LEAN_AND_MEAN NOMINMAX NOGDI)
  target_compile_options(tensorkeep_settings INTERFACE
    -Wa,-mbig-obj -Wno-array-bounds $<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overread>
    # GCC spills AVX registers as if the stack were aligned for them, which on Windows it is not.
    $<$<CXX_COMPILER_ID:GNU>:-Wa,-muse-unaligned-vector-move>)
endif()
tensorkeep_harden(tensorkeep_settings)
include(cmake/precompiled.cmake)

add_subdirectory(src)
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/install.cmake)
endif()
if(TENSORKEEP_PYTHON)
  add_subdirectory(python/native)
endif()
if(TENSORKEEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
  # Installing the Python package does not wait for them.
  set_property(DIRECTORY tests PROPERTY EXCLUDE_FROM_ALL ${SKBUILD})
endif()
if(NOT tensorkeep_is_whole OR NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  return()
elseif(TENSORKEEP_SANITIZE OR TENSORKEEP_FUZZ)
  add_subdirectory(fuzz)
elseif(TENSORKEEP_TESTS)
  add_subdirectory(fuzz EXCLUDE_FROM_ALL)  # for the linter, which needs its flags
endif()
