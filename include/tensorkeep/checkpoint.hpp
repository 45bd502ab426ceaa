#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/error.hpp"
#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

using Metadata = std::map<std::string, std::string>;

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Tensors with unique names, in the order they were added.
class TensorMap {
 public:
  /// Throws if the name is taken.
  void add(std::string name, Tensor tensor);

  /// Null if there is none. Valid until the next `add`.
  const Tensor* find(std::string_view name) const;
  /// Throws `not_found`.
  const Tensor& at(std::string_view name) const;

  const NamedTensor& operator[](std::size_t index) const { return entries_[index]; }
  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<NamedTensor> entries_;
  std::map<std::string, std::size_t, std::less<>> positions_;
};

/// Something in a file that is not among its tensors.
struct Skipped {
  std::string name;
  std::string reason;
  /// A tensor that cannot be read, such as a sparse one.
  bool is_tensor = false;
};

struct Packing;

/// A weight that is stored as codes and scales. docs/quantization.md lists the schemes.
struct QuantizedWeight {
  /// As in the float model.
  std::string name;
  /// Such as "GPTQ 4-bit" or "Q4_K".
  std::string scheme;
  /// Its shape, and the dtype that its own library decodes it to.
  TensorType type;
  /// Its values in a float dtype, lazily.
  std::function<Tensor(DType)> decode;
  /// The tensors of the checkpoint that it is made of.
  std::vector<std::string> parts;
  std::uint64_t stored_bytes = 0;
  /// Null for blocks such as GGUF's, whose one part already gives the decoded values.
  std::shared_ptr<const Packing> packing;
  /// The bytes of such blocks, little-endian.
  std::optional<Tensor> blocks;

  /// For each value, scales included.
  double bits() const {
    return 8 * static_cast<double>(stored_bytes) /
           static_cast<double>(std::max<std::uint64_t>(1, type.elements()));
  }
};

/// A tensor that a file's graph uses as a scale or a zero point, and that may be a part of no
/// `QuantizedWeight`. A cast leaves it alone.
struct OtherScale {
  std::string name;
  /// The tensor that it scales, in a layout that is not known. Empty if there is none to name.
  std::string codes;
};

/// A catalog of lazy tensors. Readers list them in storage order, which is the fastest to read.
struct Checkpoint {
  TensorMap tensors;
  /// A file with no metadata differs from one whose metadata has no keys.
  std::optional<Metadata> metadata;
  std::vector<Skipped> skipped;
  std::vector<QuantizedWeight> quantized;
  /// Why tensors that seem to be quantized are not all among `quantized`. They can still be read
  /// as they are stored.
  std::optional<Error> quantization_fault;
  std::vector<OtherScale> other_scales = {};
};

}  // namespace tensorkeep
