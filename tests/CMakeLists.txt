include(GoogleTest)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(tensorkeep_tests ${sources})
target_include_directories(tensorkeep_tests PRIVATE .)
target_link_libraries(tensorkeep_tests PRIVATE
  tensorkeep tensorkeep_settings GTest::gtest_main simdjson::simdjson ZLIB::ZLIB)
# Optimising the tests would take longer than running them. The library keeps its own flags.
target_compile_options(tensorkeep_tests PRIVATE -O0)
target_compile_definitions(tensorkeep_tests PRIVATE
  TENSORKEEP_SHARED_DIR="${PROJECT_SOURCE_DIR}/../shared")

gtest_discover_tests(tensorkeep_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
  PROPERTIES TIMEOUT 120)
