#pragma once

#include <cstdint>

#include "formats/containers/pickle/graph.hpp"

// joblib pickles a description of each array, and puts the values right after it, between two
// operations. To misjudge their length is to miss operations that joblib runs, so only the forms
// that joblib and NumPy write are taken. Any other throws `unsupported`.
namespace tensorkeep::pickle {

struct JoblibArray {
  Id dtype = none_id;
  Id shape = none_id;
  bool fortran_order = false;
  /// Another pickle follows, and not `bytes`.
  bool has_objects = false;
  /// First come a byte with the padding's length, and the padding.
  bool is_padded = false;
  std::uint64_t bytes = 0;
};

/// The name of an instance's class, in any protocol; empty for other values.
std::string class_of(Value object);
/// Whether `name` is that of joblib's class `own_name`, or of its copy in an old scikit-learn.
bool is_joblib_class(std::string_view name, std::string_view own_name);
inline bool is_joblib_wrapper(Value object) {
  return is_joblib_class(class_of(object), "NumpyArrayWrapper");
}

/// For a wrapper that is about to be given `state`.
JoblibArray joblib_array(Value wrapper, Value state);
/// Throws if the pickle could have made a wrapper, or changed a dtype, unseen.
void check_joblib_graph(const Graph& graph);

}  // namespace tensorkeep::pickle
