#include "transforms/views/chunked_tensor.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "transforms/views/overlap.hpp"

namespace tensorkeep {
namespace {

class ChunkedTensor final : public Tensor::Impl {
 public:
  ChunkedTensor(TensorType type, Shape chunk_shape, std::map<Shape, Tensor> chunks,
                std::optional<Tensor> blank)
      : Impl(std::move(type)),
        chunk_shape_(std::move(chunk_shape)),
        chunks_(std::move(chunks)),
        blank_(std::move(blank)) {
    inputs_.reserve(chunks_.size());
    for (const auto& placed : chunks_) inputs_.push_back(placed.second);
  }

  void read(const Box& box, std::span<std::byte> out) const override {
    Shape first = box.start;
    for (std::size_t d = 0; d < first.size(); ++d) first[d] = round_down(first[d], chunk_shape_[d]);
    for (Shape start = first;;) {
      const auto found = chunks_.find(start);
      read_overlap({start, found != chunks_.end() ? found->second : *blank_}, box, out);
      for (std::size_t d = start.size(); d-- > 0; start[d] = first[d]) {
        start[d] += chunk_shape_[d];
        if (start[d] < box.start[d] + box.size[d]) break;
        if (d == 0) return;
      }
    }
  }

  TensorInputs inputs() const override {
    return TensorInputs::of(inputs_, TensorInputs::Use::whole);
  }

 private:
  Shape chunk_shape_;
  std::map<Shape, Tensor> chunks_;
  std::optional<Tensor> blank_;
  std::vector<Tensor> inputs_;
};

}  // namespace

Shape grid_of(Shape shape, const Shape& cell) {
  for (std::size_t d = 0; d < shape.size(); ++d) shape[d] = divide_up(shape[d], cell.at(d));
  return shape;
}

Tensor constant_tensor(TensorType type, std::string element) {
  std::vector<std::int64_t> strides(type.shape.size(), 0);
  return strided_tensor(std::move(type),
                        {memory_source(Bytes::of(std::move(element))), 0, std::move(strides)});
}

Tensor chunked_tensor(TensorType type, const Shape& chunk_shape, std::vector<Piece> chunks,
                      const std::optional<std::string>& fill) {
  if (type.elements() == 0) return memory_tensor(std::move(type), {});
  if (chunk_shape.size() != type.shape.size() || element_count(chunk_shape) == 0) {
    fail_damaged("chunks of {} cannot make up {}", format_shape(chunk_shape),
                 format_shape(type.shape));
  }
  const TensorType chunk_type{type.dtype, chunk_shape};
  const Shape grid = grid_of(type.shape, chunk_shape);
  std::map<Shape, Tensor> placed;
  for (Piece& chunk : chunks) {
    bool is_valid = chunk.start.size() == grid.size() && chunk.tensor.type() == chunk_type;
    for (std::size_t d = 0; is_valid && d < grid.size(); ++d)
      is_valid = chunk.start[d] % chunk_shape[d] == 0 && chunk.start[d] < type.shape[d];
    if (!is_valid || !placed.emplace(chunk.start, std::move(chunk.tensor)).second) {
      fail_damaged("its chunk at {} has no place of its own", format_shape(chunk.start));
    }
  }
  if (!fill && placed.size() != element_count(grid)) {
    fail(ErrorCode::corrupt, "only {} of its {} chunks are there. Download or copy all of it again",
         with_commas(placed.size()), with_commas(element_count(grid)));
  }
  if (placed.empty()) return constant_tensor(std::move(type), *fill);
  if (chunk_shape == type.shape) return placed.begin()->second;
  auto blank = fill ? std::optional(constant_tensor(chunk_type, *fill)) : std::nullopt;
  return Tensor(std::make_shared<ChunkedTensor>(std::move(type), chunk_shape, std::move(placed),
                                                std::move(blank)));
}

}  // namespace tensorkeep
