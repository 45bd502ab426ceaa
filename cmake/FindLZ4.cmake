include(${CMAKE_CURRENT_LIST_DIR}/plain_library.cmake)
tensorkeep_find_plain_library(LZ4 lz4frame.h lz4)
