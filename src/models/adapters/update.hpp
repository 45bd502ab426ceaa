#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tensorkeep/tensor.hpp"

// What an adapter does to the weights of its base, whichever library wrote it.
namespace tensorkeep::adapters {

/// Adds `scale * up @ down` to a block of the weight. The weight is seen as it is stored, as a
/// matrix: a convolution's later dimensions are its columns, and the experts of a fused weight lie
/// below one another, each with an update of its own.
struct LowRank {
  /// Floats of [rows, rank] and [rank, columns].
  Tensor up;
  Tensor down;
  /// With alpha and the rank in it, and without the caller's scale.
  double scale = 1;
  /// Where the block starts.
  std::uint64_t first_row = 0;
  std::uint64_t first_column = 0;
  /// DoRA: the norm that each row of the block then gets, or each column.
  std::optional<Tensor> magnitude = {};
  bool normalizes_columns = false;
};

/// Adds `scale * values`, which have the weight's number of elements.
struct Difference {
  Tensor values;
  double scale = 1;
};

/// Takes the weight's place, or is a weight that the base lacks.
struct Replacement {
  Tensor values;
  /// It is the base's own parameter, and so also takes the place of the names that are tied to it.
  /// Otherwise it is a copy that was trained by itself.
  bool is_shared = false;
};

/// Takes the place of some rows of an embedding or a head.
struct TokenRows {
  std::vector<std::uint64_t> tokens;
  Tensor values;
};

struct Update {
  /// A tensor of the adapter that it comes from, for messages.
  std::string source;
  /// Its name in the base.
  std::string weight;
  /// In the order in which they apply to one weight.
  std::variant<Replacement, TokenRows, LowRank, Difference> change;
};

}  // namespace tensorkeep::adapters
