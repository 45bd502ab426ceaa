# libhdf5's C library, with the filters that Debian's build has.
file(CONFIGURE OUTPUT aec/config.h CONTENT "#define HAVE_DECL___BUILTIN_CLZLL 1\n")
add_archive(aec libaec FILES src/decode.c src/encode*.c src/sz_compat.c
  HEADERS include/libaec.h include/szlib.h)
target_include_directories(aec PRIVATE ${PROJECT_BINARY_DIR}/aec ${SOURCES}/libaec/include)

# It is in a wheel twice, it only lists datasets, and no exception passes through it.
set(small "-Os -fno-asynchronous-unwind-tables -fno-unwind-tables -ffile-prefix-map=${SOURCES}/=")
set(left_out -DBUILD_SHARED_LIBS -DBUILD_TESTING -DHDF5_BUILD_CPP_LIB -DHDF5_BUILD_EXAMPLES
  -DHDF5_BUILD_HL_LIB -DHDF5_BUILD_TOOLS -DHDF5_BUILD_UTILS -DHDF5_ENABLE_EMBEDDED_LIBINFO)
list(TRANSFORM left_out APPEND =OFF)
ExternalProject_Add(hdf5
  SOURCE_DIR ${SOURCES}/hdf5
  DEPENDS aec z
  CMAKE_ARGS ${left_out}
    -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER} -DCMAKE_AR=${CMAKE_AR} -DCMAKE_RANLIB=${CMAKE_RANLIB}
    -DCMAKE_INSTALL_PREFIX=<INSTALL_DIR>/installed -DCMAKE_POSITION_INDEPENDENT_CODE=ON
    -DCMAKE_BUILD_TYPE=Release "-DCMAKE_C_FLAGS=${c_flags}"
    "-DCMAKE_C_FLAGS_RELEASE=${small} -DNDEBUG"
    -DHDF5_ENABLE_Z_LIB_SUPPORT=ON -DZLIB_INCLUDE_DIR=${SOURCES}/zlib
    -DZLIB_LIBRARY=$<TARGET_FILE:z>
    -DHDF5_ENABLE_SZIP_SUPPORT=ON -DSZIP_USE_EXTERNAL=ON -DSZIP_FOUND=ON
    -DSZIP_INCLUDE_DIR=${SOURCES}/libaec/include -DSZIP_STATIC_LIBRARY=$<TARGET_FILE:aec>
  LOG_CONFIGURE ON LOG_BUILD ON LOG_INSTALL ON LOG_OUTPUT_ON_FAILURE ON)
ExternalProject_Get_Property(hdf5 INSTALL_DIR)
install(FILES ${INSTALL_DIR}/installed/lib/libhdf5.a DESTINATION lib)
install(DIRECTORY ${INSTALL_DIR}/installed/include/ TYPE INCLUDE)
install_licence(hdf5)
