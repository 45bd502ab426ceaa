#pragma once

#include <memory>
#include <string>

#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// The same bytes. The first read goes through all of them, and every read throws `corrupt` unless
/// their SHA-1 is `digest`, in lower-case hex.
std::shared_ptr<const Source> with_sha1(std::shared_ptr<const Source> source, std::string digest);

}  // namespace tensorkeep
