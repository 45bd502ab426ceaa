# The layer's own files. Those in lister/ make a program, which run_lister.cpp embeds.
add_library(tensorkeep_hdf5 OBJECT filters.cpp objects.cpp values.cpp)
target_link_libraries(tensorkeep_hdf5 PRIVATE tensorkeep_settings)
if(NOT TENSORKEEP_HDF5)
  target_sources(tensorkeep_hdf5 PRIVATE no_lister.cpp)
  return()
endif()

# It needs only the C library at run time. Nothing refers to libhdf5's S3 driver, so neither curl
# nor OpenSSL is linked. A sanitizer could not start under its memory limit.
add_executable(tensorkeep_lister lister/datasets.cpp lister/main.cpp lister/parent.cpp
  ${PROJECT_SOURCE_DIR}/src/core/platform/confined_linux.cpp)
target_link_libraries(tensorkeep_lister PRIVATE
  tensorkeep_settings StaticHDF5::StaticHDF5 ${CMAKE_DL_LIBS})
target_compile_definitions(tensorkeep_lister PRIVATE H5_USE_110_API)
target_compile_options(tensorkeep_lister PRIVATE -fno-sanitize=all)
target_link_options(tensorkeep_lister PRIVATE
  -fno-sanitize=all -static-libstdc++ -static-libgcc -s LINKER:--gc-sections)
set_target_properties(tensorkeep_lister PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY $<1:${CMAKE_CURRENT_BINARY_DIR}> SKIP_BUILD_RPATH ON)

set(lister ${CMAKE_CURRENT_BINARY_DIR}/tensorkeep_lister)
target_sources(tensorkeep_hdf5 PRIVATE run_lister.cpp)
add_dependencies(tensorkeep_hdf5 tensorkeep_lister)
set_source_files_properties(run_lister.cpp PROPERTIES
  COMPILE_DEFINITIONS TENSORKEEP_LISTER="${lister}" OBJECT_DEPENDS ${lister})
