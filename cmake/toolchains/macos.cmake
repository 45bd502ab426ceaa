# macOS 12 and later on Arm, with zig's Clang. Name zig's program in ZIG, and the prefix of the
# dependencies in CMAKE_PREFIX_PATH; `make dependencies-macos` provides both.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)

find_program(ZIG zig REQUIRED)
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG)

# CMake wants each tool to be one program, and zig's are subcommands.
function(tensorkeep_zig_tool variable name)
  if(NOT ${variable})
    set(script ${CMAKE_BINARY_DIR}/zig/${name})
    list(JOIN ARGN " " arguments)
    file(WRITE ${script} "#!/bin/sh\nexec '${ZIG}' ${name} ${arguments} \"$@\"\n")
    file(CHMOD ${script} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
    set(${variable} ${script} CACHE FILEPATH "")
  endif()
endfunction()
tensorkeep_zig_tool(CMAKE_C_COMPILER cc -target aarch64-macos.12.0 -g0)
tensorkeep_zig_tool(CMAKE_CXX_COMPILER c++ -target aarch64-macos.12.0 -g0)
tensorkeep_zig_tool(CMAKE_AR ar)
tensorkeep_zig_tool(CMAKE_RANLIB ranlib)
# zig has no such tool. Only installing a shared library would run it.
set(CMAKE_INSTALL_NAME_TOOL install_name_tool CACHE FILEPATH "")
# zig's linker does not know the flag that CMake would ask it for its inputs with.
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)

set(CMAKE_FIND_ROOT_PATH ${CMAKE_PREFIX_PATH})
include(${CMAKE_CURRENT_LIST_DIR}/only_target_libraries.cmake)
