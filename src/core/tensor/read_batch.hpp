#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/fail.hpp"
#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

/// Runs `read`, and names the tensor in its errors if it has a name.
template <class Read>
void read_as(const std::optional<std::string_view>& name, const Read& read) {
  if (name) {
    with_tensor(*name, read);
  } else {
    read();
  }
}

/// Collects reads of stored tensors, so that neighbours in a source cost one request.
class ReadBatch {
 public:
  /// Reads from `offset` within the extent. `name` must live until the next `flush`.
  void add(const std::optional<std::string_view>& name, Extent extent, std::uint64_t offset,
           std::span<std::byte> out) {
    if (extent.source != source_) {
      flush();
      source_ = std::move(extent.source);
    }
    requests_.push_back({extent.range.offset + offset, out});
    names_.push_back(&name);
  }

  /// The same for any tensor. One that is not stored as it is given is read at once.
  void add(const std::optional<std::string_view>& name, const Tensor& tensor, std::uint64_t offset,
           std::span<std::byte> out) {
    if (auto extent = tensor.extent()) return add(name, std::move(*extent), offset, out);
    read_as(name, [&] { tensor.read_bytes(offset, out); });
  }

  void flush() {
    if (requests_.empty()) return;
    try {
      source_->read(requests_);
    } catch (const Error&) {
      // Again one by one, so that the error names its tensor.
      for (std::size_t index = 0; index < requests_.size(); ++index) {
        read_as(*names_[index], [&] { source_->read({&requests_[index], 1}); });
      }
      throw;
    }
    requests_.clear();
    names_.clear();
  }

 private:
  std::shared_ptr<const Source> source_;
  std::vector<ReadRequest> requests_;
  std::vector<const std::optional<std::string_view>*> names_;
};

}  // namespace tensorkeep
