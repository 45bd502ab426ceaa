#pragma once

#include <memory>
#include <string>

#include "io/folder.hpp"

namespace tensorkeep {

/// A file that is open only while it is read, for models that lie in thousands of them. A read
/// throws if its size is no longer `size`.
std::shared_ptr<const Source> lazy_file(std::shared_ptr<const Folder> folder, std::string name,
                                        std::uint64_t size);

}  // namespace tensorkeep
