#pragma once

#include <string>

namespace tensorkeep {

/// The schemes of URL that can be written to, for a message: "mem:// or s3://".
std::string writable_schemes();

}  // namespace tensorkeep
