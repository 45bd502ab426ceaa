#include "adapter.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "dlpack.hpp"
#include "interpreter.hpp"

namespace tensorkeep::python {
namespace {

// A framework that copies never makes the host hold more than this, or one tensor, twice.
constexpr std::uint64_t copied_batch_bytes = 256 * mib;
constexpr std::size_t tensors_between_signal_checks = 4096;

/// Frameworks compute signed strides even for a tensor with no elements.
bool has_signed_strides(DType dtype, std::span<const std::uint64_t> shape) {
  std::int64_t span = std::max(dtype_bits(dtype) / 8, 1U);
  return std::ranges::none_of(shape, [&](std::uint64_t size) {
    return __builtin_mul_overflow(span, std::max<std::uint64_t>(size, 1), &span);
  });
}

}  // namespace

Adapter::Adapter(nb::callable converter_for, Traits traits)
    : converter_for_(std::move(converter_for)), traits_(std::move(traits)) {}

nb::handle Adapter::converter_of(DType dtype) {
  nb::object& known = converters_[static_cast<std::size_t>(dtype)];
  if (const nb::ft_lock_guard lock(converters_mutex_); known.is_valid()) return known;
  nb::object made = call(converter_for_, to_str(dtype_name(dtype)));
  // Another thread may have made it meanwhile, and be using it.
  const nb::ft_lock_guard lock(converters_mutex_);
  if (!known.is_valid()) known = std::move(made);
  return known;
}

void Adapter::check(DType dtype, std::span<const std::uint64_t> shape) {
  if (converter_of(dtype).is_none()) {
    throw make_error(ErrorCode::unsupported,
                     "this framework has no type for {}. `deserialize` gives the raw bytes",
                     dtype_name(dtype))
        .known_as(fmt::format("Dtype not understood: {}", dtype_name(dtype)));
  }
  if (shape.size() > traits_.max_rank || !has_signed_strides(dtype, shape)) {
    fail(ErrorCode::unsupported,
         "this framework cannot represent the shape {}. `deserialize` gives the raw bytes",
         format_shape(shape));
  }
  if (dtype == DType::f4 && traits_.dlpack && (shape.empty() || shape.back() % 2 != 0)) {
    throw make_error(ErrorCode::unsupported,
                     "F4 values are held in pairs, and the shape is {}. Load it with NumPy",
                     format_shape(shape))
        .known_as("f4_x2 dtype requires that the last dim be divisible by 2 in torch");
  }
}

bool Adapter::can_map(DType dtype, std::uint64_t offset) const {
  return (dtype != DType::f4 || traits_.dlpack) && offset % traits_.alignment == 0;
}

Tensor Adapter::prepare(const Tensor& tensor) const {
  return tensor.dtype() == DType::f4 && !traits_.dlpack ? unpack_f4(tensor) : tensor;
}

nb::object Adapter::wrap(Buffer buffer, DType dtype, std::span<const std::uint64_t> shape) {
  const nb::handle converter = converter_of(dtype);
  if (traits_.dlpack) {
    const bool remake = buffer.span.empty() && !traits_.remake_empty.is_none();
    nb::object tensor = call(converter, dlpack_capsule(std::move(buffer), dtype, shape));
    return remake ? call(traits_.remake_empty, tensor) : tensor;
  }
  return call(converter, to_list(shape), nb::cast(std::move(buffer)));
}

nb::object Adapter::load(std::string_view name, const Tensor& prepared, const TensorType& type) {
  Buffer buffer = without_gil([&] {
    if (prepared.bytes() <= tile_bytes) {
      Buffer small = allocate(prepared.bytes());
      prepared.read_bytes(0, small.span);
      return small;
    }
    Checkpoint single;
    single.tensors.add(std::string(name), prepared);
    return tensorkeep::load(single, interruptible()).front();
  });
  return wrap(std::move(buffer), type.dtype, type.shape);
}

void Adapter::load_all(const TensorMap& tensors, nb::dict& out) {
  for (const NamedTensor& entry : tensors) {
    with_tensor(entry.name, [&] { check(entry.tensor.dtype(), entry.tensor.shape()); });
  }
  const std::uint64_t limit =
      traits_.copies ? copied_batch_bytes : std::numeric_limits<std::uint64_t>::max();
  for (std::size_t first = 0; first < tensors.size();) {
    std::vector<Buffer> buffers = without_gil([&] {
      Checkpoint batch;
      std::uint64_t bytes = 0;
      for (std::size_t index = first; index < tensors.size() && bytes < limit; ++index) {
        batch.tensors.add(tensors[index].name, prepare(tensors[index].tensor));
        bytes += tensors[index].tensor.bytes();
      }
      return tensorkeep::load(batch, interruptible());
    });
    const CollectorPause pause;
    for (Buffer& buffer : buffers) {
      const auto& [name, tensor] = tensors[first++];
      out[to_str(name)] = wrap(std::move(buffer), tensor.dtype(), tensor.shape());
      if (first % tensors_between_signal_checks == 0) check_signals();
    }
  }
}

void bind_adapter(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Adapter>(module, "Adapter")
      .def(
          "__init__",
          [](Adapter* self, nb::callable converter_for, bool dlpack, std::uint64_t alignment,
             std::size_t max_rank, bool copies, nb::object remake_empty) {
            new (self) Adapter(std::move(converter_for),
                               {dlpack, alignment, max_rank, copies, std::move(remake_empty)});
          },
          "converter_for"_a, nb::kw_only(), "dlpack"_a = false, "alignment"_a = 1,
          "max_rank"_a = 64, "copies"_a = false, "remake_empty"_a = nb::none());
}

}  // namespace tensorkeep::python
