#pragma once

#include "core/base/text.hpp"
#include "tensorkeep/folder.hpp"

namespace tensorkeep {

/// Such as "1_Pooling", which Sentence Transformers lists in `modules.json`.
inline bool is_module_folder(const FolderEntry& entry) {
  return entry.is_folder && parse_count(entry.name.substr(0, entry.name.find('_')));
}

}  // namespace tensorkeep
