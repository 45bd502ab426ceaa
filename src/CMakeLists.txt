# The same objects make two libraries. The CLI, the Python module, the tests and projects that use
# add_subdirectory link the static one. The shared one is installed.
add_library(tensorkeep STATIC)
add_library(tensorkeep::tensorkeep ALIAS tensorkeep)
add_library(tensorkeep_shared SHARED)
foreach(library tensorkeep tensorkeep_shared)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_compile_features(${library} PUBLIC cxx_std_20)
endforeach()

set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
tensorkeep_write_exports(${exports})
target_link_libraries(tensorkeep_shared PRIVATE tensorkeep_settings)
target_link_options(tensorkeep_shared PRIVATE LINKER:--version-script=${exports})
# The soname is that of the C ABI, which never breaks.
set_target_properties(tensorkeep_shared PROPERTIES
  OUTPUT_NAME tensorkeep EXPORT_NAME tensorkeep SOVERSION 1 VERSION 1.${PROJECT_VERSION}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib LINK_DEPENDS ${exports})

# Makes one folder a target, and part of both libraries. Further arguments are what it links.
# Subfolders that are targets of their own must come first.
function(tensorkeep_layer folder)
  string(REPLACE / _ target tensorkeep_${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(REMOVE_ITEM sources "" ${layered_sources})
  set(layered_sources ${layered_sources} ${sources} PARENT_SCOPE)
  add_library(${target} OBJECT ${sources})
  target_link_libraries(${target} PRIVATE tensorkeep_settings ${ARGN})
  tensorkeep_use_precompiled(${target})
  tensorkeep_compile_by_folder(${target})
  target_link_libraries(tensorkeep PRIVATE ${target})
  target_link_libraries(tensorkeep_shared PRIVATE ${target})
endfunction()

set_source_files_properties(
  # Each includes itself.
  transforms/blocks/decode.cpp transforms/blocks/encode.cpp transforms/blocks/encode_coarse.cpp
  transforms/blocks/encode_lattice.cpp core/kernels/cast.cpp core/kernels/codes.cpp
  core/kernels/codes_float.cpp core/kernels/low_rank.cpp core/kernels/sum.cpp
  # Each sets a macro for a library's header.
  core/digests/sha.cpp core/safetensors/header_json.cpp
  # The fuzzers replace it as they link.
  stores/http/exchange.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(core/safetensors/header_json.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
if(TENSORKEEP_SANITIZE)  # not optimised, and these two loop over megabytes in the tests
  set_source_files_properties(core/base/text.cpp formats/containers/pickle/literals.cpp
    PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
endif()

# Only the HDF5 lister, a program of its own, has this one.
set(confined_source ${CMAKE_CURRENT_SOURCE_DIR}/core/platform/confined_linux.cpp)
list(APPEND layered_sources ${confined_source})
tensorkeep_layer(core/platform ${CMAKE_DL_LIBS})
tensorkeep_layer(core/base)
tensorkeep_layer(core/io)
tensorkeep_layer(core/kernels hwy::hwy)
tensorkeep_layer(core/json simdjson::simdjson)
tensorkeep_layer(core/digests ISAL::ISAL Crypto::Crypto)
tensorkeep_layer(core/tensor)
tensorkeep_layer(core/safetensors simdjson::simdjson)

tensorkeep_layer(stores simdjson::simdjson Pugi::Pugi)
# libcurl is loaded at the first URL.
target_include_directories(tensorkeep_stores SYSTEM PRIVATE
  $<TARGET_PROPERTY:CURL::libcurl,INTERFACE_INCLUDE_DIRECTORIES>)

tensorkeep_layer(devices)

tensorkeep_layer(transforms/blocks hwy::hwy)
tensorkeep_layer(transforms)

tensorkeep_layer(formats/containers ZLIB::ZLIB Deflate::Deflate zstd::libzstd_shared Snappy::snappy
  ISAL::ISAL LZ4::LZ4)
add_subdirectory(formats/hdf5)
file(GLOB_RECURSE hdf5_sources formats/hdf5/*.cpp)
list(APPEND layered_sources ${hdf5_sources})
target_link_libraries(tensorkeep PRIVATE tensorkeep_hdf5)
target_link_libraries(tensorkeep_shared PRIVATE tensorkeep_hdf5)
tensorkeep_layer(formats simdjson::simdjson)

tensorkeep_layer(models simdjson::simdjson nlohmann_json::nlohmann_json)

tensorkeep_layer(app simdjson::simdjson nlohmann_json::nlohmann_json)
tensorkeep_layer(capi)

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
