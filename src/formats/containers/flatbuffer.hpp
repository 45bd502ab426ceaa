#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorkeep/shape.hpp"
#include "tensorkeep/source.hpp"

// Reads a FlatBuffer in place, since one can be a whole model. Every offset is checked when it is
// followed, and a bad one throws `corrupt`. What comes from one root is for one thread.
namespace tensorkeep::flatbuffer {

/// A field's position in its table's schema, from 0. A union takes two: its type, then its table.
using Slot = unsigned;

class Pages;
class Tables;

/// A vector or a string that is absent is empty.
class Table {
 public:
  bool has(Slot slot) const { return place_of(slot) != 0; }

  /// For fields whose default is 0.
  template <class T>
  T number(Slot slot) const {
    T value{};
    if (const std::uint64_t place = place_of(slot); place != 0)
      copy(place, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  template <class T>
  std::vector<T> numbers(Slot slot) const {
    const Range range = short_array(slot, sizeof(T));
    std::vector<T> values(range.size / sizeof(T));
    copy(range.offset, std::as_writable_bytes(std::span(values)));
    return values;
  }

  /// One of a vector's numbers. `index` may come from the file.
  template <class T>
  T element(Slot slot, std::uint64_t index) const {
    T value{};
    copy(place_in(array(slot, sizeof(T)), sizeof(T), index),
         std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  /// A vector of 32-bit sizes. Throws if one is negative, or there are too many.
  Shape shape(Slot slot) const;
  /// Where the elements of a vector lie in the source. They are not read.
  Range array(Slot slot, std::uint64_t width = 1) const;
  /// A string, or the bytes of a vector.
  std::string text(Slot slot, std::uint64_t width = 1) const;
  std::optional<Table> table(Slot slot) const;
  /// Throws if it is absent.
  Table required(Slot slot) const;
  Tables tables(Slot slot) const;

 private:
  friend class Tables;
  friend Table root(std::shared_ptr<const Source> source);

  /// The table that the offset at `reference` leads to.
  Table(std::shared_ptr<Pages> pages, std::uint64_t reference);

  /// 0 if the field is absent.
  std::uint64_t place_of(Slot slot) const;
  static std::uint64_t place_in(Range array, std::uint64_t width, std::uint64_t index);
  Range short_array(Slot slot, std::uint64_t width) const;
  void copy(std::uint64_t offset, std::span<std::byte> out) const;

  std::shared_ptr<Pages> pages_;
  std::uint64_t start_ = 0;
  std::uint64_t vtable_ = 0;
  std::uint16_t vtable_bytes_ = 0;
};

class Tables {
 public:
  std::uint64_t size() const { return references_.size / 4; }
  /// `index` may come from the file.
  Table at(std::uint64_t index) const;

 private:
  friend class Table;
  Tables(std::shared_ptr<Pages> pages, Range references);

  std::shared_ptr<Pages> pages_;
  Range references_;
};

Table root(std::shared_ptr<const Source> source);

/// The four letters that name a schema, given a file's start. Empty if it is no FlatBuffer's.
std::string identifier(const std::string& start);

/// Throws `corrupt`, saying that the file is cut off, unless `range` is inside it.
void expect_inside(const Source& source, Range range);

}  // namespace tensorkeep::flatbuffer
