#include "base/fail.hpp"
#include "formats/format.hpp"

namespace tensorkeep {
namespace {

bool probe(const Probe& /*file*/) { return false; }

void import_file(const SourcePtr& /*source*/, Collector& /*out*/) {
  fail(ErrorCode::unsupported, "this format cannot be read yet");
}

}  // namespace

const Format executorch_format{"executorch", "ExecuTorch programs and data", ".pte .ptd", probe,
                               import_file};

}  // namespace tensorkeep
