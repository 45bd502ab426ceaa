#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/base/per_process.hpp"
#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

/// The two matrices of a low-rank product in F32, laid out for `add_product`.
struct LoadedFactors {
  std::vector<float> up;
  std::vector<float> down;
  std::size_t down_stride = 0;
};

/// Every read of a weight needs all of its factors, so the latest ones stay in memory: 32 MiB of
/// them in the process, or the last two if they are larger.
class Factors {
 public:
  /// Floats of [rows, rank] and [rank, columns]. `name` and `file` are for errors.
  Factors(Tensor up, Tensor down, std::string name, std::string file);
  Factors(const Factors&) = delete;
  Factors& operator=(const Factors&) = delete;
  ~Factors();

  const Tensor& up() const { return up_; }
  const Tensor& down() const { return down_; }
  std::uint64_t rows() const { return up_.shape()[0]; }
  std::uint64_t rank() const { return up_.shape()[1]; }
  std::uint64_t columns() const { return down_.shape()[1]; }

  /// Throws if a value is not finite.
  std::shared_ptr<const LoadedFactors> load() const;

 private:
  Tensor up_;
  Tensor down_;
  std::string name_;
  std::string file_;
  /// Held while they are read, so that the threads that share a weight read them once.
  mutable PerProcess<std::timed_mutex> loading_;
};

}  // namespace tensorkeep
