#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/tensor/read_batch.hpp"
#include "tensorkeep/transfer.hpp"

// Reading values in order to reduce them, in parallel and in fixed memory.
namespace tensorkeep {

/// One tensor, or two with equally many elements that are read side by side.
struct StripGroup {
  /// The tensor that errors name.
  std::optional<std::string_view> name;
  std::vector<Tensor> tensors;
  /// Strips start at multiples of this many elements. The default is whole bytes of any dtype.
  std::uint64_t unit = 8;
  /// The file that errors name, if they name no other.
  std::string_view file;
};

struct Strip {
  std::size_t group;
  Range elements;
  /// Those elements of each of the group's tensors.
  std::array<std::span<const std::byte>, 2> bytes;
};

using StripVisitor = std::function<void(const Strip&)>;

struct StripWork {
  /// All have the same number of tensors.
  std::span<const StripGroup> groups;
  /// Each sees every strip, from many threads, and sees a group only when the one before has seen
  /// all of that group. A group that fits in memory is read once for all of them.
  std::vector<StripVisitor> rounds;
  /// The strips of each group must come one after another, front to back.
  bool keeps_order = false;
};

/// Progress counts the bytes of each group's first tensor, once for each round.
Stats visit_strips(const StripWork& work, const TransferOptions& options);

/// A group for each tensor.
std::vector<StripGroup> groups_of(const TensorMap& tensors);

/// Runs `work`, and names the group's tensor and file in its errors.
template <class Work>
void as_group(const StripGroup& group, const Work& work) {
  with_file(group.file, [&] { read_as(group.name, work); });
}

}  // namespace tensorkeep
