#pragma once

#include <optional>
#include <vector>

#include "tensorkeep/tensor.hpp"

namespace tensorkeep::torch {

/// The parts of one of torch's sparse tensors.
struct SparseParts {
  Shape shape;
  Tensor values;
  /// For COO, a row of coordinates for each sparse dimension. Otherwise each entry's column, or
  /// its row if the columns are compressed.
  Tensor indices;
  /// For all but COO: the first entry of each row, or of each column, and then their count.
  std::optional<Tensor> starts = {};
  bool compresses_columns = false;
  bool has_blocks = false;
};

/// Where the entries of a sparse tensor lie. Each entry fills a box of the shape `cell()`.
class SparseIndices {
 public:
  /// Checks the shapes, and reads nothing.
  explicit SparseIndices(const SparseParts& parts);

  std::uint64_t count() const { return count_; }
  /// How many of the tensor's first dimensions an entry has coordinates in.
  std::size_t rank() const { return rank_; }
  const Shape& cell() const { return cell_; }

  /// Reads `starts` through, and throws `corrupt` unless they rise from 0 to the count.
  void check_starts() const;
  /// The first element of each of these entries: `size` coordinates for each dimension in turn.
  /// Throws `corrupt` for one outside the tensor. The starts must have been checked.
  std::vector<std::uint64_t> origins(std::uint64_t first, std::uint64_t size) const;

 private:
  void describe_coordinates();
  void describe_compressed();
  [[noreturn]] void fail_shapes() const;
  void find_lines(std::uint64_t first, std::span<std::uint64_t> lines) const;

  SparseParts parts_;
  std::uint64_t count_ = 0;
  std::size_t rank_ = 0;
  Shape cell_;
  /// For compressed layouts: how many entries, and how many starts, each matrix of a batch has.
  std::uint64_t entries_each_ = 0;
  std::uint64_t starts_each_ = 0;
};

}  // namespace tensorkeep::torch
