# A file's ending says where it is built; one with none of these is built everywhere.
if(TENSORKEEP_PLATFORM STREQUAL linux)
  set(endings posix linux standard)
elseif(TENSORKEEP_PLATFORM STREQUAL windows)
  set(endings windows plain standard)
else()
  set(endings posix plain portable)
endif()
set(sources file.cpp paths.cpp threads.cpp)
foreach(ending IN LISTS endings)
  file(GLOB more CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_LIST_DIR}
    ${CMAKE_CURRENT_LIST_DIR}/*_${ending}.cpp)
  list(APPEND sources ${more})
endforeach()

# POSIX has no way to ask about mounts, so these follow the system and not the platform.
list(REMOVE_ITEM sources mounts_linux.cpp child_linux.cpp confined_linux.cpp)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  list(APPEND sources mounts_linux.cpp)
elseif(NOT WIN32)
  list(APPEND sources mounts_bsd.cpp)
endif()
# Its other side, confined_linux.cpp, is a part of the HDF5 lister.
if(TENSORKEEP_HDF5)
  list(APPEND sources child_linux.cpp)
endif()

list(TRANSFORM sources PREPEND core/platform/ OUTPUT_VARIABLE platform_sources)
