#include "tensorkeep/store.hpp"

#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/folder.hpp"

namespace tensorkeep {
namespace {

class StoreFolder final : public Folder {
 public:
  StoreFolder(const Store& store, const Location& location, bool read_ahead)
      : store_(store), location_(location.as_folder()), read_ahead_(read_ahead) {}

  std::string path_of(std::string_view name) const override {
    return location_.without_secrets() + std::string(name);
  }

 private:
  Listing list_checked(std::string_view inner) const override {
    return store_.list((location_ / normal_name(inner)).as_folder());
  }

  std::shared_ptr<const Source> open_checked(std::string_view name) const override {
    return with_file(path_of(name),
                     [&] { return store_.open(location_ / normal_name(name), read_ahead_); });
  }

  const Store& store_;
  Location location_;
  bool read_ahead_;
};

[[noreturn]] void fail_read_only(const Location& file) {
  throw make_error(ErrorCode::invalid_argument,
                   "{}:// can only be read. Save to a local path, and upload that",
                   printable(file.scheme()))
      .in_file(file.text());
}

}  // namespace

std::unique_ptr<Output> Store::create(const Location& file,
                                      const OutputOptions& /*options*/) const {
  fail_read_only(file);
}

void Store::remove(const Location& file) const { fail_read_only(file); }

Location Store::resolve(const Location& location) const {
  if (location.names_folder()) return location.as_folder();
  if (is_named_as_file(location.text())) return location;
  try {
    return list(location.as_folder()).empty() ? location : location.as_folder();
  } catch (const Error& error) {
    // Who may read a file may not be allowed to list.
    if (error.code() != ErrorCode::io) throw;
    return location;
  }
}

bool Store::is_folder(const Location& location) const { return location.names_folder(); }

bool Store::is_file(const Location& location) const {
  return !is_folder(location) &&
         folder(location.parent(), true)->open_if_there(location.leaf()) != nullptr;
}

std::shared_ptr<const Folder> Store::folder(const Location& location, bool read_ahead) const {
  return std::make_shared<StoreFolder>(*this, location, read_ahead);
}

std::string Store::identity(const Location& location) const { return location.as_folder().text(); }

bool Store::is_current(const Source& /*file*/, const Location& /*location*/) const { return true; }

}  // namespace tensorkeep
