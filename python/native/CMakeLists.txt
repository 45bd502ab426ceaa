find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN tensorkeep ${sources})
target_link_libraries(_native PRIVATE tensorkeep tensorkeep_settings)
tensorkeep_compile_by_folder(_native)
# The library's symbols stay private, so that another copy in the process cannot replace them.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

add_executable(tensorkeep_launcher ../launcher/main_linux.cpp)
target_link_libraries(tensorkeep_launcher PRIVATE tensorkeep_settings)
# Such as "python3.11", or "python3.13t" for a free-threaded build.
string(REGEX MATCH "python3\\.[0-9]+t?" python_folder "${Python_STDLIB}")
target_compile_definitions(tensorkeep_launcher PRIVATE TENSORKEEP_PYTHON_FOLDER="${python_folder}")

# The wheel is this component alone, and a plain `cmake --install` leaves it out.
set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS _native DESTINATION tensorkeep ${in_wheel})
if(SKBUILD AND TENSORKEEP_LAUNCHER)
  install(TARGETS tensorkeep_cli DESTINATION tensorkeep/bin ${in_wheel})
  install(PROGRAMS $<TARGET_FILE:tensorkeep_launcher> RENAME tensorkeep
    DESTINATION ${SKBUILD_SCRIPTS_DIR} ${in_wheel})
elseif(SKBUILD)
  install(TARGETS tensorkeep_cli DESTINATION ${SKBUILD_SCRIPTS_DIR} ${in_wheel})
endif()
