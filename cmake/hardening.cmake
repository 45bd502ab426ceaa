# What every build gets against the faults that tests have missed. SECURITY.md lists it.
function(tensorkeep_harden target)
  target_compile_options(${target} INTERFACE -fstack-protector-strong)
  target_compile_definitions(${target} INTERFACE _GLIBCXX_ASSERTIONS)
  if(APPLE)  # the same for libc++; some compilers have set it already
    target_compile_options(${target} INTERFACE
      -U_LIBCPP_HARDENING_MODE -D_LIBCPP_HARDENING_MODE=_LIBCPP_HARDENING_MODE_FAST)
  endif()
  if(NOT TENSORKEEP_SANITIZE)
    # It needs the optimiser, and some compilers have set it already.
    target_compile_options(${target} INTERFACE
      "$<$<NOT:$<CONFIG:Debug>>:-U_FORTIFY_SOURCE;-D_FORTIFY_SOURCE=2>")
  endif()
  if(WIN32)
    target_link_libraries(${target} INTERFACE ssp)
    # The stack is as large as on Linux, for every thread of a program.
    target_link_options(${target} INTERFACE
      LINKER:--dynamicbase,--high-entropy-va,--nxcompat,--stack,8388608)
  elseif(NOT APPLE)  # those two probe the stack by themselves
    target_compile_options(${target} INTERFACE -fstack-clash-protection)
    target_link_options(${target} INTERFACE LINKER:-z,relro LINKER:-z,now LINKER:-z,noexecstack)
  endif()
endfunction()
