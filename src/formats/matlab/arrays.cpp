#include "formats/matlab/arrays.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/memory.hpp"
#include "core/base/runs.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::matlab {
namespace {

constexpr std::uint64_t strip_elements = 512 * kib;

template <class Visit>
void with_number_type(DType dtype, const Visit& visit) {
  const auto among = [&]<class... T>(T... zero) {
    return ((dtype == dtype_of<T> && (visit(zero), true)) || ...);
  };
  if (!among(std::int8_t{}, std::uint8_t{}, std::int16_t{}, std::uint16_t{}, std::int32_t{},
             std::uint32_t{}, std::int64_t{}, std::uint64_t{}, float{}, double{}))
    fail_damaged("MATLAB stores no numbers as {}", dtype_name(dtype));
}

template <class To, class From>
bool holds_exactly(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_integral_v<From> && std::is_integral_v<To>) {
    return std::in_range<To>(value);
  } else if constexpr (std::is_integral_v<To>) {
    // The largest integer may be no float, but the number after it is a power of two.
    return value >= static_cast<From>(Limits::lowest()) &&
           value < std::ldexp(From{1}, Limits::digits) && value == std::trunc(value);
  } else if constexpr (std::is_integral_v<From>) {
    const auto rounded = static_cast<To>(value);
    return holds_exactly<From>(rounded) && static_cast<From>(rounded) == value;
  } else {
    return !std::isfinite(value) ||
           (std::abs(value) <= Limits::max() && static_cast<To>(value) == value);
  }
}

template <class To, class From>
To exactly(From value) {
  constexpr bool always_fits =
      std::numeric_limits<From>::digits <= std::numeric_limits<To>::digits &&
      (std::is_signed_v<To> || std::is_unsigned_v<From>) &&
      (std::is_floating_point_v<To> || std::is_integral_v<From>);
  if constexpr (!always_fits && !std::is_same_v<To, bool>) {
    if (!holds_exactly<To>(value))
      fail_damaged("it stores {}, which is no {}", +value, dtype_name(*dtype_of<To>));
  }
  return static_cast<To>(value);
}

/// Puts each of `in` into every `step`th place of `out`.
template <class To, class From>
void convert(std::span<const std::byte> in, std::byte* out, std::size_t step) {
  for (std::size_t index = 0; index < in.size() / sizeof(From); ++index) {
    From stored{};
    std::memcpy(&stored, &in[index * sizeof(From)], sizeof(From));
    const To value = exactly<To>(stored);
    std::memcpy(out + index * step * sizeof(To), &value, sizeof(To));
  }
}

/// Converts one input, or for C64 interleaves two.
class ConvertedTensor final : public Tensor::Impl {
 public:
  ConvertedTensor(DType dtype, std::vector<Tensor> inputs)
      : Impl({dtype, inputs.front().shape()}), inputs_(std::move(inputs)) {}

  void read(const Box& box, std::span<std::byte> out) const override {
    const std::uint64_t count = element_count(box.size);
    const Scratch scratch(std::min(count, strip_elements) * sizeof(double));
    for (std::uint64_t done = 0; done < count; done += strip_elements) {
      for_each_box(box.size, done, std::min(strip_elements, count - done), [&](Box strip) {
        for (std::size_t d = 0; d < strip.start.size(); ++d) strip.start[d] += box.start[d];
        for (std::size_t half = 0; half < inputs_.size(); ++half) {
          const auto in = scratch.span().first(byte_size(inputs_[half].dtype(), strip.size));
          inputs_[half].read(strip, in);
          convert_from(inputs_[half].dtype(), in, out.data() + half * sizeof(float));
        }
        out = out.subspan(byte_size(type().dtype, strip.size));
      });
    }
  }
  TensorInputs inputs() const override {
    return TensorInputs::of(inputs_, TensorInputs::Use::in_step);
  }

 private:
  void convert_from(DType stored, std::span<const std::byte> in, std::byte* out) const {
    with_number_type(stored, [&]<class From>(From) {
      if (type().dtype == DType::boolean) return convert<bool, From>(in, out, 1);
      if (type().dtype == DType::c64) return convert<float, From>(in, out, 2);
      with_number_type(type().dtype, [&]<class To>(To) { convert<To, From>(in, out, 1); });
    });
  }

  std::vector<Tensor> inputs_;
};

}  // namespace

Tensor converted(Tensor tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  return Tensor(std::make_shared<ConvertedTensor>(dtype, std::vector{std::move(tensor)}));
}

Parts parts_of(const ArrayType& type, std::vector<Tensor> stored) {
  if (type.part_type().dtype == DType::c64)
    return {Tensor(std::make_shared<ConvertedTensor>(DType::c64, std::move(stored)))};
  for (Tensor& half : stored) half = converted(half, type.dtype);
  return stored;
}

void add_array(Collector& out, const std::string& path, const ArrayType& type,
               const std::function<Parts()>& make) {
  Parts parts;
  for (std::size_t index = 0; index < type.part_count(); ++index) {
    const char* suffix = index == 0 ? ".real" : ".imag";
    out.add(type.part_count() == 1 ? path : path + suffix, [&] {
      if (parts.empty()) parts = make();
      return parts[index];
    });
  }
}

void list_object(Collector& out, const std::string& path, std::string_view class_name) {
  constexpr auto without_weights = std::to_array<std::string_view>(
      {"string", "categorical", "datetime", "duration", "calendarDuration", "function_handle"});
  const std::string what = fmt::format("an object of the class {}", quote(class_name));
  if (std::ranges::count(without_weights, class_name) > 0) return out.skip(path, what);
  out.refuse(
      path, fmt::format("it is {}, which only MATLAB can read. Save its arrays in a struct", what));
}

std::string element_path(const std::string& path, const Shape& shape, std::uint64_t index) {
  if (std::ranges::count_if(shape, [](std::uint64_t size) { return size > 1; }) <= 1)
    return fmt::format("{}.{}", path, index);
  std::string name = path;
  for (const std::uint64_t size : shape) {
    name += fmt::format(".{}", index % size);
    index /= size;
  }
  return name;
}

void check_depth(std::size_t depth) { check_limit(Limit::nesting, depth); }

Tensor in_memory(const Tensor& tensor) {
  Buffer memory = allocate(tensor.bytes());
  tensor.read_bytes(0, memory.span);
  return memory_tensor(tensor.type(), Bytes::of(std::move(memory)));
}

}  // namespace tensorkeep::matlab
