#pragma once

#include <map>

#include "formats/torch/storage.hpp"

namespace tensorkeep::pickle {

/// Whether a value is a tensor, an array of numbers or a storage, be it readable or not.
bool is_tensor(Value value);

/// Such as "float32", for the global `torch.float32`.
std::string dtype_name_from(Value dtype);
/// Whether a tensor's dict of flags has one set, such as "conj".
bool has_flag(Value flags, std::string_view name);
/// Such as `torch.FloatTensor`, which the first releases called and then gave a state.
bool is_tensor_class(std::string_view name);

/// Makes lazy tensors of the values of one graph, knowing their constructors by name.
class TensorReader {
 public:
  /// `find_storage` is empty for a plain pickle.
  TensorReader(const torch::FindStorage& find_storage, Imports& imports)
      : find_storage_(find_storage), imports_(imports) {}

  /// Throws `unsupported` for a kind of tensor that safetensors cannot hold.
  Tensor read(Value value) { return read(value, 0); }
  /// For a persistent id, or a storage that pickled itself.
  torch::Storage storage(Value value);
  ByteStrings& strings() { return strings_; }

 private:
  Tensor read(Value value, unsigned depth);
  Tensor call(const std::string& maker, Value arguments, unsigned depth);
  Tensor strided(Value arguments, std::size_t dtype_at, std::size_t flags_at);
  torch::Storage nested_storage(const std::shared_ptr<const Source>& bytes);

  const torch::FindStorage& find_storage_;
  Imports& imports_;
  ByteStrings strings_;
  std::map<const Source*, torch::Storage> nested_;
};

}  // namespace tensorkeep::pickle
