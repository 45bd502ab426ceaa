#include "formats/matlab/elements.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/matlab/sparse.hpp"
#include "formats/numpy/arrays.hpp"

namespace tensorkeep::matlab {
namespace {

constexpr std::uint32_t logical_flag = 1U << 9U;
constexpr std::uint32_t complex_flag = 1U << 11U;

enum class Class : std::uint8_t {
  cell = 1,
  structure,
  object,
  text,
  sparse,
  first_numeric,
  function = 16,
  opaque,
};
constexpr std::array numeric_classes{DType::f64, DType::f32, DType::i8,  DType::u8,  DType::i16,
                                     DType::u16, DType::i32, DType::u32, DType::i64, DType::u64};
constexpr auto number_tags = std::to_array<std::pair<std::uint32_t, DType>>({
    {1, DType::i8},
    {2, DType::u8},
    {3, DType::i16},
    {4, DType::u16},
    {5, DType::i32},
    {6, DType::u32},
    {7, DType::f32},
    {9, DType::f64},
    {12, DType::i64},
    {13, DType::u64},
});

struct Element {
  std::uint32_t tag;
  Range data;

  DType dtype() const {
    const auto* found = std::ranges::find(number_tags, tag, [](auto& row) { return row.first; });
    if (found == number_tags.end())
      fail_damaged("an element of the type {} stands where numbers should", tag);
    return found->second;
  }
  std::uint64_t count() const { return data.size / (dtype_bits(dtype()) / 8); }
};

/// Reads the elements from a cursor's position up to `end`.
class Elements {
 public:
  Elements(Cursor& cursor, std::endian order, std::uint64_t end)
      : cursor_(cursor), order_(order), end_(end), next_(cursor.position()) {}

  Range rest() const { return {next_, end_ - next_}; }
  void skip_rest() { move_to(end_); }

  /// Leaves the cursor at its data.
  Element next() {
    if (rest().size < tag_bytes) fail_damaged("it ends before all of its elements");
    move_to(next_);
    const auto word = cursor_.read<std::uint32_t>(order_);
    // Up to four bytes of data share the eight of their tag.
    const bool is_small = word >> 16U != 0;
    const std::uint64_t size = is_small ? word >> 16U : cursor_.read<std::uint32_t>(order_);
    const Range data{cursor_.position(), size};
    if (const std::uint64_t room = is_small ? 4 : end_ - data.offset; size > room) {
      fail_damaged("it is cut off: the element at offset {} should have {} bytes, and {} follow",
                   with_commas(next_), with_commas(size), with_commas(room));
    }
    next_ = std::min(end_, is_small ? next_ + tag_bytes : data.offset + round_up(size, tag_bytes));
    return {word & 0xFFFFU, data};
  }

  Elements next_matrix() {
    const Element element = next();
    if (element.tag != matrix_tag) {
      fail_damaged("the element at offset {} is of the type {}, and should be a matrix",
                   with_commas(element.data.offset - tag_bytes), element.tag);
    }
    return {cursor_, order_, element.data.exclusive_end()};
  }

  /// Valid until the next call.
  std::string_view next_bytes() { return cursor_.take(next().data.size); }

  std::string next_name() {
    const std::uint64_t size = next().data.size;
    if (size > max_name_bytes) fail_damaged("a name has {} bytes", with_commas(size));
    const std::string_view name = cursor_.take(size);
    return std::string(name.substr(0, name.find('\0')));
  }

  Shape next_integers(std::size_t at_most) {
    const Element element = next();
    const bool is_32_bit = element.dtype() == DType::i32 || element.dtype() == DType::u32;
    if (!is_32_bit || element.count() == 0 || element.count() > at_most)
      fail_damaged("the element before offset {} is no header of a matrix", with_commas(next_));
    check_limit(Limit::rank, element.count());
    Shape integers(element.count());
    for (std::uint64_t& each : integers) {
      each = cursor_.read<std::uint32_t>(order_);
      if (each >> 31U != 0) fail_damaged("the header of a matrix has a negative number");
    }
    return integers;
  }

 private:
  void move_to(std::uint64_t position) { cursor_.skip(position - cursor_.position()); }

  Cursor& cursor_;
  std::endian order_;
  std::uint64_t end_;
  std::uint64_t next_;
};

struct MatrixHeader {
  Class kind = Class::first_numeric;
  ArrayType type{DType::f64, {0, 0}};
  std::string name;

  bool is_full() const { return kind >= Class::first_numeric && kind < Class::function; }
};

MatrixHeader read_header(Elements& matrix) {
  MatrixHeader header;
  // `[]` in a cell or a field can have no elements at all.
  if (matrix.rest().size == 0) return header;
  const std::uint64_t flags = matrix.next_integers(2).front();
  header.kind = static_cast<Class>(flags & 0xFFU);
  if (header.kind != Class::opaque)
    header.type.shape = matrix.next_integers(std::numeric_limits<std::size_t>::max());
  header.name = matrix.next_name();
  header.type.is_complex = (flags & complex_flag) != 0;
  if ((flags & logical_flag) != 0) {
    header.type.dtype = DType::boolean;
  } else if (header.is_full()) {
    header.type.dtype = numeric_classes[(flags & 0xFFU) - static_cast<int>(Class::first_numeric)];
  }
  return header;
}

class Walker {
 public:
  Walker(Collector& out, const std::function<void(Array)>& visit) : out_(out), visit_(visit) {}

  void enter(Elements& matrix, const MatrixHeader& header, const std::string& path,
             std::size_t depth) {
    check_depth(depth);
    if (header.is_full() || header.kind == Class::sparse)
      return visit_({path, header.type, !header.is_full(), matrix.rest()});
    switch (header.kind) {
      case Class::cell:
        return enter_cell(matrix, header.type.shape, path, depth);
      case Class::object:
        matrix.next_name();
        return enter_struct(matrix, header.type.shape, path, depth);
      case Class::structure:
        return enter_struct(matrix, header.type.shape, path, depth);
      case Class::text:
        return out_.skip(path, "text");
      case Class::function:
        return out_.skip(path, "a function handle");
      case Class::opaque:
        matrix.next_name();  // "MCOS" or "java"
        return list_object(out_, path, matrix.next_name());
      default:
        out_.refuse(path, fmt::format("it is of the unknown class {}. Save it as a plain array",
                                      static_cast<int>(header.kind)));
    }
  }

 private:
  void enter_next(Elements& parent, const std::string& path, std::size_t depth) {
    with_tensor(path, [&] {
      Elements matrix = parent.next_matrix();
      enter(matrix, read_header(matrix), path, depth + 1);
    });
  }

  void enter_cell(Elements& matrix, const Shape& shape, const std::string& path,
                  std::size_t depth) {
    const std::uint64_t count = element_count(shape);
    if (count == 0) out_.skip(path, "an empty cell array");
    for (std::uint64_t index = 0; index < count; ++index)
      enter_next(matrix, element_path(path, shape, index), depth);
    check_finished(matrix);
  }

  void enter_struct(Elements& matrix, const Shape& shape, const std::string& path,
                    std::size_t depth) {
    const std::uint64_t width = matrix.next_integers(1).front();
    const std::string names(matrix.next_bytes());
    if (!names.empty() && (width == 0 || width > max_name_bytes || names.size() % width != 0))
      fail_damaged("its fields' names have {} bytes, and each should have {}", names.size(), width);
    const std::uint64_t count = names.empty() ? 0 : element_count(shape);
    if (count == 0) out_.skip(path, "an empty struct");
    for (std::uint64_t index = 0; index < count; ++index) {
      const std::string owner = count == 1 ? path : element_path(path, shape, index);
      for (std::size_t at = 0; at < names.size(); at += width) {
        const std::string_view name = std::string_view(names).substr(at, width);
        enter_next(matrix, fmt::format("{}.{}", owner, name.substr(0, name.find('\0'))), depth);
      }
    }
    check_finished(matrix);
  }

  static void check_finished(const Elements& matrix) {
    if (matrix.rest().size >= tag_bytes) fail_damaged("it has more elements than its shape");
  }

  Collector& out_;
  const std::function<void(Array)>& visit_;
};

Elements variable_at(Cursor& cursor, std::endian order) {
  return Elements(cursor, order, cursor.source()->size()).next_matrix();
}

}  // namespace

void for_each_array(Cursor& cursor, std::endian byte_order, Collector& out,
                    const std::function<void(Array)>& visit) {
  Elements matrix = variable_at(cursor, byte_order);
  const MatrixHeader header = read_header(matrix);
  // A variable with no name is the store behind function handles and objects.
  if (header.name.empty() && header.type.dtype == DType::u8) {
    out.skip("#subsystem#", "MATLAB's own data for objects");
  } else {
    with_tensor(header.name, [&] { Walker(out, visit).enter(matrix, header, header.name, 0); });
  }
  matrix.skip_rest();
}

std::optional<Array> as_full_array(Cursor& cursor, std::endian byte_order) {
  Elements matrix = variable_at(cursor, byte_order);
  MatrixHeader header = read_header(matrix);
  if (!header.is_full() || header.name.empty()) return std::nullopt;
  return Array{std::move(header.name), std::move(header.type), false, matrix.rest()};
}

Parts read_parts(const SourcePtr& source, std::endian byte_order, const Array& array,
                 const std::shared_ptr<DecodeCache>& cache) {
  const ArrayType& type = array.type;
  if (array.values.size == 0 && element_count(type.shape) == 0)
    return {type.part_count(), memory_tensor(type.part_type(), {})};
  Cursor cursor(source, array.values.offset);
  Elements elements(cursor, byte_order, array.values.exclusive_end());
  const auto numbers = [&](const Element& element, const Shape& shape) {
    if (element.data.size != byte_size(element.dtype(), shape)) {
      fail_damaged("{} bytes of {} do not make the shape {}", with_commas(element.data.size),
                   dtype_name(element.dtype()), format_shape(shape));
    }
    return numpy::dense_array({element.dtype(), byte_order}, shape, true, source,
                              element.data.offset);
  };
  if (!array.is_sparse) {
    std::vector stored{numbers(elements.next(), type.shape)};
    if (type.is_complex) stored.push_back(numbers(elements.next(), type.shape));
    return parts_of(type, std::move(stored));
  }
  const auto list = [&](const Element& element) { return numbers(element, {element.count()}); };
  Sparse sparse{list(elements.next()), list(elements.next()), {}};
  Element real = elements.next();
  if (type.dtype == DType::boolean && real.dtype() == DType::f64 && sparse.columns.bytes() > 0) {
    // MATLAB tags a logical matrix's values as doubles, and writes one byte for each.
    const auto starts = converted(sparse.columns, DType::u64).values<std::uint64_t>();
    constexpr std::uint32_t u8_tag = 2;
    if (real.count() < starts.back() || real.data.size % sizeof(double) != 0) real.tag = u8_tag;
  }
  sparse.values.push_back(list(real));
  if (type.is_complex) sparse.values.push_back(list(elements.next()));
  return densified(type, sparse, cache);
}

}  // namespace tensorkeep::matlab
