#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/hdf5/protocol.hpp"
#include "tensorkeep/tensor.hpp"
#include "transforms/views/decoded_tensor.hpp"

// The groups and datasets of an HDF5 file. libhdf5 lists them in a child process, and the values
// are read here.
namespace tensorkeep::hdf5 {

/// A place in `File::objects`.
using ObjectId = std::uint64_t;
inline constexpr ObjectId no_object = static_cast<ObjectId>(-1);

/// Its elements in row-major order. Both lists are empty if it is neither text nor integers.
struct Attribute {
  std::vector<std::string> texts;
  std::vector<std::int64_t> integers;
};

struct Link {
  std::string name;
  /// Soft links are resolved. `no_object` for one that leads nowhere, or to another file.
  ObjectId target = no_object;
  bool is_soft = false;
  bool is_external = false;
};

/// Where a dataset's bytes lie.
struct Storage;

struct Dataset {
  Content content = Content::other;
  /// Such as "a compound type", for messages.
  std::string description;
  /// For numbers and opaque bytes, and of each half of a complex number.
  DType dtype = DType::u8;
  /// As HDF5 has it: row-major, and empty for a scalar.
  Shape shape;
  /// For references, each element's target in row-major order, or `no_object`.
  std::vector<ObjectId> references;
  /// Where its first bytes lie in the file, or 0. Datasets are read fastest in this order.
  std::uint64_t position = 0;
  std::shared_ptr<const Storage> storage;
};

struct Object {
  std::map<std::string, Attribute, std::less<>> attributes;
  bool is_group = false;
  /// A group's members, sorted by name. Links and references can form cycles.
  std::vector<Link> links;
  std::optional<Dataset> dataset;

  /// The first element of an attribute, if it is of that kind.
  std::optional<std::string_view> text(std::string_view attribute) const;
  std::optional<std::int64_t> integer(std::string_view attribute) const;
  /// Null if there is none.
  const Link* link(std::string_view name) const;
};

struct File {
  /// The root group is first. Each object is here once, however many links lead to it.
  std::vector<Object> objects;

  const Object& root() const { return objects.front(); }
  /// Follows a path such as "a/b". Null if nothing is there.
  const Object* find(const Object& group, std::string_view path) const;
};

/// Whether the signature is at the start, or after a user block. Quick, and starts no process.
bool is_hdf5(const Source& source);

/// Throws `corrupt` for a damaged file, and `unsupported` in a build without libhdf5.
File read_file(const std::shared_ptr<const Source>& source);

/// The lazy values of numbers or opaque bytes. Complex numbers get a last dimension of 2, with
/// the real part first. Throws `unsupported` for other content, and for storage or a filter that
/// cannot be read.
Tensor tensor_of(const Dataset& dataset, const std::shared_ptr<DecodeCache>& cache);

}  // namespace tensorkeep::hdf5
