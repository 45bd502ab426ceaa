# Stands in for FindPython in a cross build for Windows, where the Python that builds is not the one
# in the folder TENSORKEEP_WINDOWS_PYTHON. The module uses the stable ABI of 3.12.
set(Python_INTERPRETER_ID Python)
set(Python_VERSION 3.12)
set(Python_INCLUDE_DIRS ${TENSORKEEP_WINDOWS_PYTHON}/include)
set(SKBUILD_SABI_VERSION 3.12)
set(SKBUILD_SOSABI "")
find_program(Python_EXECUTABLE python3 REQUIRED)

add_executable(Python::Interpreter IMPORTED)
foreach(target Python::Module Python::SABIModule)
  add_library(${target} INTERFACE IMPORTED)
  target_link_libraries(${target} INTERFACE ${TENSORKEEP_WINDOWS_PYTHON}/libs/python3.lib)
endforeach()
