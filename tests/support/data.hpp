#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <string_view>

#include "tensorkeep/checkpoint.hpp"

// Tests hold bytes in strings, which are easy to cut, join and compare.
namespace tensorkeep::test {

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  /// Both ends are included.
  std::uint64_t between(std::uint64_t low, std::uint64_t high) {
    return low + engine_() % (high - low + 1);
  }

 private:
  std::mt19937_64 engine_;
};

std::string random_bytes(std::size_t size, std::uint64_t seed = 1);

inline std::span<std::byte> writable(std::string& text) {
  return std::as_writable_bytes(std::span(text));
}

/// A U8 vector that owns `bytes`.
Tensor byte_tensor(std::string bytes);
std::string contents(const Tensor& tensor);
std::string contents(const Source& source);

/// About `size` random bytes in tensors of many sizes, so that tiles cut through some tensors and
/// hold several others. The names sort in the order of the tensors.
Checkpoint sample_checkpoint(std::uint64_t size);
/// Every tensor's bytes, end to end.
std::string contents(const Checkpoint& checkpoint);

/// A safetensors file with exactly this header and data.
std::string file_with_header(std::string_view json, std::string_view data = {});
std::string serialized(const Checkpoint& checkpoint);

}  // namespace tensorkeep::test
