#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/tensorkeep.h"

namespace tensorkeep::test {

struct Free {
  void operator()(tensorkeep_checkpoint* handle) const { tensorkeep_checkpoint_free(handle); }
  void operator()(tensorkeep_conversion* handle) const { tensorkeep_conversion_free(handle); }
  void operator()(tensorkeep_declaration* handle) const { tensorkeep_declaration_free(handle); }
  void operator()(tensorkeep_options* handle) const { tensorkeep_options_free(handle); }
  void operator()(tensorkeep_report* handle) const { tensorkeep_report_free(handle); }
  void operator()(tensorkeep_tensor* handle) const { tensorkeep_tensor_free(handle); }
  void operator()(tensorkeep_writer* handle) const { tensorkeep_writer_free(handle); }
};

template <class Handle>
using Owned = std::unique_ptr<Handle, Free>;

inline void check(tensorkeep_status status) {
  if (status != TENSORKEEP_OK) throw std::runtime_error(tensorkeep_error_message());
}

/// Calls a function whose last parameter is the new handle.
template <class Handle, class Function, class... Arguments>
Owned<Handle> make(Function function, Arguments... arguments) {
  Handle* result = nullptr;
  check(function(arguments..., &result));
  return Owned<Handle>(result);
}

inline Owned<tensorkeep_checkpoint> open_path(const std::string& path) {
  return make<tensorkeep_checkpoint>(tensorkeep_open, path.c_str());
}

inline Owned<tensorkeep_tensor> find(const Owned<tensorkeep_checkpoint>& from, const char* name) {
  return make<tensorkeep_tensor>(tensorkeep_checkpoint_find, from.get(), name);
}

/// `bytes` must outlive the result.
inline Owned<tensorkeep_tensor> lend(const char* dtype, const std::vector<std::uint64_t>& shape,
                                     std::string_view bytes) {
  return make<tensorkeep_tensor>(tensorkeep_tensor_borrow, dtype, shape.data(), shape.size(),
                                 bytes.data(), bytes.size(), nullptr, nullptr);
}

inline std::string read_whole(const Owned<tensorkeep_tensor>& tensor) {
  std::string bytes(tensorkeep_tensor_bytes(tensor.get()), '\0');
  check(tensorkeep_tensor_read(tensor.get(), bytes.data(), bytes.size(), nullptr));
  return bytes;
}

inline testing::AssertionResult failed(tensorkeep_status status, tensorkeep_status expected,
                                       std::string_view words) {
  const std::string_view message = tensorkeep_error_message();
  if (status == expected && message.find(words) != std::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "status " << status << ": " << message;
}

inline testing::AssertionResult refused(tensorkeep_status status, std::string_view words) {
  return failed(status, TENSORKEEP_INVALID_ARGUMENT, words);
}

}  // namespace tensorkeep::test
