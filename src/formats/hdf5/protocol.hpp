#pragma once

#include <cstdint>

// What the lister and its parent say over the socket that is the lister's standard input.
//
// The parent sends the file's size. The lister sends messages, of which the last is not a `read`.
// A listing is made of numbers (8 bytes), strings (a size, then bytes) and lists (a count, then
// items). It has one record for each object, with the root first:
//
//   object     address, ObjectKind, links or a dataset, list of attributes
//   links      list of (name, LinkKind, the target's address)
//   attribute  name, list of strings, list of integers
//   dataset    Content, description, DType, is big-endian, list of dimensions,
//              list of referenced addresses, fill value (empty for none), Layout, and then
//     compact      the bytes
//     contiguous   offset, size
//     chunked      list of dimensions, list of (filter, its first setting),
//                  list of (row-major place in the grid, offset, size, mask of skipped filters)
//     refused      the reason
namespace tensorkeep::hdf5 {

enum class Say : std::uint8_t { read, listing, damage, cut_off, out_of_memory };

/// A `read` is answered with those bytes of the file. After the others come `size` bytes.
struct Message {
  std::uint64_t say = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

inline constexpr std::uint64_t no_address = ~std::uint64_t{0};

enum class ObjectKind : std::uint8_t { group, dataset, other };
enum class LinkKind : std::uint8_t { hard, soft, external };
enum class Layout : std::uint8_t { unwritten, compact, contiguous, chunked, refused };

enum class Content : std::uint8_t {
  /// Also h5py's bool, and other enums as their integers.
  numbers,
  /// Two members of one type: h5py's {r, i}, or MATLAB's {real, imag}.
  complex,
  /// Bytes that only an attribute explains, as unsigned integers of their size.
  opaque,
  references,
  text,
  /// A null dataspace, as `h5py.Empty` makes.
  nothing,
  other,
};

constexpr bool has_values(Content content) {
  return content == Content::numbers || content == Content::complex || content == Content::opaque;
}

}  // namespace tensorkeep::hdf5
