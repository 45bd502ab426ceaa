#include "base/fail.hpp"
#include "formats/format.hpp"

namespace tensorkeep {
namespace {

bool probe(const Probe& /*file*/) { return false; }

void import_file(const SourcePtr& /*source*/, Collector& /*out*/) {
  fail(ErrorCode::unsupported, "this format cannot be read yet");
}

}  // namespace

const Format keras_format{"keras", "Keras 1 to 3, and plain HDF5", ".h5 .hdf5 .keras .weights.json",
                          probe, import_file};

}  // namespace tensorkeep
