#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

struct CastLosses;
struct Term;

/// A `weighted_sum` whose factors may not be known yet.
struct Mixture {
  /// Floats of one shape.
  std::vector<Tensor> terms;
  /// One F64 for each term. It may be a `reduced_tensor`.
  Tensor factors;
  DType dtype;
  /// Passes on a value that all terms share, if it is infinite or the factors add up to 1. So a
  /// frozen weight gains no rounding error, and a mask no NaN.
  bool keeps_shared = false;
  /// If not null, it counts what the rounding to `dtype` loses.
  std::shared_ptr<CastLosses> losses = {};
  /// If not empty, the file of each term, for errors that name none.
  std::vector<std::string> files = {};
};

Tensor mixed_tensor(Mixture mixture);

/// As `weighted_sum`, with `Mixture::losses`.
Tensor counting_sum(const std::vector<Term>& terms, std::shared_ptr<CastLosses> losses);

/// For `Mixture::factors`.
Tensor fixed_factors(std::vector<double> factors);

/// A tensor's values before they are rounded to its dtype, if it has a decoder, or else itself.
Tensor exact_values(const Tensor& tensor);

}  // namespace tensorkeep
