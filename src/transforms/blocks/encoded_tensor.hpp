#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "core/kernels/loss.hpp"
#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

/// Adds up the losses of the threads that encode one weight.
class LossTally {
 public:
  void add(const Loss& loss);
  Loss total() const;

 private:
  mutable std::mutex mutex_;
  Loss total_;
};

/// A weight that is being quantized, for the report.
struct EncodedWeight {
  std::string name;
  std::string scheme;
  Shape shape;
  std::uint64_t bytes = 0;
  std::shared_ptr<LossTally> tally = std::make_shared<LossTally>();
};

/// Turns each stretch of `values` floats, a unit, into `bytes` bytes.
struct Encoding {
  std::uint64_t values;
  std::uint64_t bytes;
  /// Takes whole units from the `first`, and may overwrite them.
  std::function<Loss(std::uint64_t first, std::span<float> in, std::byte* out)> encode;
  /// What `encode` reads besides the floats, such as scales.
  std::vector<Tensor> other_inputs;
};

/// A tensor of `type` whose bytes are made from `floats` as they are read. A loss that is not
/// finite is an error. `tally` may be null.
Tensor encoded_tensor(TensorType type, Tensor floats, Encoding encoding,
                      std::shared_ptr<LossTally> tally);

/// The same tensor, but reading a NaN or an infinity from a wide float is an error.
Tensor finite_only(const Tensor& tensor);

}  // namespace tensorkeep
