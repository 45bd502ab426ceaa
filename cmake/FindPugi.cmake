# pugixml. Its archive is preferred, as loading one more library would slow every start.
include(${CMAKE_CURRENT_LIST_DIR}/plain_library.cmake)
tensorkeep_find_plain_library(Pugi pugixml.hpp libpugixml.a pugixml)
