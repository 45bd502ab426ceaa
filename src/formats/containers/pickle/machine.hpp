#pragma once

#include "formats/containers/pickle/graph.hpp"

namespace tensorkeep::pickle {

/// As `read`, but passes over the arrays that joblib puts between operations, as `joblib.load`
/// does. `imports` also gets what `pickle.load` would find in them.
Graph read_as_joblib(Cursor& cursor, Imports& imports);

/// As `read`, for a file that is only a header and grows with the ranks that wrote it. Its size is
/// limited as a header's is, and each of its bytes allows two more steps.
Graph read_index(const std::shared_ptr<const Source>& source, Imports& imports);

}  // namespace tensorkeep::pickle
