# Most of the time to compile a file goes into these headers, so they are compiled once.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cpp CONTENT "")
foreach(target tensorkeep_precompiled tensorkeep_precompiled_json)
  add_library(${target} OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
  target_link_libraries(${target} PRIVATE tensorkeep_settings)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <array> <atomic> <filesystem> <functional> <map> <memory> <mutex> <optional> <set>
    <span> <string> <vector> <fmt/format.h>)
endforeach()
target_link_libraries(tensorkeep_precompiled_json PRIVATE simdjson::simdjson)
target_precompile_headers(tensorkeep_precompiled_json PRIVATE <simdjson.h>)

function(tensorkeep_use_precompiled target)
  get_target_property(type ${target} TYPE)
  get_target_property(libraries ${target} LINK_LIBRARIES)
  if(type STREQUAL EXECUTABLE)  # compiled as -fPIE, which a header for -fPIC does not fit
    get_target_property(headers tensorkeep_precompiled PRECOMPILE_HEADERS)
    target_precompile_headers(${target} PRIVATE ${headers})
  elseif(simdjson::simdjson IN_LIST libraries)
    target_precompile_headers(${target} REUSE_FROM tensorkeep_precompiled_json)
  else()
    target_precompile_headers(${target} REUSE_FROM tensorkeep_precompiled)
  endif()
endfunction()
