if(TENSORKEEP_WINDOWS_PYTHON)
  include(windows_python.cmake)
else()
  find_package(Python 3.10 REQUIRED
    COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED NO_CMAKE_FIND_ROOT_PATH)

# A release asks for a stable ABI with scikit-build-core's `wheel.py-api`. nanobind's own code needs
# that of 3.12, so for an older one it comes from the package nanobind-backend.
if(NOT SKBUILD_SABI_VERSION)
  set(abi FREE_THREADED)  # which a Python with a GIL ignores
elseif(SKBUILD_SABI_VERSION VERSION_LESS 3.12)
  set(abi BACKEND_MODULE nanobind_backend)
else()
  set(abi STABLE_ABI)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_native ${abi} NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN tensorkeep ${sources})
target_link_libraries(_native PRIVATE tensorkeep tensorkeep_settings)
tensorkeep_compile_by_folder(_native)
# The library's symbols stay private, so that another copy in the process cannot replace them.
if(APPLE)
  target_link_options(_native PRIVATE LINKER:-exported_symbol,_PyInit__native)
elseif(NOT WIN32)
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
endif()

# The wheel is this component alone, and a plain `cmake --install` leaves it out.
set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS _native DESTINATION tensorkeep ${in_wheel})
if(SKBUILD)
  install(TARGETS tensorkeep_cli DESTINATION ${SKBUILD_SCRIPTS_DIR} ${in_wheel})
endif()
