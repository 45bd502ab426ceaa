#pragma once

#include "formats/state/from_pickle.hpp"
#include "tensorkeep/convert.hpp"
#include "tensorkeep/location.hpp"
#include "tensorkeep/open.hpp"
#include "tensorkeep/safetensors.hpp"

// Files of nested state: a saved state, or a pickle that is read as one.
namespace tensorkeep {

struct StateFile {
  SourcePtr stored;
  /// The same, or what it holds if it is compressed.
  SourcePtr content;
  /// As "torch". What no format claims is taken for safetensors.
  std::string_view format;

  bool is_inflated() const { return content != stored; }
  bool is_pickle() const { return format == "torch" || format == "pickle"; }
};

/// Inflates a compressed file.
StateFile state_file(const SourcePtr& source, const OpenOptions& options = {});
/// Throws unless the file is safetensors or a pickle.
void check_holds_state(const StateFile& file);
/// Whether it is compressed, and its start shows that it holds no state. It inflates only that.
bool is_compressed_but_no_state(const SourcePtr& source);

/// A safetensors file, or a saved state that more bytes follow, as when a program saves several
/// times to one open file. The result's source ends where the state does.
SafetensorsFile first_saved_state(const SourcePtr& source);

/// For a path that is a folder.
[[noreturn]] void fail_state_in_folder(std::string_view path);

struct OpenedPickle {
  /// A saved state, with no other files.
  Model model;
  state::PickledState pickle;
};

OpenedPickle open_pickled_state(const StateFile& file, const OpenOptions& options = {});

/// For a conversion to `output` that keeps the structure: a pickle, or a saved state with only its
/// stored names. Empty for flat safetensors. The model's history has the warnings.
std::optional<OpenedPickle> open_whole_state(const StateFile& file, const Location& input,
                                             const Location& output, OpenOptions options);

/// The first that is given of the options that change tensors or their names; empty if none is.
std::string_view flattening_option(const ConvertOptions& options);

}  // namespace tensorkeep
