#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/io/page_read_ahead.hpp"
#include "core/safetensors/access_forecast.hpp"
#include "core/tensor/prefetcher.hpp"
#include "tensorkeep/device.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::python {

/// Reads ahead of a program that asks one file for a tensor at a time: into the page cache, into
/// memory of the tensor's own or into pinned memory, as the latest request was served.
/// Needs the GIL.
class Lookahead {
 public:
  /// `local` is null unless the file has a path. `mapping` is the one of all of it, if there is
  /// one.
  Lookahead(SafetensorsFile file, std::shared_ptr<const FileSource> local,
            std::optional<Buffer> mapping);
  Lookahead(const Lookahead&) = delete;
  Lookahead& operator=(const Lookahead&) = delete;
  ~Lookahead();

  /// Takes a view of `range`, in the `index`th tensor. Its pages are read ahead for only as long as
  /// the result lives. Empty if the range is better read.
  std::optional<Buffer> watch(std::size_t index, Range range, Buffer view);
  /// The same where every tensor is mapped at once.
  Buffer watch_with_all(Range range, Buffer view);

  /// Gives the prefetcher that has the whole tensor under its index, or null if none does.
  Prefetcher* before_read(std::size_t index);
  /// Gives the prefetcher from which to take one that goes to a device as `dtype`.
  Prefetcher& before_upload(std::size_t index, DType dtype, const DeviceStream& stream);
  Prefetcher& staging(const DeviceStream& stream);

  /// Frees what was read for tensors that nobody has asked for.
  void stop();

 private:
  using Reason = std::shared_ptr<const void>;

  /// `taker` serves this request, or is null if a mapping does. Returns what is newly expected.
  std::vector<std::size_t> note(std::size_t index, const Prefetcher* taker);
  AccessForecast& forecast();
  void forget(std::size_t index, const Prefetcher* except);
  bool is_worth_paging();
  const PageReadAhead& pages();
  void page_in_expected(const std::vector<std::size_t>& expected);
  void check_not_truncated() const;

  SafetensorsFile file_;
  std::shared_ptr<const FileSource> local_;
  std::optional<Buffer> mapping_;
  /// Made at the first request for a whole tensor, as it takes time for each tensor of the file.
  std::optional<AccessForecast> forecast_;

  std::optional<PageReadAhead> pages_;
  /// Empty until the page cache has been probed.
  std::optional<bool> is_worth_paging_;
  /// What keeps each expected tensor's pages wanted.
  std::unordered_map<std::size_t, Reason> expected_pages_;
  /// Views that were asked for before the file was seen to be read through.
  std::vector<std::pair<Range, std::weak_ptr<const void>>> early_views_;

  std::unique_ptr<Prefetcher> owned_;
  std::unique_ptr<Prefetcher> staged_;
  /// The dtype that each stored one was last uploaded as.
  std::map<DType, DType> casts_;
};

}  // namespace tensorkeep::python
