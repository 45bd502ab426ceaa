#pragma once

#include <map>
#include <set>
#include <string>

#include "formats/collector.hpp"
#include "formats/containers/protobuf.hpp"

namespace tensorkeep::onnx {

/// Adds the tensors of one model, wherever their values lie.
class TensorReader {
 public:
  explicit TensorReader(Collector& out) : out_(out) {}

  void add(const std::string& name, const Message& tensor);
  /// As the dense tensor that it stands for.
  void add_sparse(const std::string& name, const Message& sparse);
  /// The name that the last dense tensor called `name` was given; empty if there is none.
  std::string added_as(const std::string& name) const;
  /// Whether the tensor that was given this name has integers of 2 or 4 bits, in a byte each.
  bool is_widened(const std::string& added) const { return widened_.contains(added); }

 private:
  struct CheckedFile {
    std::string digest;
    SourcePtr source;
  };

  Tensor read(const Message& tensor);
  Tensor external_bytes(const Message& tensor, std::uint64_t needed);

  Collector& out_;
  std::map<std::string, CheckedFile> checked_files_;
  std::map<std::string, std::string> added_names_;
  std::set<std::string> widened_;
};

std::string name_of(const Message& tensor);
std::string name_of_sparse(const Message& sparse);

}  // namespace tensorkeep::onnx
