# ISA-L's CRCs and inflater. Its makefile builds only among its sources, so those are copied.
if(WIN32)
  set(platform host_cpu=x86_64 arch=mingw AS=nasm)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set(platform host_cpu=aarch64 arch=aarch64)
else()
  set(platform host_cpu=x86_64 arch=)
endif()
ExternalProject_Add(isal
  DOWNLOAD_COMMAND ${CMAKE_COMMAND} -E copy_directory ${SOURCES}/libisal <SOURCE_DIR>
  CONFIGURE_COMMAND ""
  BUILD_IN_SOURCE ON
  BUILD_COMMAND make --silent -f Makefile.unx lib "units=crc igzip" ${platform}
    "CC=${CMAKE_C_COMPILER} -fPIC ${c_flags}" AR=${CMAKE_AR}
  INSTALL_COMMAND ""
  LOG_BUILD ON LOG_OUTPUT_ON_FAILURE ON)
ExternalProject_Get_Property(isal SOURCE_DIR)
install(FILES ${SOURCE_DIR}/bin/isa-l.a RENAME libisal.a DESTINATION lib)
foreach(header crc crc64 igzip_lib types)
  install(FILES ${SOURCES}/libisal/include/${header}.h DESTINATION include/isa-l)
endforeach()
install_licence(libisal)
