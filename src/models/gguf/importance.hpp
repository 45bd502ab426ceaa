#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/containers/gguf.hpp"
#include "tensorkeep/location.hpp"
#include "tensorkeep/open_options.hpp"

namespace tensorkeep {

/// What `llama-imatrix` writes, as GGUF or in its older format: for each weight, the mean square of
/// the activations that meet each column. Safe to share among threads.
class ImportanceMatrix {
 public:
  struct Entry {
    /// Of its F32 sums of squares.
    std::uint64_t offset = 0;
    /// The weight's columns, times its experts.
    std::uint64_t values = 0;
    /// What the sums are divided by: one number, or one for each expert.
    std::vector<float> counts;
  };
  using Values = std::shared_ptr<const std::vector<float>>;

  /// Reads the list of entries, and none of their values.
  explicit ImportanceMatrix(const Location& location);

  const ModelFile& file() const { return file_; }
  const std::map<std::string, Entry, std::less<>>& entries() const { return entries_; }
  /// Null if the weight has none.
  const Entry* find(std::string_view name) const;

  /// Reads the means, and throws unless all are finite and not negative. The columns of an expert
  /// that never ran all count alike. Only the latest entries stay in memory, as the matrix of a
  /// large mixture of experts has a gigabyte.
  Values values_of(const Entry& entry) const;

  /// Sets the `quantize.imatrix.*` keys, with the names of files but not their folders.
  void describe_in(gguf::Header& header) const;

 private:
  void list_gguf_entries();
  void list_old_entries();
  void add(const std::string& name, Entry entry);
  std::vector<float> read_floats(std::uint64_t offset, std::uint64_t count) const;

  std::shared_ptr<const Source> source_;
  ModelFile file_;
  std::string leaf_;
  std::map<std::string, Entry, std::less<>> entries_;
  std::string dataset_;
  std::uint64_t chunks_ = 0;

  mutable std::mutex mutex_;
  mutable std::deque<std::pair<const Entry*, Values>> latest_;
};

}  // namespace tensorkeep
