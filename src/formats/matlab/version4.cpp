#include <algorithm>
#include <array>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/matlab/sparse.hpp"
#include "formats/matlab/versions.hpp"
#include "formats/numpy/arrays.hpp"

namespace tensorkeep::matlab {
namespace {

constexpr std::array precisions{DType::f64, DType::f32, DType::i32,
                                DType::i16, DType::u16, DType::u8};

enum class Kind : std::uint8_t { full, text, sparse };
/// Little- and big-endian IEEE come first. Then VAX D, VAX G and Cray.
constexpr std::uint32_t ieee_machines = 2;
constexpr std::uint32_t machines = 5;

struct Matrix {
  std::string name;
  Kind kind = Kind::full;
  bool is_ieee = true;
  numpy::Element element;
  ArrayType type;
  std::uint64_t offset = 0;

  std::uint64_t half_bytes() const { return byte_size(element.dtype, type.shape); }
};

/// Leaves `cursor` at the next matrix.
Matrix read_matrix(Cursor& cursor) {
  const std::uint64_t start = cursor.position();
  // Its decimal digits are the machine, a zero, the precision and the kind.
  auto code = cursor.read<std::uint32_t>();
  const std::endian order = code < machines * 1000 ? std::endian::little : std::endian::big;
  if (order == std::endian::big) code = __builtin_bswap32(code);
  const auto next = [&] { return cursor.read<std::uint32_t>(order); };
  const Shape shape{next(), next()};
  const std::uint32_t is_complex = next();
  const std::uint32_t name_bytes = next();
  const std::uint32_t machine = code / 1000;
  const std::uint32_t precision = code % 1000 / 10;
  if (machine >= machines || precision >= precisions.size() ||
      code % 10 > static_cast<unsigned>(Kind::sparse) || (shape[0] | shape[1]) >> 31U != 0 ||
      is_complex > 1 || name_bytes == 0 || name_bytes > max_name_bytes)
    fail_damaged("no matrix of version 4 starts at offset {}", with_commas(start));
  const std::string_view name = cursor.take(name_bytes);
  Matrix matrix{std::string(name.substr(0, name.find('\0'))),
                static_cast<Kind>(code % 10),
                machine < ieee_machines,
                {precisions[precision], machine == 1 ? std::endian::big : order},
                {DType::f64, shape, is_complex == 1},
                cursor.position()};
  with_tensor(matrix.name, [&] {
    cursor.skip(checked_mul<std::uint64_t>(matrix.half_bytes(), 1 + is_complex));
  });
  return matrix;
}

Parts full_parts(const SourcePtr& source, const Matrix& matrix) {
  const auto half = [&](std::uint64_t offset) {
    return numpy::dense_array(matrix.element, matrix.type.shape, true, source, offset);
  };
  std::vector stored{half(matrix.offset)};
  if (matrix.type.is_complex) stored.push_back(half(matrix.offset + matrix.half_bytes()));
  return parts_of(matrix.type, std::move(stored));
}

/// A table of rows, columns, real values and any imaginary ones. Its last row has the shape.
void add_sparse(const SourcePtr& source, const Matrix& table, Collector& out) {
  const std::uint64_t rows = table.type.shape[0];
  const std::uint64_t columns = table.type.shape[1];
  if (rows == 0 || (columns != 3 && columns != 4) || table.type.is_complex)
    fail_damaged("its sparse entries are in a table of {}", format_shape(table.type.shape));
  const auto cells = [&](std::uint64_t column, std::uint64_t first, std::uint64_t count) {
    const std::uint64_t offset = byte_size(table.element.dtype, Shape{column * rows + first});
    return numpy::dense_array(table.element, {count}, true, source, table.offset + offset);
  };
  const auto entries = [&](std::uint64_t column) { return cells(column, 0, rows - 1); };
  const auto size = [&](std::uint64_t column) {
    return converted(cells(column, rows - 1, 1), DType::u64).values<std::uint64_t>().front();
  };
  const ArrayType type{DType::f64, {size(0), size(1)}, columns == 4};
  Sparse sparse{entries(0), entries(1), {entries(2)}, true};
  if (type.is_complex) sparse.values.push_back(entries(3));
  add_array(out, table.name, type, [&] { return densified(type, sparse, out.cache()); });
}

}  // namespace

bool is_version4(const Probe& file) {
  if (file.start.find('\0') >= 4) return false;
  Cursor cursor(file.source);
  const Matrix first = read_matrix(cursor);
  const auto is_visible = [](char letter) { return letter >= ' ' && letter <= '~'; };
  constexpr std::uint64_t name_offset = 20;
  return !first.name.empty() && name_offset + first.name.size() + 1 == first.offset &&
         std::ranges::all_of(first.name, is_visible);
}

void import_version4(const SourcePtr& source, Collector& out) {
  for (Cursor cursor(source); cursor.remaining() > 0;) {
    const Matrix matrix = read_matrix(cursor);
    if (matrix.kind == Kind::text) {
      out.skip(matrix.name, "text");
    } else if (!matrix.is_ieee) {
      out.refuse(matrix.name, "its numbers are a VAX's or a Cray's. Save it again with MATLAB");
    } else if (matrix.kind == Kind::sparse) {
      with_tensor(matrix.name, [&] { add_sparse(source, matrix, out); });
    } else {
      add_array(out, matrix.name, matrix.type, [&] { return full_parts(source, matrix); });
    }
  }
}

}  // namespace tensorkeep::matlab
