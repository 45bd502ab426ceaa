#include <algorithm>
#include <utility>

#include <set>
#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/long_reads.hpp"
#include "transforms/views/overlap.hpp"

namespace tensorkeep {
namespace {

class AssembledTensor final : public Tensor::Impl {
 public:
  AssembledTensor(TensorType type, std::vector<Piece> pieces)
      : Impl(std::move(type)), pieces_(std::move(pieces)) {
    inputs_.reserve(pieces_.size());
    for (const Piece& piece : pieces_) inputs_.push_back(piece.tensor);
  }

  void read(const Box& box, std::span<std::byte> out) const override {
    poll_in_long_read();
    for (const Piece& piece : pieces_) read_overlap(piece, box, out);
  }
  TensorInputs inputs() const override {
    return TensorInputs::of(inputs_, TensorInputs::Use::whole);
  }

 private:
  std::vector<Piece> pieces_;
  std::vector<Tensor> inputs_;
};

void check_inside(const TensorType& type, const Piece& piece) {
  const Shape& size = piece.tensor.shape();
  bool inside = piece.tensor.dtype() == type.dtype && size.size() == type.shape.size() &&
                piece.start.size() == size.size();
  for (std::size_t d = 0; inside && d < size.size(); ++d)
    inside = fits(piece.start[d], size[d], type.shape[d]);
  if (inside) return;
  fail(ErrorCode::corrupt,
       "a piece of {} {} at {} does not fit in {} {}. The files are from different saves",
       dtype_name(piece.tensor.dtype()), format_shape(size), format_shape(piece.start),
       dtype_name(type.dtype), format_shape(type.shape));
}

/// The dimension along which the pieces start at the most places.
std::size_t most_cut_dimension(std::size_t rank, const std::vector<Piece>& pieces) {
  std::vector<std::size_t> places(rank);
  for (std::size_t d = 0; d < rank; ++d) {
    std::set<std::uint64_t> starts;
    for (const Piece& piece : pieces) starts.insert(piece.start[d]);
    places[d] = starts.size();
  }
  return static_cast<std::size_t>(std::ranges::max_element(places) - places.begin());
}

/// None of `pieces` is empty. A sweep along one dimension compares each only with its neighbours.
void check_cover(const TensorType& type, std::vector<Piece> pieces) {
  const std::size_t d = most_cut_dimension(type.shape.size(), pieces);
  if (!type.shape.empty())
    std::ranges::stable_sort(pieces, {}, [d](const Piece& piece) { return piece.start[d]; });
  std::uint64_t covered = 0;
  for (auto piece = pieces.begin(); piece != pieces.end(); ++piece) {
    const Box box{piece->start, piece->tensor.shape()};
    for (auto later = piece + 1; later != pieces.end(); ++later) {
      if (!box.size.empty() && later->start[d] >= box.start[d] + box.size[d]) break;
      if (overlap(box, *later)) {
        fail(ErrorCode::corrupt,
             "its pieces at {} and {} overlap. The files are from different saves",
             format_shape(box.start), format_shape(later->start));
      }
    }
    covered += piece->tensor.type().elements();
  }
  if (covered == type.elements()) return;
  fail(ErrorCode::corrupt,
       "its pieces hold {} of its {} values. A file is missing; copy the whole folder",
       with_commas(covered), with_commas(type.elements()));
}

/// F4 and F6 are assembled as the bytes that hold their rows.
Tensor assemble_packed(const TensorType& type, std::vector<Piece> pieces) {
  const auto in_bytes = [&](Shape sizes) {
    if (sizes.back() * dtype_bits(type.dtype) % 8 != 0) {
      fail(ErrorCode::unsupported, "pieces of {} values must take whole bytes from each row",
           dtype_name(type.dtype));
    }
    sizes.back() = sizes.back() * dtype_bits(type.dtype) / 8;
    return sizes;
  };
  for (Piece& piece : pieces) {
    piece = {in_bytes(piece.start),
             reinterpret(piece.tensor, {DType::u8, in_bytes(piece.tensor.shape())})};
  }
  return reinterpret(assemble({DType::u8, in_bytes(type.shape)}, std::move(pieces)), type);
}

}  // namespace

Tensor assemble(TensorType type, std::vector<Piece> pieces) {
  std::erase_if(pieces, [](const Piece& piece) { return piece.tensor.bytes() == 0; });
  for (const Piece& piece : pieces) check_inside(type, piece);
  std::ranges::stable_sort(pieces, {}, &Piece::start);
  const auto copies = std::ranges::unique(pieces, [](const Piece& left, const Piece& right) {
    return left.start == right.start && left.tensor.shape() == right.tensor.shape();
  });
  pieces.erase(copies.begin(), copies.end());
  check_cover(type, pieces);
  if (pieces.empty()) return memory_tensor(std::move(type), {});
  if (pieces.size() == 1) return pieces.front().tensor;
  if (dtype_bits(type.dtype) < 8) return assemble_packed(type, std::move(pieces));
  return Tensor(std::make_shared<AssembledTensor>(std::move(type), std::move(pieces)));
}

Tensor crop(const Tensor& tensor, const Box& box) {
  if (box.start.size() != tensor.shape().size() || box.size.size() != box.start.size()) {
    fail(ErrorCode::invalid_argument, "a box of size {} at {} does not fit the shape {}",
         format_shape(box.size), format_shape(box.start), format_shape(tensor.shape()));
  }
  if (box.size == tensor.shape() && box.start == Shape(box.size.size())) return tensor;
  std::vector<Slice> slices(box.size.size());
  for (std::size_t d = 0; d < slices.size(); ++d) slices[d] = {box.start[d], box.size[d]};
  return slice(tensor, slices);
}

}  // namespace tensorkeep
