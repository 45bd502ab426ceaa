#include "base/fail.hpp"
#include "formats/matlab/versions.hpp"

namespace tensorkeep::matlab {

void import_version73(const SourcePtr& /*source*/, Collector& /*out*/) {
  fail(ErrorCode::unsupported, "version 7.3 cannot be read. Save it again with `save -v7`");
}

}  // namespace tensorkeep::matlab
