#include "dlpack.hpp"

#include <nanobind/ndarray.h>

#include <memory>
#include <utility>
#include <vector>

namespace tensorkeep::python {
namespace {

constexpr const char* unconsumed = "dltensor";

/// DLManagedTensor. Not nanobind's own export, whose deleter needs the GIL and a Python owner.
struct ManagedTensor {
  nb::dlpack::dltensor tensor;
  void* context = nullptr;
  void (*deleter)(ManagedTensor*) = nullptr;
};

struct Export {
  ManagedTensor managed;
  std::shared_ptr<const void> owner;
  std::vector<std::int64_t> shape;
};

nb::dlpack::dtype_code kind_of(DType dtype) {
  using enum nb::dlpack::dtype_code;
  switch (dtype) {
    case DType::boolean:
      return Bool;
    case DType::i8:
    case DType::i16:
    case DType::i32:
    case DType::i64:
      return Int;
    case DType::f16:
    case DType::f32:
    case DType::f64:
      return Float;
    case DType::bf16:
      return Bfloat;
    case DType::c64:
      return Complex;
    default:
      return UInt;
  }
}

void release_if_unconsumed(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, unconsumed) == 0) return;
  auto* managed = static_cast<ManagedTensor*>(PyCapsule_GetPointer(capsule, unconsumed));
  managed->deleter(managed);
}

}  // namespace

nb::object dlpack_capsule(Buffer buffer, DType dtype, std::span<const std::uint64_t> shape) {
  auto exported = std::make_unique<Export>();
  exported->owner = std::move(buffer.owner);
  exported->shape.assign(shape.begin(), shape.end());
  if (dtype == DType::f4) exported->shape.back() /= 2;
  exported->managed = {
      .tensor = {.data = buffer.span.data(),
                 .device = {nb::device::cpu::value, 0},
                 .ndim = static_cast<std::int32_t>(shape.size()),
                 .dtype = {static_cast<std::uint8_t>(kind_of(dtype)),
                           static_cast<std::uint8_t>(std::max(8U, dtype_bits(dtype))), 1},
                 .shape = exported->shape.data()},
      .context = exported.get(),
      .deleter = [](ManagedTensor* self) { delete static_cast<Export*>(self->context); }};
  PyObject* capsule = PyCapsule_New(&exported->managed, unconsumed, release_if_unconsumed);
  if (capsule == nullptr) throw nb::python_error();
  [[maybe_unused]] const Export* owned_by_capsule = exported.release();
  return nb::steal(capsule);
}

}  // namespace tensorkeep::python
