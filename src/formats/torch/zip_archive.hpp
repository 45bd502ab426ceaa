#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/collector.hpp"
#include "formats/containers/zip.hpp"
#include "formats/torch/storage.hpp"

namespace tensorkeep::torch {

/// The members that tell torch's zip layouts apart. Each lies at the top, or in one folder.
inline constexpr std::string_view checkpoint_mark = "data.pkl";
inline constexpr std::string_view export_mark = "archive_format";
inline constexpr std::string_view early_export_mark = "serialized_exported_program.json";
inline constexpr std::string_view package_mark = ".data/extern_modules";

/// The folder, with its slash, in which `member` is `mark`.
std::optional<std::string> folder_of_mark(std::string_view member, std::string_view mark);
bool has_mark(const Zip& zip, std::string_view mark);

/// The members of the folder that has a mark. As in torch, the case of names does not matter.
class Archive {
 public:
  Archive(std::shared_ptr<const Zip> zip, std::string_view mark);

  bool has(std::string_view name) const;
  /// Null if there is none.
  std::shared_ptr<const ZipMember> open(std::string_view name);
  std::shared_ptr<const ZipMember> require(std::string_view name);
  /// What stands between `start` and `end` in each name that has both, in the archive's order.
  std::vector<std::string> names_between(std::string_view start, std::string_view end = {}) const;

  pickle::Graph read_pickle(std::string_view name, pickle::Imports& imports);
  std::endian byte_order();
  /// A storage's member is its key in `folder`, with `ending` unless the key has that already.
  FindStorage storages_in(std::string folder, std::string ending = {});

  /// Says what a member is, and may shorten its name to that of a folder that stands for many.
  using Describe = std::function<std::string_view(std::string& name)>;
  /// Lists the members that were never opened, and those of `also`, but not torch's bookkeeping.
  void skip_rest(const Describe& describe, Collector& out,
                 const std::vector<std::string>& also = {});

 private:
  struct Member {
    const ZipEntry* entry;
    std::shared_ptr<const ZipMember> opened;
  };

  std::shared_ptr<const Zip> zip_;
  std::string folder_;
  std::map<std::string, Member> members_;
};

}  // namespace tensorkeep::torch
