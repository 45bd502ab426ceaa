#pragma once

#include <bit>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "formats/containers/zip_member.hpp"
#include "formats/pickle/values.hpp"
#include "tensorkeep/tensor.hpp"

namespace tensorkeep::torch {

/// In elements.
struct View {
  std::uint64_t offset = 0;
  Shape shape;
  Shape strides;
};

struct StorageType {
  /// torch's name, such as "float32".
  std::string_view dtype;
  std::uint64_t element_bytes = 1;
};
/// For a class such as `torch.FloatStorage`.
StorageType storage_type(pickle::Value type);

/// Such as "torch.FloatStorage", with its type.
using StorageClass = std::pair<std::string_view, StorageType>;
/// Null for the newer dtypes, which have no class of their own.
const StorageClass* find_storage_class(std::string_view dtype);

struct Storage {
  StorageType type;
  std::shared_ptr<const Source> source;
  /// The same as `source`, if that is in a zip archive.
  std::shared_ptr<const ZipMember> member;
  std::endian byte_order = std::endian::little;
  /// The tar layout keeps whole tensors outside its pickle.
  std::optional<View> view;
  /// Where it was, such as "cpu" or "cuda:0".
  std::string device = {};
  /// For a part of another storage: that one's source, and how many bytes into it this starts.
  std::shared_ptr<const Source> whole = {};
  std::uint64_t start = 0;
};

/// Gives what a pickle's persistent id stands for.
using FindStorage = std::function<Storage(pickle::Value id)>;

/// A storage's key, which is text or a number.
std::string key_from(pickle::Value key);
/// A storage's device; empty if the pickle gives no short text.
std::string device_from(pickle::Value location);
/// `count` elements from the `first`.
Storage part_of(Storage storage, std::uint64_t first, std::uint64_t count);
/// `dtype` is torch's name, and may differ from the storage's.
Tensor view_of(const Storage& storage, std::string_view dtype, const View& view);

}  // namespace tensorkeep::torch
