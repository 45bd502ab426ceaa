cmake_minimum_required(VERSION 3.22)
project(reshard LANGUAGES CXX)

find_package(tensorkeep 0.1 REQUIRED)

add_executable(reshard reshard.cpp)
target_link_libraries(reshard PRIVATE tensorkeep::tensorkeep)
