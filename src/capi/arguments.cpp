#include "capi/arguments.hpp"

#include <memory>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::capi {

void refuse_null(const char* parameter) {
  fail(ErrorCode::invalid_argument, "`{}` is NULL", parameter);
}

DType dtype_named(const char* name) {
  if (const auto dtype = parse_dtype(required(name, "dtype"))) return *dtype;
  fail(ErrorCode::invalid_argument, "{} is not a dtype. Use a header's name, such as F32 or BF16",
       quote(name));
}

TensorType type_of(const char* dtype, const std::uint64_t* shape, std::size_t rank) {
  const std::span dimensions = array_of(shape, rank, "shape");
  return {dtype_named(dtype), Shape(dimensions.begin(), dimensions.end())};
}

Loan::~Loan() {
  if (release_ != nullptr) release_(context_);
}

Bytes Loan::take(const void* data, std::size_t size) {
  const std::span span = array_of(static_cast<const std::byte*>(data), size, "data");
  auto owner = std::make_shared<Loan>(release_, context_);
  release_ = nullptr;
  return {span, std::move(owner)};
}

const char* give_text(const std::string* text, std::size_t* size) noexcept {
  if (size != nullptr) *size = text == nullptr ? 0 : text->size();
  return text == nullptr ? nullptr : text->c_str();
}

}  // namespace tensorkeep::capi
