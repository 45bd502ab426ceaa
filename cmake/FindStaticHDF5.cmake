# libhdf5 as an archive, with the archives of the filters that it was built with. Systems that
# have no such archives get the shared libraries.
find_path(StaticHDF5_INCLUDE_DIR hdf5.h PATH_SUFFIXES hdf5/serial)
find_library(StaticHDF5_LIBRARY NAMES libhdf5_serial.a libhdf5.a hdf5)
find_library(StaticHDF5_ZLIB NAMES libz.a z)
find_library(StaticHDF5_SZ libsz.a)
find_library(StaticHDF5_AEC libaec.a)

if(StaticHDF5_INCLUDE_DIR)
  file(STRINGS ${StaticHDF5_INCLUDE_DIR}/H5public.h version_line REGEX "define H5_VERS_INFO")
  string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" StaticHDF5_VERSION "${version_line}")
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(StaticHDF5
  REQUIRED_VARS StaticHDF5_LIBRARY StaticHDF5_INCLUDE_DIR StaticHDF5_ZLIB)

if(StaticHDF5_FOUND AND NOT TARGET StaticHDF5::StaticHDF5)
  add_library(StaticHDF5::StaticHDF5 UNKNOWN IMPORTED)
  set_target_properties(StaticHDF5::StaticHDF5 PROPERTIES
    IMPORTED_LOCATION ${StaticHDF5_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${StaticHDF5_INCLUDE_DIR})
  foreach(archive StaticHDF5_SZ StaticHDF5_AEC StaticHDF5_ZLIB)
    if(${archive})
      target_link_libraries(StaticHDF5::StaticHDF5 INTERFACE ${${archive}})
    endif()
  endforeach()
endif()
