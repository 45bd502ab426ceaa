// Takes the place of run_lister.cpp in a build without libhdf5.

#include "core/base/fail.hpp"
#include "formats/hdf5/run_lister.hpp"

namespace tensorkeep::hdf5 {

std::string run_lister(const Source& /*source*/) {
  fail(ErrorCode::unsupported,
       "this is an HDF5 file, and this tensorkeep was built without libhdf5, which only Linux can "
       "have. Convert the file on Linux, with the wheel or a build with -DTENSORKEEP_HDF5=ON");
}

}  // namespace tensorkeep::hdf5
