#pragma once

#include "app/scan/entries.hpp"
#include "tensorkeep/scan.hpp"

namespace tensorkeep::scanning {

/// Examines one file and all that is inside it. A fault is reported, not thrown.
ScanReport scan_entry(const Entry& entry, const ScanOptions& options);

}  // namespace tensorkeep::scanning
