#include "base/fail.hpp"
#include "formats/format.hpp"

namespace tensorkeep {
namespace {

bool probe(const Probe& /*file*/) { return false; }

void import_file(const SourcePtr& /*source*/, Collector& /*out*/) {
  fail(ErrorCode::unsupported, "this format cannot be read yet");
}

}  // namespace

const Format orbax_format{"orbax", "Orbax checkpoints", "", probe, import_file};

}  // namespace tensorkeep
