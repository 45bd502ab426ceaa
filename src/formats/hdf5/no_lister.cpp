// Takes the place of run_lister.cpp in a build without libhdf5.

#include "core/base/fail.hpp"
#include "formats/hdf5/run_lister.hpp"

namespace tensorkeep::hdf5 {

std::string run_lister(const Source& /*source*/) {
  fail(ErrorCode::unsupported,
       "it is an HDF5 file, and this tensorkeep was built without libhdf5. Install the wheel, or "
       "install libhdf5-dev and build with -DTENSORKEEP_HDF5=ON");
}

}  // namespace tensorkeep::hdf5
