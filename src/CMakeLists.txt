# The same objects make three libraries. The CLI, the Python module, the tests and projects that use
# add_subdirectory link a static one: all that the options ask for, or the core. The shared one is
# installed.
add_library(tensorkeep STATIC)
add_library(tensorkeep_shared SHARED)
add_library(tensorkeep_core STATIC EXCLUDE_FROM_ALL)
add_library(tensorkeep::tensorkeep ALIAS tensorkeep)
add_library(tensorkeep::core ALIAS tensorkeep_core)
set(whole tensorkeep tensorkeep_shared)
set(all ${whole} tensorkeep_core)
foreach(library IN LISTS all)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_compile_features(${library} PUBLIC cxx_std_20)
endforeach()

target_link_libraries(tensorkeep_shared PRIVATE tensorkeep_settings)
# The soname is that of the C ABI, which never breaks.
set_target_properties(tensorkeep_shared PROPERTIES
  OUTPUT_NAME tensorkeep EXPORT_NAME tensorkeep SOVERSION 1 VERSION 1.${PROJECT_VERSION}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT APPLE)  # whose linker takes no such script, and exports everything
  set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
  tensorkeep_write_exports(${exports})
  target_link_options(tensorkeep_shared PRIVATE LINKER:--version-script=${exports})
  set_target_properties(tensorkeep_shared PROPERTIES LINK_DEPENDS ${exports})
endif()

# Makes a target of FILES, or else of the files of one folder that are neither in an earlier target
# nor in `not_built`. It becomes a part of the libraries IN. COLD code has no loops over values,
# and is smaller at -O2.
function(tensorkeep_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 given COLD "" "IN;FILES;LINKS")
  string(REPLACE / _ target tensorkeep_${folder})
  set(sources ${given_FILES})
  if(NOT sources)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.cpp)
    list(REMOVE_ITEM sources "" ${layered_sources} ${not_built})
  endif()
  set(layered_sources ${layered_sources} ${sources} PARENT_SCOPE)
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${target} PRIVATE tensorkeep_settings ${given_LINKS})
  if(given_COLD)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2>)
  endif()
  tensorkeep_use_precompiled(${target})
  tensorkeep_compile_by_folder(${target})
  foreach(library IN LISTS given_IN)
    target_link_libraries(${library} PRIVATE ${target})
  endforeach()
endfunction()

set_source_files_properties(
  # Each includes itself.
  transforms/blocks/decode.cpp transforms/blocks/encode.cpp transforms/blocks/encode_coarse.cpp
  transforms/blocks/encode_lattice.cpp core/kernels/cast.cpp core/kernels/codes.cpp
  core/kernels/codes_float.cpp core/kernels/low_rank.cpp core/kernels/sum.cpp
  # Each sets a macro for a library's header.
  core/digests/sha_openssl.cpp core/safetensors/header_json.cpp
  # The fuzzers replace it as they link.
  stores/http/exchange.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(core/safetensors/header_json.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
if(TENSORKEEP_SANITIZE)  # not optimised, and these two loop over megabytes in the tests
  set_source_files_properties(core/base/text.cpp formats/containers/pickle/literals.cpp
    PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
endif()

# Of files that take each other's place, those that this build does without.
if(TENSORKEEP_ISAL)
  set(isal ISAL::ISAL)
  set(not_built core/digests/crc_tables.cpp)
else()
  set(not_built core/digests/crc_isal.cpp)
endif()
if(TENSORKEEP_ISAL AND NOT CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND not_built formats/containers/raw_inflater_zlib.cpp)
else()
  list(APPEND not_built formats/containers/raw_inflater_isal.cpp)
endif()
list(APPEND not_built core/digests/sha.cpp core/digests/sha_openssl.cpp core/digests/sha_windows.cpp
  stores/locations/built_in.cpp capi/convert.cpp capi/hash.cpp capi/report.cpp)

include(core/platform/sources.cmake)
tensorkeep_layer(core/platform IN ${all} FILES ${platform_sources} LINKS ${CMAKE_DL_LIBS})
tensorkeep_layer(core/base IN ${all})
tensorkeep_layer(core/io IN ${all})
tensorkeep_layer(core/kernels IN ${all} LINKS hwy::hwy)
tensorkeep_layer(core/json IN ${all} LINKS simdjson::simdjson)
tensorkeep_layer(core/digests IN ${all} LINKS ${isal})
tensorkeep_layer(core/tensor IN ${all})
tensorkeep_layer(core/safetensors IN ${all} LINKS simdjson::simdjson)
tensorkeep_layer(transforms/views IN ${all})
tensorkeep_layer(capi IN ${all})

# What stands in for the stores and the formats, in the core and where their options are off.
set(without_stores tensorkeep_core)
set(without_formats tensorkeep_core)
if(NOT TENSORKEEP_STORES)
  set(without_stores ${all})
endif()
if(NOT TENSORKEEP_FORMATS)
  set(without_formats ${all})
endif()
tensorkeep_layer(no_stores IN ${without_stores} FILES stores/locations/none_built_in.cpp)
tensorkeep_layer(app/minimal IN ${without_formats})
tensorkeep_layer(stores/locations IN ${all})
tensorkeep_layer(app/common IN ${all} FILES app/joined_files.cpp models/derive/stale_keys.cpp)

if(WIN32)
  set(sha FILES core/digests/sha.cpp core/digests/sha_windows.cpp LINKS bcrypt)
else()
  set(sha FILES core/digests/sha.cpp core/digests/sha_openssl.cpp
    LINKS $<TARGET_NAME_IF_EXISTS:Crypto::Crypto>)
endif()
if(TENSORKEEP_STORES OR TENSORKEEP_FORMATS)
  tensorkeep_layer(core/sha IN ${whole} ${sha})
endif()

if(TENSORKEEP_STORES)
  list(REMOVE_ITEM not_built stores/locations/built_in.cpp)
  tensorkeep_layer(stores COLD IN ${whole} LINKS simdjson::simdjson Pugi::Pugi)
  target_include_directories(tensorkeep_stores SYSTEM PRIVATE ${CurlHeaders_INCLUDE_DIR})
endif()

if(TENSORKEEP_DEVICES)
  tensorkeep_layer(devices IN ${whole})
endif()

if(TENSORKEEP_FORMATS)
  tensorkeep_layer(transforms/blocks IN ${whole} LINKS hwy::hwy)
  tensorkeep_layer(transforms IN ${whole})

  set(zstd $<IF:$<TARGET_EXISTS:zstd::libzstd_shared>,zstd::libzstd_shared,zstd::libzstd_static>)
  tensorkeep_layer(formats/containers IN ${whole}
    LINKS ZLIB::ZLIB Deflate::Deflate ${zstd} Snappy::snappy LZ4::LZ4 ${isal})
  add_subdirectory(formats/hdf5)
  file(GLOB_RECURSE hdf5_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} formats/hdf5/*.cpp)
  list(APPEND layered_sources ${hdf5_sources})
  target_link_libraries(tensorkeep PRIVATE tensorkeep_hdf5)
  target_link_libraries(tensorkeep_shared PRIVATE tensorkeep_hdf5)
  tensorkeep_layer(formats/text IN ${whole} LINKS simdjson::simdjson)
  tensorkeep_layer(formats COLD IN ${whole} LINKS simdjson::simdjson)

  set(json simdjson::simdjson nlohmann_json::nlohmann_json)
  tensorkeep_layer(models/schemes IN ${whole} LINKS ${json})
  tensorkeep_layer(models COLD IN ${whole} LINKS ${json})
  tensorkeep_layer(app COLD IN ${whole} LINKS ${json})
  tensorkeep_layer(capi/models IN ${whole} FILES capi/convert.cpp capi/hash.cpp capi/report.cpp)
endif()

if(NOT TENSORKEEP_CLI)
  return()
endif()
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(tensorkeep_cli ${cli_sources})
set_target_properties(tensorkeep_cli PROPERTIES
  OUTPUT_NAME tensorkeep RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
tensorkeep_use_precompiled(tensorkeep_cli)
tensorkeep_compile_by_folder(tensorkeep_cli)
# Nothing in it is hot, and CLI11 is slow to compile.
target_compile_options(tensorkeep_cli PRIVATE $<$<CONFIG:Release>:-Os>)
target_link_libraries(tensorkeep_cli PRIVATE tensorkeep tensorkeep_settings CLI11::CLI11
  nlohmann_json::nlohmann_json)
