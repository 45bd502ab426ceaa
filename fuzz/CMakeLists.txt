# One program holds every target. Without libFuzzer, it replays the files that it is given.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(TENSORKEEP_FUZZ)
  list(FILTER sources EXCLUDE REGEX /replay.cpp)
endif()
add_executable(tensorkeep_fuzz ${sources})
target_link_libraries(tensorkeep_fuzz PRIVATE tensorkeep tensorkeep_settings simdjson::simdjson)
# hdf5::run_lister, remote::exchange and platform::run_program, which stand_ins.cpp replaces.
set(lister _ZN10tensorkeep4hdf510run_listerB5cxx11ERKNS_6SourceE)
string(CONCAT exchange _ZN10tensorkeep6remote8exchangeERKNSt7__cxx1112basic_stringIcSt11char_traits
  IcESaIcEEERKNS0_7RequestERKNS0_11CredentialsE)
string(CONCAT program _ZN10tensorkeep8platform11run_programERKSt6vectorINSt7__cxx1112basic_string
  IcSt11char_traitsIcESaIcEEESaIS7_EEmRKSt8functionIFvvEE)
target_compile_definitions(tensorkeep_fuzz PRIVATE
  LISTER_SYMBOL="${lister}" EXCHANGE_SYMBOL="${exchange}" PROGRAM_SYMBOL="${program}"
  REFERENCE_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/reference.py")
# --defsym fails the link if a name no longer exists, where --wrap would let requests out.
target_link_options(tensorkeep_fuzz PRIVATE
  $<$<BOOL:${TENSORKEEP_FUZZ}>:-fsanitize=fuzzer>
  LINKER:--wrap=${lister} LINKER:--wrap=${exchange} LINKER:--defsym=unused=__real_${exchange}
  LINKER:--wrap=${program} LINKER:--defsym=unused_too=__real_${program})
set_target_properties(tensorkeep_fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
tensorkeep_compile_by_folder(tensorkeep_fuzz)
tensorkeep_use_precompiled(tensorkeep_fuzz)
