#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "containers/pickle/graph.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep {

/// Gathers what an importer finds, under names that are unique and valid in a safetensors file.
class Collector {
 public:
  explicit Collector(std::uint64_t max_bytes) : max_bytes_(max_bytes) {}

  /// If `make` throws `unsupported`, the tensor is listed as a weight that cannot be read.
  void add(const std::string& path, const std::function<Tensor()>& make);
  void skip(const std::string& path, std::string reason);

  Checkpoint& checkpoint() { return checkpoint_; }
  /// Of every pickle that was read.
  pickle::Imports& imports() { return imports_; }

 private:
  std::string unique_name(const std::string& path);
  void count_name(const std::string& name);

  std::uint64_t max_bytes_;
  std::uint64_t bytes_ = 0;
  std::uint64_t name_bytes_ = 0;
  std::map<std::string, std::uint64_t> name_uses_{{"__metadata__", 1}};
  Checkpoint checkpoint_;
  pickle::Imports imports_;
};

}  // namespace tensorkeep
