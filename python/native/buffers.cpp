// The stable ABI of Python 3.10 has none of the buffer protocol's functions, so this file uses the
// types' slots. Their numbers and `Py_buffer` were already what 3.11 then froze.

#include "buffers.hpp"

#include <array>
#include <memory>

#include "core/base/fail.hpp"
#include "gil.hpp"

#if defined(Py_LIMITED_API) && Py_LIMITED_API < 0x030B0000
struct Py_buffer {  // NOLINT(readability-identifier-naming)
  void* buf;
  PyObject* obj;
  Py_ssize_t len;
  Py_ssize_t itemsize;
  int readonly;
  int ndim;
  char* format;
  Py_ssize_t* shape;
  Py_ssize_t* strides;
  Py_ssize_t* suboffsets;
  void* internal;
};
#endif

namespace tensorkeep::python {
namespace {

constexpr int get_buffer_slot = 1;
constexpr int release_buffer_slot = 2;
constexpr int wants_only_bytes = 0;
constexpr int wants_format = 0x4;
constexpr int wants_shape = 0x8;
constexpr int wants_strides = 0x10;

template <class Function>
Function* slot_of(PyObject* object, int slot) {
  return reinterpret_cast<Function*>(PyType_GetSlot(Py_TYPE(object), slot));
}

int export_buffer(PyObject* self, Py_buffer* view, int flags) {
  const std::span<std::byte> span = nb::inst_ptr<Buffer>(self)->span;
  *view = {.buf = span.data(),
           .obj = nb::handle(self).inc_ref().ptr(),
           .len = std::ssize(span),
           .itemsize = 1,
           .ndim = 1};
  if ((flags & wants_format) != 0) view->format = const_cast<char*>("B");
  if ((flags & wants_shape) != 0) view->shape = &view->len;
  if ((flags & wants_strides) != 0) view->strides = &view->itemsize;
  return 0;
}

void release_view(Py_buffer* view) {
  const std::unique_ptr<Py_buffer> owned(view);
  if (view->obj == nullptr) return;
  const HeldGil held;
  const nb::object exporter = nb::steal(view->obj);
  if (auto* release = slot_of<void(PyObject*, Py_buffer*)>(view->obj, release_buffer_slot))
    release(view->obj, view);
}

}  // namespace

Bytes bytes_of(nb::handle object) {
  auto* get = slot_of<int(PyObject*, Py_buffer*, int)>(object.ptr(), get_buffer_slot);
  if (get == nullptr) {
    const nb::str type(object.type().attr("__name__"));
    throw nb::type_error(
        fmt::format("a bytes-like object is required, not '{}'", type.c_str()).c_str());
  }
  auto view = std::make_unique<Py_buffer>();
  if (get(object.ptr(), view.get(), wants_only_bytes) != 0) throw nb::python_error();
  const std::span span(static_cast<const std::byte*>(view->buf),
                       static_cast<std::size_t>(view->len));
  return {span, std::shared_ptr<Py_buffer>(view.release(), release_view)};
}

void bind_buffer(nb::module_& module) {
  static std::array<PyType_Slot, 2> slots{
      {{get_buffer_slot, reinterpret_cast<void*>(export_buffer)}, {0, nullptr}}};
  const nb::class_<Buffer> buffer(module, "Buffer", nb::type_slots(slots.data()));
}

}  // namespace tensorkeep::python
