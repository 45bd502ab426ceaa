#include "stores/locations/location.hpp"

#include <algorithm>
#include <array>

#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "stores/locations/table.hpp"

namespace tensorkeep {
namespace {

/// Python's `pathlib` and other tools make "s3:/bucket" of "s3://bucket".
void refuse_collapsed_url(const Location& location) {
  const std::string& text = location.text();
  const std::size_t slash = text.find('/');
  // One letter is a drive.
  if (slash == std::string::npos || slash < 3 || text[slash - 1] != ':') return;
  // An earlier mistake of this kind may have made the folder.
  constexpr auto usual = std::to_array<std::string_view>(
      {"s3:", "gs:", "gcs:", "az:", "abfs:", "abfss:", "hf:", "http:", "https:"});
  const std::string start = text.substr(0, slash);
  if (std::ranges::count(usual, start) == 0 && is_folder(start)) return;
  throw make_error(ErrorCode::invalid_argument,
                   "this looks like a URL that lost a slash. Write {}//, in Python as a `str`, or "
                   "start a local path with ./",
                   printable(start))
      .in_file(without_secrets(std::string(text).insert(slash, "/")).erase(slash, 1));
}

}  // namespace

Location resolved(const Location& location) {
  return with_file(location.text(), [&] { return store_for(location).resolve(location); });
}

Location resolved_as_folder(const Location& location) {
  return location.is_local() ? location : resolved(location.as_folder());
}

bool is_folder(const Location& location) { return store_for(location).is_folder(location); }

bool is_file(const Location& location) { return store_for(location).is_file(location); }

std::string identity_of(const Location& location) { return store_for(location).identity(location); }

bool is_same_place(const Location& left, const Location& right) {
  if (left.scheme() != right.scheme()) return false;
  const std::string identity = identity_of(left);
  return !identity.empty() && identity == identity_of(right);
}

bool is_still_at(const Source& file, const Location& location) {
  return store_for(location).is_current(file, location);
}

std::shared_ptr<const Source> source_at(const Location& file, bool read_ahead) {
  return with_file(file.text(), [&] { return store_for(file).open(file, read_ahead); });
}

std::shared_ptr<const Folder> folder_at(const Location& location, bool read_ahead) {
  return with_file(location.text(),
                   [&] { return store_for(location).folder(location, read_ahead); });
}

const Store& check_writable(const Location& location) {
  const Store& store = store_for(location);
  if (location.is_local()) refuse_collapsed_url(location);
  if (store.is_writable()) return store;
  throw make_error(ErrorCode::invalid_argument,
                   "only {} can be written to. Save to a local path, and upload that",
                   writable_schemes())
      .in_file(location.text());
}

bool can_replace_together(const Location& folder) {
  return store_for(folder).can_replace_together();
}

std::shared_ptr<OutputFolder> create_output_folder(const Location& folder, OutputOptions options) {
  const Store& store = check_writable(folder);
  return with_file(folder.text(), [&] {
    return folder.is_local() ? local_output_folder(folder, std::move(options))
                             : store_output_folder(store, folder, std::move(options));
  });
}

Staged stage_file(const Checkpoint& checkpoint, const Location& file, const SaveOptions& options) {
  // First, so that nothing is opened for a checkpoint that cannot be written.
  FilePlan plan = with_file(file.text(), [&] { return plan_file(checkpoint, options.checksum); });
  return stage_file(std::move(plan), file, options);
}

Staged stage_file(FilePlan plan, const Location& file, const SaveOptions& options) {
  return stage_file(std::move(plan), check_writable(file), file, options);
}

}  // namespace tensorkeep
