#include "stores/locations/table.hpp"

#include <atomic>
#include <map>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/checked_calls.hpp"
#include "core/io/local_store.hpp"
#include "core/platform/paths.hpp"
#include "stores/locations/built_in.hpp"

namespace tensorkeep {
namespace {

constinit const Lasting<LocalStore> local_files;

struct AddedRow {
  std::string scheme;
  std::shared_ptr<const Store> store;
  const AddedRow* earlier = nullptr;
};

// Rows are only ever added. No lock guards them, so `fork` cannot strand one.
std::atomic<const AddedRow*> newest_row{nullptr};

std::atomic<StoreFinder> store_finder{nullptr};

const Store* fallback_store(const Location& location) {
  const StoreFinder finder = store_finder.load();
  return finder != nullptr ? finder(location) : nullptr;
}

/// Google's own package knows the credentials that our store does not.
const Store* google_store_without_keys(const Location& location) {
  try {
    return fallback_store(location);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    throw make_error(ErrorCode::unsupported,
                     "{}. Or set GS_ACCESS_KEY_ID and GS_SECRET_ACCESS_KEY, or "
                     "GOOGLE_OAUTH_ACCESS_TOKEN, which need no package",
                     error.cause())
        .in_file(location.text());
  }
}

const Store* find_store(std::string_view scheme, const Location& location) {
  for (const AddedRow* row = newest_row.load(); row != nullptr; row = row->earlier) {
    if (row->scheme == scheme) return row->store.get();
  }
  if (lacks_google_keys(scheme)) {
    if (const Store* store = google_store_without_keys(location)) return store;
  }
  for (const BuiltInRow& row : built_in_rows()) {
    if (row.scheme == scheme) return row.store;
  }
  return fallback_store(location);
}

std::string listed_schemes(bool only_writable) {
  std::map<std::string_view, const Store*> stores;
  for (const AddedRow* row = newest_row.load(); row != nullptr; row = row->earlier)
    stores.emplace(row->scheme, row->store.get());
  for (const BuiltInRow& row : built_in_rows()) stores.emplace(row.scheme, row.store);
  std::erase_if(stores,
                [&](const auto& row) { return only_writable && !row.second->is_writable(); });
  std::string text;
  std::size_t left = stores.size();
  for (const auto& [scheme, store] : stores) {
    --left;
    text += fmt::format("{}://{}", scheme, left > 1 ? ", " : left == 1 ? " or " : "");
  }
  return text.empty() ? "file://" : text;
}

bool is_scheme(std::string_view name) {
  return !name.empty() && name[0] >= 'a' && name[0] <= 'z' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+-.") ==
             std::string_view::npos;
}

}  // namespace

void add_store(std::string_view scheme, std::shared_ptr<const Store> store) {
  auto row = std::make_unique<AddedRow>(AddedRow{lower_case(scheme), std::move(store)});
  if (!is_scheme(row->scheme)) {
    fail(ErrorCode::invalid_argument,
         "{} cannot be a scheme. Start it with a letter, and leave out the ://", quote(scheme));
  }
  if (row->scheme == "file")
    fail(ErrorCode::invalid_argument, "the store for local files cannot be replaced");
  if (!row->store) fail(ErrorCode::invalid_argument, "the store for {}:// is null", row->scheme);
  AddedRow* added = row.release();
  while (!newest_row.compare_exchange_weak(added->earlier, added)) continue;
}

void set_store_finder(StoreFinder finder) { store_finder = finder; }

const Store& store_for(const Location& location) {
  if (location.text().find('\0') != std::string::npos)
    check_path(platform::path_of(location.text()));
  if (location.is_local()) return local_files.store;
  const std::string scheme = location.scheme();
  if (scheme == "file") {
    throw Error(ErrorCode::invalid_argument,
                "a file:// URL needs an absolute path on this machine, as in file:///models/llama")
        .in_file(location.text());
  }
  if (const Store* store = find_store(scheme, location)) return *store;
  throw make_error(ErrorCode::unsupported,
                   "the scheme {}:// is not supported. Use a local path, or a URL that starts with "
                   "{}{}{}",
                   abbreviate(scheme), listed_schemes(false),
                   store_finder.load() != nullptr ? ", or with a scheme that fsspec knows" : "",
                   built_in_rows().empty()
                       ? ". This build has no stores for HTTP, S3 or the Hub: they need "
                         "tensorkeep::tensorkeep, with -DTENSORKEEP_STORES=ON"
                       : "")
      .in_file(location.text());
}

std::string writable_schemes() {
  const bool has_fsspec = store_finder.load() != nullptr;
  return (has_fsspec ? "fsspec's file systems that can move or copy, and " : "") +
         listed_schemes(true);
}

}  // namespace tensorkeep
