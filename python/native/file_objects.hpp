#pragma once

#include <memory>

#include "bindings.hpp"
#include "tensorkeep/output.hpp"
#include "tensorkeep/source.hpp"

// Python's file objects, as `tensorkeep._file_objects` wraps them. These calls need the GIL; what
// they return takes it when it needs it.
namespace tensorkeep::python {

/// False for a path, and for anything that should get a path's `TypeError`.
bool is_file_object(nb::handle object);

std::shared_ptr<const Source> file_object_source(nb::handle file);
std::unique_ptr<Output> file_object_output(nb::handle file);

// For a `source` that came from `file_object_source`:
/// The same bytes, read in parallel and without the GIL if they are a regular file's.
std::shared_ptr<const Source> reopened_if_plain(std::shared_ptr<const Source> source);
/// Moves the file's position to that offset of the source.
void leave_position_at(const Source& source, std::uint64_t offset);

}  // namespace tensorkeep::python
