# tensorkeep::core has an `open` and a `cast` of its own, so its tests are a program of their own.
add_executable(tensorkeep_core_tests core_test.cpp ../support/data.cpp ../support/files.cpp)
target_include_directories(tensorkeep_core_tests PRIVATE ..)
target_link_libraries(tensorkeep_core_tests PRIVATE
  tensorkeep::core tensorkeep_settings GTest::gtest_main)
target_compile_options(tensorkeep_core_tests PRIVATE -O0 -Wno-cpp)
set_target_properties(tensorkeep_core_tests PROPERTIES UNITY_BUILD ${TENSORKEEP_UNITY})
gtest_discover_tests(tensorkeep_core_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
