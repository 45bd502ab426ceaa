# What `cmake --install` gives C and C++ users. The shared library links its own dependencies, so
# neither the CMake package nor the pkg-config file names any. The wheel has none of these
# components: see python/native/CMakeLists.txt.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tensorkeep)
set(pkgconfig_folder ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(TENSORKEEP_CLI)
  install(TARGETS tensorkeep_cli COMPONENT cli)
endif()
install(TARGETS tensorkeep_shared EXPORT tensorkeep
  LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
  RUNTIME COMPONENT runtime
  ARCHIVE COMPONENT development
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES LICENSE TYPE DOC COMPONENT runtime)
install(DIRECTORY include/tensorkeep TYPE INCLUDE COMPONENT development)

install(EXPORT tensorkeep NAMESPACE tensorkeep:: FILE tensorkeepConfig.cmake
  DESTINATION ${package_folder} COMPONENT development)
write_basic_package_version_file(tensorkeepConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tensorkeepConfigVersion.cmake
  DESTINATION ${package_folder} COMPONENT development)

# Paths start from the file itself, so that the installed tree can move.
if(IS_ABSOLUTE ${pkgconfig_folder})
  set(pc_prefix ${CMAKE_INSTALL_PREFIX})
else()
  file(RELATIVE_PATH up /${pkgconfig_folder} /)
  string(REGEX REPLACE "/$" "" pc_prefix "\${pcfiledir}/${up}")
endif()
cmake_path(APPEND pc_libdir "\${prefix}" ${CMAKE_INSTALL_LIBDIR})
cmake_path(APPEND pc_includedir "\${prefix}" ${CMAKE_INSTALL_INCLUDEDIR})
configure_file(cmake/tensorkeep.pc.in tensorkeep.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tensorkeep.pc
  DESTINATION ${pkgconfig_folder} COMPONENT development)
