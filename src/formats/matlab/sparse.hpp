#pragma once

#include <memory>
#include <vector>

#include "formats/matlab/arrays.hpp"

namespace tensorkeep::matlab {

/// The entries of a sparse matrix, in tensors of one dimension and of any dtype.
struct Sparse {
  Tensor rows;
  Tensor columns;
  /// The real values, and then any imaginary ones.
  std::vector<Tensor> values;
  /// Version 4 gives each entry's row and column, from 1. Later versions count from 0, and
  /// `columns` has the first entry of each column and then the number of entries.
  bool has_coordinates = false;
};

/// Throws `unsupported` if the matrix would be too large with its zeros written out.
void check_dense_size(const ArrayType& type);
/// Throws as `check_dense_size` does.
Parts densified(const ArrayType& type, const Sparse& sparse,
                const std::shared_ptr<DecodeCache>& cache);

}  // namespace tensorkeep::matlab
