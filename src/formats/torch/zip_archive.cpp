#include "formats/torch/zip_archive.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/containers/window.hpp"

namespace tensorkeep::torch {
namespace {

constexpr auto bookkeeping = std::to_array<std::string_view>(
    {"version", "byteorder", "archive_format", "archive_version", ".format_version",
     ".storage_alignment", ".data/version", ".data/serialization_id", ".data/extern_modules",
     ".data/python_version"});

bool equals_in_any_case(std::string_view name, std::string_view lower) {
  return name.size() == lower.size() && lower_case(name) == lower;
}

}  // namespace

std::optional<std::string> folder_of_mark(std::string_view member, std::string_view mark) {
  if (equals_in_any_case(member, mark)) return "";
  const std::size_t leaf = member.find('/') + 1;
  if (!equals_in_any_case(member.substr(leaf), mark)) return std::nullopt;
  return std::string(member.substr(0, leaf));
}

bool has_mark(const Zip& zip, std::string_view mark) {
  return std::ranges::any_of(zip.entries(), [&](const ZipEntry& entry) {
    return folder_of_mark(entry.name, mark).has_value();
  });
}

Archive::Archive(std::shared_ptr<const Zip> zip, std::string_view mark) : zip_(std::move(zip)) {
  std::size_t marks = 0;
  for (const ZipEntry& entry : zip_->entries()) {
    if (!members_.emplace(lower_case(entry.name), Member{&entry}).second) {
      fail(ErrorCode::corrupt,
           "the archive has two members named {}, so what it holds depends on the reader. Save it "
           "again",
           quote(entry.name));
    }
    if (const auto folder = folder_of_mark(entry.name, mark)) {
      folder_ = *folder;
      ++marks;
    }
  }
  if (marks != 1) {
    fail(ErrorCode::unsupported, "a PyTorch checkpoint has one {}, and this archive has {}", mark,
         marks);
  }
}

bool Archive::has(std::string_view name) const {
  return members_.contains(lower_case(folder_ + std::string(name)));
}

std::shared_ptr<const ZipMember> Archive::open(std::string_view name) {
  const auto found = members_.find(lower_case(folder_ + std::string(name)));
  if (found == members_.end()) return nullptr;
  Member& member = found->second;
  if (!member.opened) member.opened = zip_->open(*member.entry);
  return member.opened;
}

std::shared_ptr<const ZipMember> Archive::require(std::string_view name) {
  if (auto member = open(name)) return member;
  throw Error(ErrorCode::corrupt, "the archive lacks this member. Download or save it again")
      .in_file(member_name(*zip_->source(), folder_ + std::string(name)));
}

std::vector<std::string> Archive::names_between(std::string_view start,
                                                std::string_view end) const {
  const std::string before = lower_case(folder_ + std::string(start));
  std::vector<std::string> names;
  for (const ZipEntry& entry : zip_->entries()) {
    const std::string name = lower_case(entry.name);
    const std::size_t known = before.size() + end.size();
    if (name.size() >= known && name.starts_with(before) && name.ends_with(end) &&
        !name.ends_with('/'))
      names.push_back(entry.name.substr(before.size(), name.size() - known));
  }
  return names;
}

pickle::Graph Archive::read_pickle(std::string_view name, pickle::Imports& imports) {
  const auto member = require(name);
  Cursor cursor(member);
  pickle::Graph graph = pickle::read(cursor, imports);
  member->verify();
  return graph;
}

std::endian Archive::byte_order() {
  const auto member = open("byteorder");
  const std::string order = member ? peek(*member, 0, 16) : "little";
  if (order == "little" || order == "big")
    return order == "big" ? std::endian::big : std::endian::little;
  throw make_error(ErrorCode::corrupt, "{} is no byte order", quote(order)).in_file(member->name());
}

FindStorage Archive::storages_in(std::string folder, std::string ending) {
  return [this, folder = std::move(folder), ending = std::move(ending),
          order = byte_order()](pickle::Value id) {
    const std::string key = key_from(id[2]);
    const auto member = require(folder + key + (key.ends_with(ending) ? "" : ending));
    return Storage{storage_type(id[1]), member, member, order, std::nullopt, device_from(id[3])};
  };
}

void Archive::skip_rest(const Describe& describe, Collector& out,
                        const std::vector<std::string>& also) {
  std::set<std::string> listed;
  const auto list = [&](std::string name) {
    const std::string_view what = describe(name);
    if (!what.empty() && listed.insert(name).second) out.skip(name, std::string(what));
  };
  std::ranges::for_each(also, list);
  for (const ZipEntry& entry : zip_->entries()) {
    const std::string name =
        entry.name.substr(entry.name.starts_with(folder_) ? folder_.size() : 0);
    if (!members_.at(lower_case(entry.name)).opened && entry.size > 0 &&
        std::ranges::count(bookkeeping, name) == 0)
      list(name);
  }
}

}  // namespace tensorkeep::torch
