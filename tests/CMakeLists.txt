include(GoogleTest)

add_subdirectory(minimal)

if(NOT tensorkeep_is_whole)
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/tests/(fake_driver|minimal)/")
if(WIN32)
  # The native GPU path, which the fake driver stands behind, is for Linux.
  list(FILTER sources EXCLUDE REGEX "_posix(_test)?[.]cpp$|/tests/devices/")
  set_source_files_properties(support/system_windows.cpp core/platform/files_windows_test.cpp
    PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
else()
  list(FILTER sources EXCLUDE REGEX "_windows(_test)?[.]cpp$")
endif()
if(NOT TENSORKEEP_PLATFORM STREQUAL linux)
  list(FILTER sources EXCLUDE REGEX "_linux_test[.]cpp$")
endif()
if(TENSORKEEP_SANITIZE STREQUAL thread)
  list(FILTER sources EXCLUDE REGEX /faults/)  # TSan's operator new cannot be replaced
endif()
add_executable(tensorkeep_tests ${sources})
tensorkeep_compile_by_folder(tensorkeep_tests)
add_dependencies(tensorkeep_tests tensorkeep_core_tests)
target_include_directories(tensorkeep_tests PRIVATE .)
target_link_libraries(tensorkeep_tests PRIVATE
  tensorkeep tensorkeep_settings GTest::gtest_main simdjson::simdjson ZLIB::ZLIB)
# Optimising the tests would take longer than running them. The library keeps its own flags.
target_compile_options(tensorkeep_tests PRIVATE -O0 -Wno-cpp)
target_precompile_headers(tensorkeep_tests PRIVATE
  <filesystem> <functional> <random> <thread> <fmt/format.h> <gtest/gtest.h>)
target_compile_definitions(tensorkeep_tests PRIVATE
  NO_CLOUD_SETTINGS="${CMAKE_CURRENT_SOURCE_DIR}/no_cloud.txt"
  STORE_SERVER="${CMAKE_CURRENT_SOURCE_DIR}/stores/serve.py"
  TENSORKEEP_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

if(NOT WIN32)
  foreach(driver cuda amdhip64)
    add_library(fake_${driver} SHARED fake_driver/fake_driver.cpp)
    target_link_libraries(fake_${driver} PRIVATE tensorkeep_settings)
    # Out of the way of every search path.
    set_target_properties(fake_${driver} PROPERTIES OUTPUT_NAME ${driver} LIBRARY_OUTPUT_DIRECTORY fake)
    add_dependencies(tensorkeep_tests fake_${driver})
  endforeach()
  set_target_properties(fake_cuda PROPERTIES SOVERSION 1)
  target_compile_definitions(tensorkeep_tests PRIVATE
    FAKE_CUDA="$<TARGET_FILE:fake_cuda>" FAKE_HIP="$<TARGET_FILE:fake_amdhip64>")
endif()

gtest_discover_tests(tensorkeep_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
  PROPERTIES TIMEOUT 120)
