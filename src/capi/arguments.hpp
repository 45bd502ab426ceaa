#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "tensorkeep/bytes.hpp"
#include "tensorkeep/error.hpp"
#include "tensorkeep/shape.hpp"
#include "tensorkeep/tensorkeep.h"

// Checks what C passes, and turns it into the library's types.
namespace tensorkeep::capi {

[[noreturn]] void refuse_null(const char* parameter);

template <class T>
T* required(T* pointer, const char* parameter) {
  if (pointer == nullptr) refuse_null(parameter);
  return pointer;
}

/// An empty array may be NULL.
template <class T>
std::span<T> array_of(T* first, std::size_t count, const char* parameter) {
  return {count == 0 ? first : required(first, parameter), count};
}

DType dtype_named(const char* name);
TensorType type_of(const char* dtype, const std::uint64_t* shape, std::size_t rank);

/// The caller's memory, from the start of a call. It is released once, whatever fails.
class Loan {
 public:
  Loan(tensorkeep_release release, void* context) noexcept : release_(release), context_(context) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();

  /// Passes the duty to release on to the result.
  Bytes take(const void* data, std::size_t size);

 private:
  tensorkeep_release release_;
  void* context_;
};

/// Returns text, or its absence, as the header describes.
const char* give_text(const std::string* text, std::size_t* size) noexcept;

}  // namespace tensorkeep::capi
