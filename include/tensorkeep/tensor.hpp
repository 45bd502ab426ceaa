#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tensorkeep/bytes.hpp"
#include "tensorkeep/shape.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// Where a tensor's bytes lie, row-major and little-endian.
struct Extent {
  std::shared_ptr<const Source> source;
  Range range;
};

/// Element `(i, j, ...)` lies at `offset + i * strides[0] + j * strides[1] + ...`, in bytes.
struct StridedLayout {
  std::shared_ptr<const Source> source;
  std::uint64_t offset = 0;
  std::vector<std::int64_t> strides;
  std::endian byte_order = std::endian::little;
};

class FirstPass;
struct TensorInputs;

/// A cheap handle to immutable values. Nothing is read until asked, and every method is safe to
/// call from many threads at once. A handle keeps its source open.
class Tensor {
 public:
  /// What a new kind of tensor implements. Arguments are checked before they reach it, and it is
  /// never asked for zero elements.
  class Impl {
   public:
    explicit Impl(TensorType type);
    Impl(const Impl&) = delete;
    Impl& operator=(const Impl&) = delete;
    virtual ~Impl() = default;

    const TensorType& type() const { return type_; }
    std::uint64_t bytes() const { return bytes_; }

    virtual void read(const Box& box, std::span<std::byte> out) const = 0;
    /// `count` elements in row-major order from the `first`. The default cuts them into boxes.
    virtual void read_run(std::uint64_t first, std::uint64_t count, std::span<std::byte> out) const;
    virtual std::optional<Extent> extent() const { return std::nullopt; }
    virtual std::optional<StridedLayout> layout() const { return std::nullopt; }
    /// The tensors that a read reads; by default none. How to schedule reads follows from them.
    virtual TensorInputs inputs() const;
    /// As `Source::depth`, for whatever lies beneath. Override it only if there are no `inputs`.
    virtual unsigned depth() const;
    /// Does now, if there is the memory, what the first read would wait for, such as inflating the
    /// whole. Returns false at once if another thread is doing that. The default prepares a sole
    /// input that is read in step.
    virtual bool prepare() const;
    /// For a dequantized weight whose dtype nobody chose: gives the same values in any float dtype,
    /// rounded once. A cast uses it. Empty for every other tensor.
    virtual std::function<Tensor(DType)> decoder() const { return {}; }

   private:
    TensorType type_;
    std::uint64_t bytes_;
  };

  explicit Tensor(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  const TensorType& type() const { return impl_->type(); }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  std::uint64_t bytes() const { return impl_->bytes(); }
  /// Whether the two are copies of one handle.
  bool is_same_as(const Tensor& other) const { return impl_ == other.impl_; }

  /// Fills `out` with the elements inside `box`, row-major and little-endian. `out` must be
  /// exactly the box's size. For F4 and F6, the box's rows must start and end on whole bytes.
  void read(const Box& box, std::span<std::byte> out) const;
  /// Fills `out` with any stretch of the tensor's row-major bytes.
  void read_bytes(std::uint64_t offset, std::span<std::byte> out) const;

  /// An aligned copy of the whole tensor, whose dtype must be `T`'s.
  template <class T>
    requires(dtype_of<T>.has_value())
  std::vector<T> values() const {
    expect_dtype(*dtype_of<T>);
    std::vector<T> result(bytes() / sizeof(T));
    read_bytes(0, std::as_writable_bytes(std::span(result)));
    return result;
  }

  /// The source and range, when the tensor is stored just as `read` gives it.
  std::optional<Extent> extent() const { return impl_->extent(); }
  std::optional<StridedLayout> layout() const { return impl_->layout(); }
  TensorInputs inputs() const;
  unsigned depth() const { return impl_->depth(); }
  bool prepare() const { return impl_->prepare(); }
  std::function<Tensor(DType)> decoder() const { return impl_->decoder(); }

 private:
  void expect_dtype(DType wanted) const;

  std::shared_ptr<const Impl> impl_;
};

/// What a tensor is computed from. It is valid for as long as that tensor lives.
struct TensorInputs {
  /// What may be fetched ahead of a read. A wrong answer costs time, and changes no value.
  enum class Use : std::uint8_t {
    /// Any part of the inputs may go unread, as under a slice.
    part,
    /// Reading the whole tensor reads all of each input, in any order, as a transposition does.
    whole,
    /// Reading any stretch of the tensor reads about the same stretch of each, as a cast does.
    in_step,
  };

  std::span<const Tensor> tensors;
  Use use = Use::part;
  /// If not empty, the file to name in an error from reading them that names no other.
  std::string_view file;
  /// Set by the library's own tensors that must read an input through before they give a value.
  const FirstPass* first_pass = nullptr;

  static TensorInputs of(std::span<const Tensor> tensors, Use use) {
    return {tensors, use, {}, nullptr};
  }
  static TensorInputs part_of(const Tensor& input) { return of({&input, 1}, Use::part); }
  static TensorInputs whole_of(const Tensor& input) { return of({&input, 1}, Use::whole); }
  static TensorInputs in_step_with(const Tensor& input) { return of({&input, 1}, Use::in_step); }
};

/// Row-major, little-endian bytes at `offset`. Throws if they do not fit in the source.
Tensor stored_tensor(TensorType type, std::shared_ptr<const Source> source, std::uint64_t offset);
/// Any view: transposed, sliced, reversed, broadcast or big-endian. Throws if it leaves the source.
Tensor strided_tensor(TensorType type, StridedLayout layout);
/// Row-major memory of exactly the type's size, with no copy.
Tensor memory_tensor(TensorType type, Bytes bytes);
/// The same bytes under another dtype or shape of the same size.
Tensor reinterpret(const Tensor& tensor, TensorType type);

/// Borrows `values`, which must outlive the tensor.
template <class T>
  requires(dtype_of<T>.has_value())
Tensor borrow(Shape shape, std::span<const T> values) {
  return memory_tensor({*dtype_of<T>, std::move(shape)}, {std::as_bytes(values), nullptr});
}

}  // namespace tensorkeep
