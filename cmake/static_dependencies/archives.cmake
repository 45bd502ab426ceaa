# Installs a source package's copyright file, and the licences that it cites, for the wheel to carry.
function(install_licence package)
  set(copyright ${SOURCES}/${package}/debian/copyright)
  install(FILES ${copyright} RENAME ${package} DESTINATION share/licences)
  file(READ ${copyright} text)
  string(REGEX MATCHALL "common-licenses/[A-Za-z0-9.+-]*[A-Za-z0-9]" citations "${text}")
  foreach(cited IN LISTS citations)
    if(EXISTS ${SOURCES}/${cited})
      install(FILES ${SOURCES}/${cited} DESTINATION share/licences/common-licenses)
    endif()
  endforeach()
endfunction()

# Compiles and installs a library whose own build would do far more. FILES are patterns, and they
# and HEADERS start from the package's folder.
function(add_archive name package)
  cmake_parse_arguments(PARSE_ARGV 2 given "" "" "FILES;HEADERS")
  list(TRANSFORM given_FILES PREPEND ${SOURCES}/${package}/)
  list(TRANSFORM given_HEADERS PREPEND ${SOURCES}/${package}/)
  file(GLOB files ${given_FILES})
  add_library(${name} STATIC ${files})
  install(TARGETS ${name})
  install(FILES ${given_HEADERS} TYPE INCLUDE)
  install_licence(${package})
endfunction()

# Lets find_package(name) give `target` in the namespace `name`.
function(install_package name target)
  install(TARGETS ${target} EXPORT ${name} INCLUDES DESTINATION include)
  install(EXPORT ${name} NAMESPACE ${name}:: FILE ${name}Config.cmake DESTINATION lib/cmake/${name})
endfunction()
