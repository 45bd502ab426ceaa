#include "formats/matlab/sparse.hpp"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::matlab {
namespace {

constexpr std::uint64_t max_dense_bytes = 256 * mib;

using Indices = std::vector<std::uint64_t>;

Indices indices_of(const Tensor& tensor) {
  return converted(tensor, DType::u64).values<std::uint64_t>();
}

/// The row-major place of each entry.
Indices places_of(const Sparse& sparse, const Shape& shape) {
  Indices places = indices_of(sparse.rows);
  const Indices columns = indices_of(sparse.columns);
  std::vector<bool> is_taken(element_count(shape));
  const auto place = [&](std::uint64_t row, std::uint64_t column) {
    if (row >= shape[0] || column >= shape[1])
      fail_damaged("an entry lies outside its sparse matrix of {}", format_shape(shape));
    const std::uint64_t at = row * shape[1] + column;
    if (is_taken[at]) fail_damaged("its sparse matrix has two entries at [{}, {}]", row, column);
    is_taken[at] = true;
    return at;
  };
  if (sparse.has_coordinates) {
    for (std::size_t entry = 0; entry < places.size(); ++entry)
      places[entry] = place(places[entry] - 1, columns[entry] - 1);
    return places;
  }
  if (columns.size() <= shape[1] || columns[0] != 0 || columns[shape[1]] > places.size() ||
      !std::ranges::is_sorted(std::span(columns).first(shape[1] + 1)))
    fail_damaged("the columns of its sparse matrix do not match its entries");
  places.resize(columns[shape[1]]);
  for (std::uint64_t column = 0; column < shape[1]; ++column) {
    for (std::uint64_t entry = columns[column]; entry < columns[column + 1]; ++entry)
      places[entry] = place(places[entry], column);
  }
  return places;
}

void scatter(const Tensor& values, const Indices& places, std::span<std::byte> out) {
  if (values.type().elements() < places.size())
    fail_damaged("its sparse matrix has fewer values than entries");
  const std::size_t width = dtype_bits(values.dtype()) / 8;
  std::vector<std::byte> entries(places.size() * width);
  values.read_bytes(0, entries);
  std::ranges::fill(out, std::byte{0});
  for (std::size_t entry = 0; entry < places.size(); ++entry)
    std::copy_n(&entries[entry * width], width, &out[places[entry] * width]);
}

}  // namespace

void check_dense_size(const ArrayType& type) {
  if (type.shape.size() != 2) fail_damaged("it is sparse, and of {}", format_shape(type.shape));
  const std::uint64_t max_elements = max_dense_bytes * 8 / dtype_bits(type.dtype);
  if (type.shape[0] <= max_elements / std::max<std::uint64_t>(type.shape[1], 1)) return;
  fail(ErrorCode::unsupported,
       "it is a sparse matrix of {}, which would take more than {} with its zeros. Save what "
       "`find` gives for it",
       format_shape(type.shape), format_bytes(max_dense_bytes));
}

Parts densified(const ArrayType& type, const Sparse& sparse,
                const std::shared_ptr<DecodeCache>& cache) {
  check_dense_size(type);
  std::vector<Tensor> halves;
  halves.reserve(sparse.values.size());
  for (const Tensor& values : sparse.values) {
    halves.push_back(filled_tensor({type.dtype, type.shape}, cache, [=](std::span<std::byte> out) {
      scatter(converted(values, type.dtype), places_of(sparse, type.shape), out);
    }));
  }
  return parts_of(type, std::move(halves));
}

}  // namespace tensorkeep::matlab
