cmake_minimum_required(VERSION 3.22)
project(first_row LANGUAGES CXX)

# Only fmt, simdjson and Highway are looked for.
set(TENSORKEEP_CORE_ONLY ON)
add_subdirectory(../.. tensorkeep EXCLUDE_FROM_ALL)

add_executable(first_row first_row.cpp)
target_link_libraries(first_row PRIVATE tensorkeep::core)
