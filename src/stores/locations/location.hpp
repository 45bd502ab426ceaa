#pragma once

#include <memory>
#include <string>

#include "core/io/output_folder.hpp"
#include "core/safetensors/staged.hpp"
#include "tensorkeep/remote.hpp"
#include "tensorkeep/store.hpp"

// What the library asks of a location, each by way of its store. All refuse a scheme that no store
// serves.
namespace tensorkeep {

/// Asks the server what a URL stands for: a revision becomes a commit, and a folder gets a slash at
/// its end. The functions below take what this gives.
Location resolved(const Location& location);
/// What the user should be warned of about that answer, just after it; most often nothing.
std::string remark_on_resolving(const Location& given, const Location& answer);
/// `resolved` for a location that is to be a folder, and need not be one yet.
Location resolved_as_folder(const Location& location);

bool is_folder(const Location& location);
bool is_file(const Location& location);
/// Equal for two locations of one file or folder; empty if nothing is there.
std::string identity_of(const Location& location);
bool is_same_place(const Location& left, const Location& right);
/// Whether `file`, which `source_at` or a folder gave, has not been replaced since.
bool is_still_at(const Source& file, const Location& location);

std::shared_ptr<const Source> source_at(const Location& file, bool read_ahead = true);
std::shared_ptr<const Folder> folder_at(const Location& location, bool read_ahead = true);

/// The store for a location that is to be written. Throws if it can only be read.
const Store& check_writable(const Location& location);
/// Whether several files there can be replaced as if at once.
bool can_replace_together(const Location& folder);
/// Only `durable` and `on_wait` count among the options. What `on_wait` uses must outlive the
/// folder.
std::shared_ptr<OutputFolder> create_output_folder(const Location& folder, OutputOptions options);

/// All of `save` but naming the file. `core/safetensors/staged.hpp` has the same for folders.
Staged stage_file(const Checkpoint& checkpoint, const Location& file, const SaveOptions& options);
Staged stage_file(FilePlan plan, const Location& file, const SaveOptions& options);

}  // namespace tensorkeep
