set(tensorkeep_missing "")
set(tensorkeep_required "")

macro(tensorkeep_require package minimum debian_package)
  find_package(${package} CONFIG QUIET)
  if(NOT ${package}_FOUND)
    # Some, such as ZLIB, are found by a module of CMake's own.
    find_package(${package} MODULE QUIET)
  endif()
  list(APPEND tensorkeep_required ${debian_package})
  if(NOT ${package}_FOUND)
    list(APPEND tensorkeep_missing ${debian_package})
  elseif(${package}_VERSION AND ${package}_VERSION VERSION_LESS ${minimum})
    message(FATAL_ERROR "tensorkeep needs ${package} ${minimum} or newer, and found "
      "${${package}_VERSION}. Install a newer one, and name its prefix in CMAKE_PREFIX_PATH.")
  endif()
endmacro()

find_package(Threads REQUIRED)
tensorkeep_require(fmt 9.0 libfmt-dev)
tensorkeep_require(simdjson 3.0 libsimdjson-dev)
tensorkeep_require(hwy 1.0.3 libhwy-dev)
tensorkeep_require(ZLIB 1.2.11 zlib1g-dev)
# For its CRC, which is much faster than zlib's. zlib can inflate a stream piece by piece.
list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
tensorkeep_require(Deflate 1.0 libdeflate-dev)
tensorkeep_require(zstd 1.4 libzstd-dev)
tensorkeep_require(Snappy 1.1 libsnappy-dev)
tensorkeep_require(CLI11 2.1 libcli11-dev)
# The wheel carries the licences of these: see scripts/wheel_licences.py.
file(WRITE ${PROJECT_BINARY_DIR}/debian_packages.txt "${tensorkeep_required}")
if(TENSORKEEP_TESTS)
  tensorkeep_require(GTest 1.11 "libgtest-dev;libgmock-dev")
endif()

if(tensorkeep_missing)
  list(JOIN tensorkeep_missing " " packages)
  message(FATAL_ERROR "Libraries that tensorkeep needs are missing. On Debian or Ubuntu:\n"
    "  sudo apt-get install ${packages}\n")
endif()
