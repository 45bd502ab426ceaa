#include "formats/torch/sparse_tensor.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/memory.hpp"
#include "core/base/runs.hpp"
#include "core/kernels/cast.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::torch {
namespace {

constexpr std::uint64_t values_in_a_group = 1U << 14;

/// `sums[i] += terms[i]`, for `bytes` of them.
using Adder = void (*)(std::byte* sums, const std::byte* terms, std::size_t bytes);

template <class T>
void add_numbers(std::byte* sums, const std::byte* terms, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += sizeof(T)) {
    T sum{};
    T term{};
    std::memcpy(&sum, sums + at, sizeof sum);
    std::memcpy(&term, terms + at, sizeof term);
    sum = static_cast<T>(sum + term);
    std::memcpy(sums + at, &sum, sizeof sum);
  }
}

template <DType Half>
void add_halves(std::byte* sums, const std::byte* terms, std::size_t bytes) {
  constexpr std::size_t most = 256;
  std::array<std::byte, 4 * most> wide_sums;
  std::array<std::byte, 4 * most> wide_terms;
  for (std::size_t at = 0; at < bytes; at += 2 * most) {
    const std::size_t count = std::min(most, (bytes - at) / 2);
    cast_elements(Half, sums + at, DType::f32, wide_sums.data(), count);
    cast_elements(Half, terms + at, DType::f32, wide_terms.data(), count);
    add_numbers<float>(wide_sums.data(), wide_terms.data(), 4 * count);
    cast_elements(DType::f32, wide_sums.data(), Half, sums + at, count);
  }
}

void add_flags(std::byte* sums, const std::byte* terms, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; ++at) sums[at] |= terms[at];
}

Adder adder_for(DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::f64: return add_numbers<double>;
    case DType::f32: case DType::c64: return add_numbers<float>;
    case DType::f16: return add_halves<DType::f16>;
    case DType::bf16: return add_halves<DType::bf16>;
    case DType::i64: case DType::u64: return add_numbers<std::uint64_t>;
    case DType::i32: case DType::u32: return add_numbers<std::uint32_t>;
    case DType::i16: case DType::u16: return add_numbers<std::uint16_t>;
    case DType::i8: case DType::u8: return add_numbers<std::uint8_t>;
    case DType::boolean: return add_flags;
    default: break;
  }
  // clang-format on
  fail(ErrorCode::unsupported, "it is a sparse tensor of {}, which cannot be summed. Save it dense",
       dtype_name(dtype));
}

/// Keeps only the bounds of each group of entries. A read goes through the groups that touch its
/// box, which are few if the entries are in order.
class DensifiedTensor final : public Tensor::Impl {
 public:
  DensifiedTensor(const SparseParts& parts, std::string file)
      : Impl({parts.values.dtype(), parts.shape}),
        indices_(parts),
        add_(adder_for(type().dtype)),
        width_(dtype_bits(type().dtype) / 8),
        group_size_(std::max<std::uint64_t>(
            1, values_in_a_group / std::max<std::uint64_t>(1, element_count(indices_.cell())))),
        file_(std::move(file)),
        inputs_{values_by_entry(parts.values), parts.indices} {
    if (parts.starts) inputs_.push_back(*parts.starts);
  }

  void read(const Box& box, std::span<std::byte> out) const override {
    with_file(file_, [&] {
      const std::vector<Box>& groups = bounds();
      std::ranges::fill(out, std::byte{0});
      for (std::size_t group = 0; group < groups.size(); ++group) {
        if (touches(groups[group], box)) add_group(group * group_size_, box, out.data());
      }
    });
  }

  TensorInputs inputs() const override {
    return TensorInputs::of(inputs_, TensorInputs::Use::whole);
  }

 private:
  /// The first dimension counts the entries, and the others are those of a cell.
  Tensor values_by_entry(const Tensor& values) const {
    Shape shape = indices_.cell();
    shape.insert(shape.begin(), indices_.count());
    return reshape(values, shape);
  }

  std::uint64_t entries_from(std::uint64_t first) const {
    return std::min(group_size_, indices_.count() - first);
  }

  static bool touches(const Box& bounds, const Box& box) {
    for (std::size_t d = 0; d < bounds.start.size(); ++d) {
      if (bounds.start[d] >= box.start[d] + box.size[d] ||
          box.start[d] >= bounds.start[d] + bounds.size[d])
        return false;
    }
    return true;
  }

  const std::vector<Box>& bounds() const {
    const std::scoped_lock lock(mutex_);
    if (bounds_) return *bounds_;
    indices_.check_starts();
    std::vector<Box> all;
    for (std::uint64_t first = 0; first < indices_.count(); first += group_size_) {
      const std::uint64_t count = entries_from(first);
      const std::vector<std::uint64_t> origins = indices_.origins(first, count);
      Box& group = all.emplace_back();
      for (std::size_t d = 0; d < indices_.rank(); ++d) {
        const auto [least, most] =
            std::ranges::minmax(std::span(origins).subspan(d * count, count));
        group.start.push_back(least);
        group.size.push_back(most - least + indices_.cell()[d]);
      }
    }
    return bounds_.emplace(std::move(all));
  }

  void add_group(std::uint64_t first, const Box& box, std::byte* out) const {
    const std::size_t rank = indices_.rank();
    const std::uint64_t count = entries_from(first);
    const std::vector<std::uint64_t> origins = indices_.origins(first, count);
    // Of the dense dimensions, only the box's part is read.
    Shape cell = indices_.cell();
    Box wanted{{first}, {count}};
    for (std::size_t d = 0; d < cell.size(); ++d) {
      if (d >= rank) cell[d] = box.size[d];
      wanted.start.push_back(d < rank ? 0 : box.start[d]);
      wanted.size.push_back(cell[d]);
    }
    const Scratch values(element_count(wanted.size) * width_);
    inputs_.front().read(wanted, values.span());

    const std::uint64_t cell_bytes = element_count(cell) * width_;
    Overlap overlap{dense_strides(box.size, width_), dense_strides(cell, width_), Shape(rank),
                    rank == 0 ? cell_bytes : 0};
    if (rank > 0) overlap.run_bytes = static_cast<std::size_t>(overlap.cell_strides[rank - 1]);
    for (std::uint64_t entry = 0; entry < count; ++entry) {
      std::byte* sums = out;
      const std::byte* terms = values.data() + entry * cell_bytes;
      std::size_t d = 0;
      for (; d < rank; ++d) {
        const std::uint64_t origin = origins[d * count + entry];
        const std::uint64_t start = std::max(origin, box.start[d]);
        const std::uint64_t end = std::min(origin + cell[d], box.start[d] + box.size[d]);
        if (start >= end) break;
        overlap.size[d] = end - start;
        sums += (start - box.start[d]) * overlap.box_strides[d];
        terms += (start - origin) * overlap.cell_strides[d];
      }
      if (d == rank) add_overlap(overlap, 0, sums, terms);
    }
  }

  /// What a box and one entry have in common.
  struct Overlap {
    std::vector<std::int64_t> box_strides;
    std::vector<std::int64_t> cell_strides;
    /// Along the sparse dimensions.
    Shape size;
    /// For one index of the last of those.
    std::size_t run_bytes;
  };

  void add_overlap(const Overlap& overlap, std::size_t d, std::byte* sums,
                   const std::byte* terms) const {
    if (d + 1 >= overlap.size.size())
      return add_(sums, terms, overlap.run_bytes * (overlap.size.empty() ? 1 : overlap.size[d]));
    for (std::uint64_t index = 0; index < overlap.size[d]; ++index) {
      add_overlap(overlap, d + 1, sums + index * overlap.box_strides[d],
                  terms + index * overlap.cell_strides[d]);
    }
  }

  SparseIndices indices_;
  Adder add_;
  std::uint64_t width_;
  std::uint64_t group_size_;
  std::string file_;
  std::vector<Tensor> inputs_;
  mutable std::mutex mutex_;
  mutable std::optional<std::vector<Box>> bounds_;
};

}  // namespace

Tensor densified(const SparseParts& parts, std::string file) {
  return Tensor(std::make_shared<DensifiedTensor>(parts, std::move(file)));
}

}  // namespace tensorkeep::torch
