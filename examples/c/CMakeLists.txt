cmake_minimum_required(VERSION 3.22)
project(halve LANGUAGES C)

find_package(tensorkeep 0.1 REQUIRED)

add_executable(halve halve.c)
target_link_libraries(halve PRIVATE tensorkeep::tensorkeep)
