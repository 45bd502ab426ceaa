#pragma once

#include <string_view>

#include "formats/collector.hpp"

namespace tensorkeep::pickle {

/// How joblib compressed a file until its release 0.10.
bool is_joblib_zfile(std::string_view start);
/// What such a file holds; any other source as it is.
SourcePtr without_joblib_zfile(const SourcePtr& source, const Collector& out);

/// The next pickle of a file that `pickle`, joblib or Paddle wrote, with the arrays of all three
/// as NumPy pickles them.
Graph read_plain_file(Cursor& cursor, Collector& out);

}  // namespace tensorkeep::pickle
