#pragma once

#include "formats/state/from_pickle.hpp"
#include "tensorkeep/open.hpp"

// Files of nested state: a saved state, or a pickle that is read as one.
namespace tensorkeep {

/// False for safetensors, and for what no format claims. Throws for any other format.
bool is_pickled_state(const SourcePtr& source, std::string_view format = {});

/// For a path that is a folder.
[[noreturn]] void fail_state_in_folder(std::string_view path);

struct OpenedPickle {
  /// A saved state, with no other files.
  Model model;
  state::PickledState pickle;
};

OpenedPickle open_pickled_state(const SourcePtr& source, const OpenOptions& options = {});

}  // namespace tensorkeep
