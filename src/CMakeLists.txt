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
function(tensorkeep_layer folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(tensorkeep_${folder} OBJECT ${sources})
  target_link_libraries(tensorkeep_${folder} PRIVATE tensorkeep_settings ${ARGN})
  tensorkeep_use_precompiled(tensorkeep_${folder})
  tensorkeep_compile_by_folder(tensorkeep_${folder})
  target_link_libraries(tensorkeep PRIVATE tensorkeep_${folder})
  target_link_libraries(tensorkeep_shared PRIVATE tensorkeep_${folder})
endfunction()

set_source_files_properties(
  blocks/decode.cpp blocks/encode.cpp kernels/cast.cpp kernels/codes.cpp  # each includes itself
  digests/sha.cpp safetensors/header_json.cpp  # each sets a macro for a library's header
  remote/exchange.cpp  # the fuzzers replace it as they link
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(safetensors/header_json.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
if(TENSORKEEP_SANITIZE)  # not optimised, and these two loop over megabytes in the tests
  set_source_files_properties(base/text.cpp containers/pickle/literals.cpp
    PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
endif()

tensorkeep_layer(base)
tensorkeep_layer(io)
tensorkeep_layer(kernels hwy::hwy)
tensorkeep_layer(json simdjson::simdjson)
tensorkeep_layer(digests ISAL::ISAL Crypto::Crypto)
tensorkeep_layer(tensor)
tensorkeep_layer(remote simdjson::simdjson ${CMAKE_DL_LIBS})
# libcurl is loaded at the first URL.
target_include_directories(tensorkeep_remote SYSTEM PRIVATE
  $<TARGET_PROPERTY:CURL::libcurl,INTERFACE_INCLUDE_DIRECTORIES>)
tensorkeep_layer(blocks hwy::hwy)
tensorkeep_layer(safetensors simdjson::simdjson)
tensorkeep_layer(transform)
tensorkeep_layer(measure)
tensorkeep_layer(containers ZLIB::ZLIB Deflate::Deflate zstd::libzstd_shared Snappy::snappy)
tensorkeep_layer(device ${CMAKE_DL_LIBS})
add_subdirectory(hdf5)
target_link_libraries(tensorkeep PRIVATE tensorkeep_hdf5)
target_link_libraries(tensorkeep_shared PRIVATE tensorkeep_hdf5)
tensorkeep_layer(formats simdjson::simdjson)
tensorkeep_layer(partition simdjson::simdjson)
tensorkeep_layer(quant simdjson::simdjson)
tensorkeep_layer(recipes simdjson::simdjson)
tensorkeep_layer(app simdjson::simdjson)
tensorkeep_layer(capi)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(tensorkeep_cli ${cli_sources})
set_target_properties(tensorkeep_cli PROPERTIES
  OUTPUT_NAME tensorkeep RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
tensorkeep_use_precompiled(tensorkeep_cli)
tensorkeep_compile_by_folder(tensorkeep_cli)
# Nothing in it is hot, and CLI11 is slow to compile.
target_compile_options(tensorkeep_cli PRIVATE $<$<CONFIG:Release>:-Os>)
target_link_libraries(tensorkeep_cli PRIVATE tensorkeep tensorkeep_settings CLI11::CLI11)
