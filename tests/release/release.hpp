#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>
#include <string>
#include <tensorkeep/tensorkeep.hpp>
#include <type_traits>
#include <vector>

// Only public headers are used here, as these files are also built against an installed copy.
namespace tk = tensorkeep;

/// Checks a field's type and value. It is a macro so that a failure names its own line.
#define EXPECT_FIELD(field, Type, ...)                  \
  static_assert(std::is_same_v<decltype(field), Type>); \
  EXPECT_TRUE((field) == (__VA_ARGS__))

namespace release {

using Floats = std::vector<float>;
using Names = std::vector<std::string>;
using Path = std::filesystem::path;
using SourcePtr = std::shared_ptr<const tk::Source>;
using Count = std::uint64_t;

/// Runs each test in an empty folder, so that paths can be string literals.
class Release : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(std::filesystem::create_directory(folder_));
    std::filesystem::current_path(folder_);
  }
  void TearDown() override {
    std::filesystem::current_path(previous_);
    std::filesystem::remove_all(folder_);
  }

 private:
  Path previous_ = std::filesystem::current_path();
  Path folder_ = std::filesystem::temp_directory_path() /
                 ("tensorkeep-release-" + std::to_string(std::random_device()()));
};

inline Floats floats_in(std::span<const std::byte> bytes) {
  Floats values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

inline tk::Bytes bytes_of(const Floats& values) {
  const tk::Buffer buffer = tk::allocate(values.size() * sizeof(float));
  std::memcpy(buffer.span.data(), values.data(), buffer.span.size());
  return tk::Bytes::of(buffer);
}

/// F32 values that count up from 0.
inline tk::Tensor counting(const tk::Shape& shape) {
  Floats values(tk::element_count(shape));
  std::iota(values.begin(), values.end(), 0.0F);
  return tk::memory_tensor({tk::DType::f32, shape}, bytes_of(values));
}

/// "a" is 2 by 3, and "b" has 4 values: 40 bytes in all.
inline tk::TensorMap two_tensors() {
  tk::TensorMap tensors;
  tensors.add("a", counting({2, 3}));
  tensors.add(std::string("b"), counting({4}));
  return tensors;
}

inline Names names_in(const tk::Checkpoint& checkpoint) {
  Names names;
  for (const auto& [name, tensor] : checkpoint.tensors) names.push_back(name);
  return names;
}

inline void write_text(const Path& path, std::string_view text) {
  std::ofstream(path, std::ios::binary) << text;
}

inline constexpr const char* up_proj = "model.layers.0.mlp.up_proj.weight";

/// Writes a folder with a config and one weight of 4 by 32.
inline void write_model(const Path& folder) {
  tk::Checkpoint model;
  model.tensors.add(up_proj, counting({4, 32}));
  tk::save_sharded(model, folder);
  write_text(folder / "config.json", R"({"model_type": "llama", "num_attention_heads": 2})");
}

template <class Call>
std::optional<tk::ErrorCode> code_thrown_by(const Call& call) {
  try {
    call();
  } catch (const tk::Error& error) {
    return error.code();
  }
  return std::nullopt;
}

template <class Enum>
bool count_up_from(int first, std::initializer_list<Enum> enumerators) {
  for (const Enum each : enumerators) {
    if (static_cast<int>(each) != first++) return false;
  }
  return true;
}

}  // namespace release
