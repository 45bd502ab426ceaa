#include "formats/torch/sparse_indices.hpp"

#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::torch {
namespace {

constexpr std::uint64_t starts_at_once = 4096;

/// A stretch of I32 or I64. A negative index becomes a huge one.
void read_indices(const Tensor& indices, std::uint64_t first, std::span<std::uint64_t> out) {
  if (indices.dtype() == DType::i64)
    return indices.read_bytes(first * 8, std::as_writable_bytes(out));
  std::vector<std::int32_t> narrow(out.size());
  indices.read_bytes(first * 4, std::as_writable_bytes(std::span(narrow)));
  std::ranges::transform(narrow, out.begin(), [](std::int64_t each) { return each; });
}

bool holds_indices(const Tensor& tensor) {
  return tensor.dtype() == DType::i64 || tensor.dtype() == DType::i32;
}

Shape dimensions(const Shape& shape, std::size_t first, std::size_t end) {
  return {shape.begin() + static_cast<std::ptrdiff_t>(first),
          shape.begin() + static_cast<std::ptrdiff_t>(end)};
}

}  // namespace

SparseIndices::SparseIndices(const SparseParts& parts) : parts_(parts), cell_(parts.shape) {
  if (!holds_indices(parts.indices) || (parts.starts && !holds_indices(*parts.starts)))
    fail_damaged("its sparse indices are not integers of 32 or 64 bits");
  parts.starts ? describe_compressed() : describe_coordinates();
}

void SparseIndices::fail_shapes() const {
  fail_damaged("its sparse values {} and indices {} do not fit its shape {}",
               format_shape(parts_.values.shape()), format_shape(parts_.indices.shape()),
               format_shape(parts_.shape));
}

void SparseIndices::describe_coordinates() {
  const Shape& listed = parts_.indices.shape();
  if (listed.size() != 2 || listed[0] > cell_.size()) fail_shapes();
  rank_ = listed[0];
  count_ = listed[1];
  Shape values = dimensions(cell_, rank_, cell_.size());
  values.insert(values.begin(), count_);
  if (values != parts_.values.shape()) fail_shapes();
  std::fill_n(cell_.begin(), rank_, 1);
}

void SparseIndices::describe_compressed() {
  const Shape& shape = parts_.shape;
  Shape values = parts_.indices.shape();
  rank_ = values.size() + 1;
  if (values.empty() || rank_ > shape.size()) fail_shapes();
  const std::size_t batches = rank_ - 2;
  count_ = element_count(values);
  entries_each_ = values.back();
  std::fill_n(cell_.begin(), rank_, 1);
  for (std::size_t d = batches; parts_.has_blocks && d < rank_; ++d) {
    if (parts_.values.shape().size() <= d + 1) fail_shapes();
    cell_[d] = values.emplace_back(parts_.values.shape()[d + 1]);
    if (cell_[d] == 0 || shape[d] % cell_[d] != 0) fail_shapes();
  }
  values.insert(values.end(), shape.begin() + static_cast<std::ptrdiff_t>(rank_), shape.end());
  const std::size_t compressed = batches + (parts_.compresses_columns ? 1 : 0);
  starts_each_ = shape[compressed] / cell_[compressed] + 1;
  Shape starts = dimensions(shape, 0, batches);
  if (starts != dimensions(values, 0, batches) || values != parts_.values.shape()) fail_shapes();
  starts.push_back(starts_each_);
  if (starts != parts_.starts->shape()) fail_shapes();
}

void SparseIndices::check_starts() const {
  const std::uint64_t total = parts_.starts ? parts_.starts->type().elements() : 0;
  std::vector<std::uint64_t> starts;
  std::uint64_t before = 0;
  for (std::uint64_t first = 0; first < total; first += starts.size()) {
    starts.resize(std::min(16 * starts_at_once, total - first));
    read_indices(*parts_.starts, first, starts);
    for (std::size_t at = 0; at < starts.size(); ++at) {
      const std::uint64_t line = (first + at) % starts_each_;
      if ((line == 0 ? starts[at] != 0 : starts[at] < before) ||
          (line == starts_each_ - 1 && starts[at] != entries_each_)) {
        fail_damaged("its compressed sparse indices do not rise from 0 to {}, at index {}",
                     with_commas(entries_each_), with_commas(first + at));
      }
      before = starts[at];
    }
  }
}

/// The compressed row or column of each entry from the `first`, all in one matrix.
void SparseIndices::find_lines(std::uint64_t first, std::span<std::uint64_t> lines) const {
  const std::uint64_t base = first / entries_each_ * starts_each_;
  first %= entries_each_;
  std::uint64_t line = 0;
  for (std::uint64_t end = starts_each_ - 1; end - line > starts_at_once;) {
    const std::uint64_t middle = line + (end - line) / 2;
    std::uint64_t start = 0;
    read_indices(*parts_.starts, base + middle, {&start, 1});
    (start <= first ? line : end) = middle;
  }
  std::vector<std::uint64_t> ends;
  for (std::size_t done = 0; done < lines.size();) {
    ends.resize(std::min(starts_at_once, starts_each_ - 1 - line));
    if (ends.empty()) fail_damaged("its compressed sparse indices changed while they were read");
    read_indices(*parts_.starts, base + line + 1, ends);
    for (const std::uint64_t end : ends) {
      while (done < lines.size() && first + done < end) lines[done++] = line;
      ++line;
    }
  }
}

std::vector<std::uint64_t> SparseIndices::origins(std::uint64_t first, std::uint64_t size) const {
  std::vector<std::uint64_t> all(rank_ * size);
  const auto along = [&](std::size_t d) { return std::span(all).subspan(d * size, size); };
  if (parts_.starts) {
    const std::size_t compressed = rank_ - (parts_.compresses_columns ? 1 : 2);
    read_indices(parts_.indices, first, along(2 * rank_ - 3 - compressed));
    for (std::uint64_t done = 0, step = 0; done < size; done += step) {
      step = std::min(size - done, entries_each_ - (first + done) % entries_each_);
      find_lines(first + done, along(compressed).subspan(done, step));
      std::uint64_t batch = (first + done) / entries_each_;
      for (std::size_t d = rank_ - 2; d-- > 0; batch /= parts_.shape[d])
        std::ranges::fill(along(d).subspan(done, step), batch % parts_.shape[d]);
    }
  }
  for (std::size_t d = 0; d < rank_; ++d) {
    if (!parts_.starts) read_indices(parts_.indices, d * count_ + first, along(d));
    const std::uint64_t bound = parts_.shape[d] / cell_[d];
    for (std::uint64_t& index : along(d)) {
      if (index >= bound) {
        fail_damaged("its sparse index {} lies outside dimension {} of its shape {}",
                     static_cast<std::int64_t>(index), d, format_shape(parts_.shape));
      }
      index *= cell_[d];
    }
  }
  return all;
}

}  // namespace tensorkeep::torch
