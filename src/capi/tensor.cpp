#include <array>

#include "capi/handles.hpp"
#include "capi/status.hpp"
#include "tensorkeep/transform.hpp"

using namespace tensorkeep;
using namespace tensorkeep::capi;

namespace {

/// Runs `work` on the tensor, and names it and its file in any error.
template <class Work>
auto with_handle(const tensorkeep_tensor* tensor, const Work& work) {
  return with_file(required(tensor, "tensor")->file, [&] {
    if (!tensor->name) return work(tensor->value);
    return with_tensor(*tensor->name, [&] { return work(tensor->value); });
  });
}

template <class Transform>
tensorkeep_status derive(const tensorkeep_tensor* tensor, tensorkeep_tensor** result,
                         const Transform& transform) {
  return create(result, [&] {
    return tensorkeep_tensor{with_handle(tensor, transform), tensor->file, tensor->name};
  });
}

}  // namespace

tensorkeep_status tensorkeep_tensor_borrow(const char* dtype, const uint64_t* shape, size_t rank,
                                           const void* data, size_t size,
                                           tensorkeep_release release, void* context,
                                           tensorkeep_tensor** result) {
  Loan loan(release, context);
  return create(result, [&] {
    return tensorkeep_tensor{memory_tensor(type_of(dtype, shape, rank), loan.take(data, size))};
  });
}

void tensorkeep_tensor_free(tensorkeep_tensor* tensor) { delete tensor; }

const char* tensorkeep_tensor_dtype(const tensorkeep_tensor* tensor) {
  // The names are literals, so they end with NUL.
  return tensor == nullptr ? nullptr : dtype_name(tensor->value.dtype()).data();
}

size_t tensorkeep_tensor_rank(const tensorkeep_tensor* tensor) {
  return tensor == nullptr ? 0 : tensor->value.shape().size();
}

const uint64_t* tensorkeep_tensor_shape(const tensorkeep_tensor* tensor) {
  return tensor == nullptr ? nullptr : tensor->value.shape().data();
}

uint64_t tensorkeep_tensor_bytes(const tensorkeep_tensor* tensor) {
  return tensor == nullptr ? 0 : tensor->value.bytes();
}

tensorkeep_status tensorkeep_tensor_slice(const tensorkeep_tensor* tensor, const uint64_t* starts,
                                          const uint64_t* counts, const int64_t* steps,
                                          size_t dimensions, tensorkeep_tensor** result) {
  return derive(tensor, result, [&](const Tensor& whole) {
    const std::span each_start = array_of(starts, dimensions, "starts");
    const std::span each_count = array_of(counts, dimensions, "counts");
    std::vector<Slice> slices(dimensions);
    for (size_t d = 0; d < dimensions; ++d) {
      slices[d] = {each_start[d], each_count[d], steps == nullptr ? 1 : steps[d]};
    }
    return slice(whole, slices);
  });
}

tensorkeep_status tensorkeep_tensor_cast(const tensorkeep_tensor* tensor, const char* dtype,
                                         tensorkeep_tensor** result) {
  return derive(tensor, result,
                [&](const Tensor& input) { return cast(input, dtype_named(dtype)); });
}

tensorkeep_status tensorkeep_tensor_read(const tensorkeep_tensor* tensor, void* destination,
                                         size_t size, const tensorkeep_options* options) {
  return guarded([&] {
    with_handle(tensor, [&](const Tensor& value) {
      const std::array out{array_of(static_cast<std::byte*>(destination), size, "destination")};
      Checkpoint one;
      one.tensors.add(tensor->name.value_or("unnamed"), value);
      load_into(one, out, or_defaults(options).transfer);
    });
  });
}
