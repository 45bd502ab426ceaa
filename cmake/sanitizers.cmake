# TENSORKEEP_SANITIZE and TENSORKEEP_FUZZ, for everything that the build compiles.
if(TENSORKEEP_SANITIZE)
  add_compile_options(-fsanitize=${TENSORKEEP_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer -g1
    -Wno-deprecated-declarations)  # Clang raises it inside libstdc++ 12's stable_sort
  add_link_options(-fsanitize=${TENSORKEEP_SANITIZE})
endif()
if(TENSORKEEP_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
  add_compile_definitions(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
endif()
