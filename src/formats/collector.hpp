#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <set>
#include <string>

#include "core/base/text.hpp"
#include "core/io/folder.hpp"
#include "formats/containers/pickle/graph.hpp"
#include "formats/weight_layout.hpp"
#include "tensorkeep/checkpoint.hpp"
#include "tensorkeep/open_options.hpp"
#include "tensorkeep/report.hpp"
#include "transforms/views/decoded_tensor.hpp"

namespace tensorkeep {

namespace layout {
struct Roles;
}

using SourcePtr = std::shared_ptr<const Source>;
using FolderPtr = std::shared_ptr<const Folder>;

/// Gathers what an importer finds, under names that are unique and valid in a safetensors file.
class Collector {
 public:
  /// `source` is null for a model that is a whole folder, and `folder` for a file by itself.
  Collector(const SourcePtr& source, FolderPtr folder, OpenOptions options);
  /// With no limit, and no other files.
  Collector() = default;

  const OpenOptions& options() const { return options_; }
  /// Throws if there is none.
  const Folder& folder() const;
  /// Null if there is none.
  const FolderPtr& shared_folder() const { return folder_; }
  /// Another file of the same model. Throws if it is missing, or its name leaves the folder.
  SourcePtr open_beside(const std::string& name);
  const std::vector<ModelFile>& files() const { return files_; }
  const std::shared_ptr<DecodeCache>& cache() const { return cache_; }

  /// If `make` throws `unsupported`, the tensor is listed as a weight that cannot be read.
  /// The result is then null, and is otherwise valid until the next call.
  const NamedTensor* add(const std::string& path, const std::function<Tensor()>& make);
  /// Says that `parts`, which were added and start with the codes, are one weight of floats.
  void add_quantized(std::string scheme, std::vector<std::string> parts, TensorType type,
                     std::function<Tensor(DType)> decode, WeightLayout layout);
  /// Says that a tensor is a scale or a zero point that may be in no such weight: of `codes`, in a
  /// layout that is not known, or else of activations.
  void add_scale(const std::string& name, const std::string& codes = {});
  /// Lists a weight that cannot be read.
  void refuse(const std::string& path, std::string reason);
  void add_metadata(std::string_view key, std::string_view value);
  void skip(const std::string& path, std::string reason);
  /// For what may make the model differ from the one that was saved.
  void warn(const std::string& name, std::string reason) {
    warnings_.push_back({as_utf8(name), std::move(reason)});
  }
  const std::vector<Note>& warnings() const { return warnings_; }

  /// Says how to find where the tensors belong in PyTorch's modules.
  void set_roles(layout::Roles roles);
  /// Null if the importer gave none.
  const std::shared_ptr<const layout::Roles>& roles() const { return roles_; }

  Checkpoint& checkpoint() { return checkpoint_; }
  /// The imports of every pickle that was read.
  pickle::Imports& imports() { return imports_; }

 private:
  std::string unique_name(const std::string& path);
  void count_name(const std::string& name);

  FolderPtr folder_;
  OpenOptions options_{.max_bytes = std::numeric_limits<std::uint64_t>::max()};
  std::shared_ptr<DecodeCache> cache_ = make_decode_cache();
  std::string first_name_;
  std::vector<ModelFile> files_;
  std::map<std::string, SourcePtr> opened_;
  std::uint64_t stored_bytes_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t name_bytes_ = 0;
  std::map<std::string, std::uint64_t> name_uses_{{"__metadata__", 1}};
  std::set<std::pair<std::string, std::string>> scales_;
  Checkpoint checkpoint_;
  std::vector<Note> warnings_;
  pickle::Imports imports_;
  std::shared_ptr<const layout::Roles> roles_;
};

}  // namespace tensorkeep
