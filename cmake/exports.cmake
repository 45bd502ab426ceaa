# Writes the linker's version script, which exports the C API and what the public C++ headers
# declare. Internal code shares their namespace, so the names are read from the headers, where
# clang-format starts each class and function at the margin.
#
# The C++ ABI holds only within one minor version. Its symbols carry that version, so the loader
# refuses a program that was built for another, while C programs go on working.
function(tensorkeep_write_exports script)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/tensorkeep/*.hpp)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})

  set(names "")
  foreach(header IN LISTS headers)
    file(READ ${header} text)
    string(REGEX REPLACE "//[^\n]*|\\[\\[[a-z_]+\\]\\] ?" "" text "${text}")
    string(REGEX MATCHALL "\n(class|struct) [A-Za-z0-9_]+ " classes "${text}")
    string(REGEX MATCHALL "\n[A-Za-z][^\n(;={]*\\(" functions "${text}")
    foreach(declaration IN LISTS classes functions)
      if(declaration MATCHES "([A-Za-z0-9_]+)[ (]$")
        list(APPEND names ${CMAKE_MATCH_1})
      endif()
    endforeach()
  endforeach()
  list(REMOVE_DUPLICATES names)

  set(patterns "")
  foreach(name IN LISTS names)
    string(LENGTH ${name} length)
    # Mangled: functions, const methods, and a class's virtual table and type information.
    foreach(kind N NK "T[VIS]N")
      string(APPEND patterns "    _Z${kind}10tensorkeep${length}${name}*;\n")
    endforeach()
  endforeach()

  file(CONFIGURE OUTPUT ${script} @ONLY CONTENT [[
TENSORKEEP_1 {
  global: tensorkeep_*;
  local: *;
};
TENSORKEEP_CXX_@PROJECT_VERSION_MAJOR@.@PROJECT_VERSION_MINOR@ {
  global:
@patterns@};
]])
endfunction()
