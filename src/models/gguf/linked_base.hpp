#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "models/adapters/read_adapter.hpp"
#include "models/architectures/architecture.hpp"
#include "models/gguf/links.hpp"

namespace tensorkeep::adapters {

/// A weight of the base, or one expert's share of it.
struct LinkedWeight {
  Link link;
  std::uint64_t expert = 0;
};

/// The base of an adapter that has Transformers' names, as far as its config describes it.
class LinkedBase {
 public:
  /// From the config in `folder`.
  LinkedBase(const Folder& folder, const Model& adapter);
  /// From the keys of a GGUF model. It has only the weights that this model has, and a head.
  LinkedBase(const Model& gguf, const Model& adapter);

  /// llama.cpp's name for the architecture.
  const std::string& gguf_name() const { return gguf_name_; }
  /// Whether llama.cpp computes the head from the embedding's tensor.
  bool shares_embedding() const { return shares_embedding_; }

  /// The adapter's updates, under Transformers' names.
  const Adapter& adapter() const { return adapter_; }
  /// Throws if the base has no weight for the update.
  const LinkedWeight& weight_of(const Update& update) const;

 private:
  /// `gguf` is null unless the base is a GGUF model.
  void read(const Model& adapter, const std::string& config, const TensorMap* gguf);

  std::unique_ptr<families::Architecture> architecture_;
  std::string gguf_name_;
  bool shares_embedding_ = false;
  std::map<std::string, LinkedWeight> weights_;
  Adapter adapter_;
};

/// False for an encoder.
bool has_head(const families::Layout& layout);

/// Throws unless `folder` has the config of a family that llama.cpp runs.
std::unique_ptr<families::Architecture> gguf_architecture_in(const Folder* folder);

}  // namespace tensorkeep::adapters
