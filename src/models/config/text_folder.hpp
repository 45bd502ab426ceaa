#pragma once

#include <map>
#include <memory>
#include <string>

#include "tensorkeep/folder.hpp"

namespace tensorkeep {

/// A folder that exists only in memory. The keys of `files` are paths inside it.
std::shared_ptr<const Folder> text_folder(std::string name,
                                          std::map<std::string, std::string> files);

}  // namespace tensorkeep
