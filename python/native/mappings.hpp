#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/io/file_source.hpp"

namespace tensorkeep::python {

/// Hands out writable views of one file such that no two of them share memory. Needs the GIL.
class Mappings {
 public:
  Mappings(std::shared_ptr<const FileSource> file, std::size_t tensor_count);

  /// A view of `range`, which lies in the `tensor`th tensor. Empty if it should be read instead.
  std::optional<Buffer> view(std::size_t tensor, Range range);
  /// The mapping that serves each tensor's first view.
  const std::optional<Buffer>& whole() const { return whole_; }
  /// The file's own bytes, untouched by writes into views.
  const std::shared_ptr<const Source>& pristine();

 private:
  std::shared_ptr<const FileSource> file_;
  /// Serves each tensor's first view; later ones get a mapping of their own.
  std::optional<Buffer> whole_;
  std::vector<bool> viewed_;
  std::shared_ptr<const Source> pristine_;
};

}  // namespace tensorkeep::python
