#include "support/data.hpp"

#include <cstring>
#include <utility>

#include "core/base/text.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::test {

std::string random_bytes(std::size_t size, std::uint64_t seed) {
  // SplitMix64, which is fast even without optimisation.
  std::string bytes(size + 8, '\0');
  char* const start = bytes.data();
  std::uint64_t state = seed << 32U;
  for (std::size_t at = 0; at < size; at += 8) {
    std::uint64_t word = state += 0x9E3779B97F4A7C15;
    word = (word ^ word >> 30U) * 0xBF58476D1CE4E5B9;
    word = (word ^ word >> 27U) * 0x94D049BB133111EB;
    word ^= word >> 31U;
    std::memcpy(start + at, &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

Tensor byte_tensor(std::string bytes) {
  TensorType type{DType::u8, {bytes.size()}};
  return memory_tensor(std::move(type), Bytes::of(std::move(bytes)));
}

std::string contents(const Tensor& tensor) {
  std::string bytes(tensor.bytes(), '?');
  tensor.read_bytes(0, writable(bytes));
  return bytes;
}

std::string contents(const Source& source) {
  std::string bytes(source.size(), '?');
  source.read_at(0, writable(bytes));
  return bytes;
}

Checkpoint sample_checkpoint(std::uint64_t size) {
  Checkpoint checkpoint;
  char letter = 'a';
  for (const std::uint64_t bytes :
       std::to_array<std::uint64_t>({3, size / 4 + 1, 0, 5, size / 4 * 3, 4097, 1})) {
    checkpoint.tensors.add(std::string(1, letter), byte_tensor(random_bytes(bytes, letter)));
    ++letter;
  }
  return checkpoint;
}

std::string contents(const Checkpoint& checkpoint) {
  std::string bytes;
  for (const NamedTensor& entry : checkpoint.tensors) bytes += contents(entry.tensor);
  return bytes;
}

std::string file_with_header(std::string_view json, std::string_view data) {
  const std::uint64_t length = json.size();
  return std::string(as_text(std::as_bytes(std::span(&length, 1)))).append(json).append(data);
}

std::string serialized(const Checkpoint& checkpoint) {
  return std::string(as_text(serialize(checkpoint).span));
}

}  // namespace tensorkeep::test
