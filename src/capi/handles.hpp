#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "capi/arguments.hpp"
#include "core/base/fail.hpp"
#include "tensorkeep/safetensors.hpp"
#include "tensorkeep/tensorkeep.h"

// What the opaque handles that several files use are made of.

struct tensorkeep_options {
  tensorkeep::SaveOptions value;
  tensorkeep::OpenOptions input;
};

struct tensorkeep_tensor {
  tensorkeep::Tensor value;
  /// Where it came from, for messages.
  std::string file;
  std::optional<std::string> name;
};

struct tensorkeep_checkpoint {
  tensorkeep_checkpoint(tensorkeep::Checkpoint checkpoint, std::string path)
      : value(std::move(checkpoint)), file(std::move(path)) {
    if (!value.metadata) return;
    metadata.reserve(value.metadata->size());
    for (const auto& entry : *value.metadata) metadata.push_back(&entry);
  }
  tensorkeep_checkpoint(const tensorkeep_checkpoint&) = delete;
  tensorkeep_checkpoint& operator=(const tensorkeep_checkpoint&) = delete;

  tensorkeep::Checkpoint value;
  /// For messages.
  std::string file;
  /// The entries of `value.metadata`, which a map cannot give by index.
  std::vector<const tensorkeep::Metadata::value_type*> metadata;
};

namespace tensorkeep::capi {

const SaveOptions& or_defaults(const tensorkeep_options* options);

/// Runs `work` on the checkpoint, and names its file in any error.
template <class Work>
auto with_handle(const tensorkeep_checkpoint* checkpoint, const Work& work) {
  return with_file(required(checkpoint, "checkpoint")->file,
                   [&] { return work(checkpoint->value); });
}

}  // namespace tensorkeep::capi
