# What every build gets against the faults that tests have missed. SECURITY.md lists it.
function(tensorkeep_harden target)
  target_compile_options(${target} INTERFACE -fstack-protector-strong -fstack-clash-protection)
  target_compile_definitions(${target} INTERFACE _GLIBCXX_ASSERTIONS)
  if(NOT TENSORKEEP_SANITIZE)
    # It needs the optimiser, and some compilers have set it already.
    target_compile_options(${target} INTERFACE
      "$<$<NOT:$<CONFIG:Debug>>:-U_FORTIFY_SOURCE;-D_FORTIFY_SOURCE=2>")
  endif()
  target_link_options(${target} INTERFACE LINKER:-z,relro LINKER:-z,now LINKER:-z,noexecstack)
endfunction()
