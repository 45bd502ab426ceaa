#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/runs.hpp"
#include "core/base/text.hpp"
#include "formats/hdf5/objects.hpp"
#include "formats/hdf5/storage.hpp"
#include "transforms/views/chunked_tensor.hpp"

namespace tensorkeep::hdf5 {
namespace {

using SourcePtr = std::shared_ptr<const Source>;

Tensor dense_tensor(TensorType type, SourcePtr source, std::uint64_t offset, std::endian order) {
  std::vector<std::int64_t> strides = dense_strides(type.shape, dtype_bits(type.dtype) / 8);
  return strided_tensor(std::move(type), {std::move(source), offset, std::move(strides), order});
}

TensorType type_of(const Dataset& dataset, Shape shape) {
  if (dataset.content == Content::complex) shape.push_back(2);
  return {dataset.dtype, std::move(shape)};
}

/// The little-endian number that stands for what was never written.
std::string fill_of(const Dataset& dataset) {
  const Storage& storage = *dataset.storage;
  std::string fill = storage.fill.substr(0, dtype_bits(dataset.dtype) / 8);
  if (storage.fill.size() != type_of(dataset, {}).bytes() || !storage.fill.ends_with(fill))
    fail(ErrorCode::unsupported, "some of it was never written, and has no fill value to use");
  if (storage.byte_order == std::endian::big) std::ranges::reverse(fill);
  return fill;
}

Tensor chunk_tensor(const Storage& storage, const Chunk& chunk, const TensorType& type,
                    const std::shared_ptr<DecodeCache>& cache) {
  Filters applied;
  for (std::size_t at = 0; at < storage.filters.size(); ++at) {
    if ((chunk.skipped_filters >> at & 1) == 0) applied.push_back(storage.filters[at]);
  }
  if (!fits(chunk.range.offset, chunk.range.size, storage.source->size())) {
    fail_damaged("its chunk at byte {} passes the file's end", with_commas(chunk.range.offset));
  }
  check_filters(applied, chunk.range.size, type.bytes());
  if (applied.empty())
    return dense_tensor(type, storage.source, chunk.range.offset, storage.byte_order);
  return decoded_tensor(
      type, cache,
      [type, applied, source = storage.source, range = chunk.range, order = storage.byte_order] {
        Buffer stored = allocate(range.size);
        source->read_at(range.offset, stored.span);
        Buffer values = with_file(
            source->name(), [&] { return undo_filters(applied, std::move(stored), type.bytes()); });
        return dense_tensor(type, memory_source(Bytes::of(std::move(values))), 0, order);
      });
}

Tensor tensor_of_chunks(const Dataset& dataset, const std::shared_ptr<DecodeCache>& cache) {
  const Storage& storage = *dataset.storage;
  const TensorType type = type_of(dataset, dataset.shape);
  const TensorType chunk_type = type_of(dataset, storage.chunk_shape);
  if (chunk_type.shape.size() != type.shape.size() || chunk_type.elements() == 0)
    fail(ErrorCode::corrupt, "its chunks do not suit its shape. Download or copy the file again");
  const Shape grid = grid_of(type.shape, chunk_type.shape);

  std::vector<Piece> pieces;
  pieces.reserve(storage.chunks.size());
  for (const Chunk& chunk : storage.chunks) {
    Shape start(grid.size());
    std::uint64_t cell = chunk.cell;
    for (std::size_t d = grid.size(); d-- > 0; cell /= grid[d])
      start[d] = cell % grid[d] * chunk_type.shape[d];
    pieces.push_back({std::move(start), chunk_tensor(storage, chunk, chunk_type, cache)});
  }
  const auto fill =
      pieces.size() < element_count(grid) ? std::optional(fill_of(dataset)) : std::nullopt;
  return chunked_tensor(type, chunk_type.shape, std::move(pieces), fill);
}

}  // namespace

Tensor tensor_of(const Dataset& dataset, const std::shared_ptr<DecodeCache>& cache) {
  const Storage& storage = *dataset.storage;
  if (!storage.refusal.empty())
    fail(ErrorCode::unsupported, "{}. Copy it into a dataset with default settings",
         abbreviate(storage.refusal));
  if (!has_values(dataset.content) || storage.layout == Layout::refused)
    fail(ErrorCode::unsupported, "each element is {}, for which there is no dtype",
         dataset.description);
  TensorType type = type_of(dataset, dataset.shape);
  if (type.bytes() == 0) return memory_tensor(std::move(type), {});
  if (storage.layout == Layout::unwritten)
    return constant_tensor(std::move(type), fill_of(dataset));
  if (storage.layout == Layout::chunked) return tensor_of_chunks(dataset, cache);
  if (storage.range.size != type.bytes()) {
    fail_damaged("it has {} bytes, and its shape needs {}", with_commas(storage.range.size),
                 with_commas(type.bytes()));
  }
  return dense_tensor(std::move(type), storage.source, storage.range.offset, storage.byte_order);
}

}  // namespace tensorkeep::hdf5
