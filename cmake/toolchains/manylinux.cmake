# Linux on x86-64 with glibc 2.28, with conda-forge's GCC. `make dependencies-manylinux` puts that
# in the folder that TOOLS names, and the dependencies in the one that CMAKE_PREFIX_PATH names.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES TOOLS)
set(CMAKE_C_COMPILER ${TOOLS}/gcc/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${TOOLS}/gcc/bin/x86_64-conda-linux-gnu-g++)

# GCC's libstdc++ is newer than such a system has, so programs carry their own.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc")
# The Python module cannot, as its exceptions cross into nanobind's backend. So it takes what it can
# from the oldest shared libstdc++, and only the rest from the archive, as Red Hat's toolsets do.
set(CMAKE_MODULE_LINKER_FLAGS_INIT "${TOOLS}/oldest/lib/libstdc++.so.6 -static-libstdc++")

set(CMAKE_FIND_ROOT_PATH ${CMAKE_PREFIX_PATH})
include(${CMAKE_CURRENT_LIST_DIR}/only_target_libraries.cmake)
