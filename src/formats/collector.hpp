#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <string>

#include "containers/pickle/graph.hpp"
#include "io/folder.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep {

using SourcePtr = std::shared_ptr<const Source>;

/// Gathers what an importer finds, under names that are unique and valid in a safetensors file.
class Collector {
 public:
  /// With no `max_bytes`, the limit follows the size of the files. `folder` may be null.
  Collector(SourcePtr source, const Folder* folder, std::optional<std::uint64_t> max_bytes);
  /// With no limit, and no other files.
  Collector() = default;

  /// Another file of the same model. Throws if it is missing, or its name leaves the folder.
  SourcePtr open_beside(const std::string& name);
  const std::vector<SourcePtr>& files() const { return files_; }

  /// If `make` throws `unsupported`, the tensor is listed as a weight that cannot be read.
  /// The result is then null, and is otherwise valid until the next call.
  const NamedTensor* add(const std::string& path, const std::function<Tensor()>& make);
  /// Lists a weight that cannot be read.
  void refuse(const std::string& path, std::string reason);
  void add_metadata(std::string_view key, std::string_view value);
  void skip(const std::string& path, std::string reason);

  Checkpoint& checkpoint() { return checkpoint_; }
  /// Of every pickle that was read.
  pickle::Imports& imports() { return imports_; }

 private:
  std::string unique_name(const std::string& path);
  void count_name(const std::string& name);

  const Folder* folder_ = nullptr;
  std::vector<SourcePtr> files_;
  std::map<std::string, SourcePtr> opened_;
  std::uint64_t stored_bytes_ = 0;
  std::optional<std::uint64_t> max_bytes_ = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t bytes_ = 0;
  std::uint64_t name_bytes_ = 0;
  std::map<std::string, std::uint64_t> name_uses_{{"__metadata__", 1}};
  Checkpoint checkpoint_;
  pickle::Imports imports_;
};

}  // namespace tensorkeep
