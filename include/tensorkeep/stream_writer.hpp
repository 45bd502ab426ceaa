#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/safetensors.hpp"
#include "tensorkeep/store.hpp"

namespace tensorkeep {

/// What a file will hold.
struct Declaration {
  struct Entry {
    std::string name;
    TensorType type;
  };
  std::vector<Entry> tensors;
  std::optional<Metadata> metadata;
};

/// Writes the file that `save` would, from tensors handed over one at a time in any order. Nothing
/// appears at the path until `commit`. After any failure, or destruction without `commit`, the
/// file is abandoned. For one thread at a time.
class StreamWriter {
 public:
  StreamWriter(const Declaration& declaration, const std::filesystem::path& path,
               const SaveOptions& options = {});
  /// `output` must outlive the writer.
  StreamWriter(const Declaration& declaration, Output& output, const TransferOptions& options = {});
  StreamWriter(StreamWriter&&) noexcept;
  StreamWriter& operator=(StreamWriter&&) noexcept;
  ~StreamWriter();

  /// The names still to be written, in the file's order, which a pipe needs them in.
  std::vector<std::string> remaining() const;
  /// `tensor` must be of the declared type. It is not used once the call returns.
  void write(std::string_view name, const Tensor& tensor);
  /// Throws if a tensor is missing.
  void commit();

 private:
  class Draft;
  StreamWriter(const Declaration& declaration, const Store& store, const Location& file,
               const SaveOptions& options);
  Draft& draft() const;

  std::unique_ptr<Draft> draft_;
};

}  // namespace tensorkeep
