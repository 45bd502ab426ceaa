#include "tensorkeep/scan.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "app/model_folder.hpp"
#include "app/scan/file_scanner.hpp"
#include "app/scan/related_files.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/workers.hpp"
#include "core/io/folder.hpp"

namespace tensorkeep {
namespace {

using scanning::Entry;

class FolderWalk {
 public:
  explicit FolderWalk(const Location& root) : seen_{identity_of(root)} { add_folder(root, ""); }

  std::vector<Entry> entries() && { return std::move(entries_); }

 private:
  void add_folder(const Location& location, const std::string& prefix) {
    const FolderPtr folder = folder_at(location);
    for (const FolderEntry& listed : folder->list()) {
      Entry entry = scanning::entry_in(folder, listed.name);
      entry.path = prefix + listed.name;
      const Location place = location / listed.name;
      if (listed.is_special && !is_weights_name(listed.name)) {
        entry.why_not_examined = "a pipe, a device or a broken link";
      } else if (listed.is_folder && listed.name == ".git") {
        entry.why_not_examined = "Git's own folder";
      } else if (listed.is_folder && !seen_.insert(identity_of(place)).second) {
        entry.why_not_examined = "a link to a folder that is scanned under another name";
      } else if (listed.is_folder) {
        try {
          add_folder(place, entry.path + '/');
          continue;
        } catch (const Error& error) {
          if (error.code() == ErrorCode::cancelled) throw;
          entry.open = [error]() -> SourcePtr { throw Error(error); };
        }
      }
      entries_.push_back(std::move(entry));
    }
  }

  std::set<std::string> seen_;
  std::vector<Entry> entries_;
};

std::vector<ScanReport> scan_all(const std::vector<Entry>& entries, const ScanOptions& options,
                                 bool is_local) {
  std::vector<ScanReport> reports(entries.size());
  for_each_index(entries.size(), worker_count(0, is_local ? 0 : network_depth),
                 [&](std::size_t at) { reports[at] = scan_entry(entries[at], options); });
  return reports;
}

std::vector<ScanReport> scan_folder(const Location& path, const ScanOptions& options) {
  std::vector<Entry> entries = FolderWalk(path).entries();
  scanning::follow_indexes(entries);
  std::vector<ScanReport> reports = scan_all(entries, options, path.is_local());

  const auto fail_folder = [&](std::string_view cause) {
    const std::string name = path.without_secrets();
    reports.push_back({.file = name, .error = fmt::format("{}: {}", printable(name), cause)});
  };
  const FolderPtr folder = folder_at(path);
  if (!folder->lists_everything()) {
    fail_folder(
        "the server gives no listing of the folder, so a file might be missed. Name each file");
  } else if (std::ranges::count(reports, Verdict::not_examined, &ScanReport::verdict) ==
                 std::ssize(reports) &&
             format_of_folder(*folder, folder->list(), "") == nullptr) {
    fail_folder("the folder holds no weights, and no other file that can be examined");
  }
  return reports;
}

}  // namespace

std::string_view verdict_name(Verdict verdict) {
  if (verdict == Verdict::not_examined) return "not_examined";
  return verdict == Verdict::passed ? "passed" : "failed";
}

bool ScanReport::is_harmless() const {
  const auto passes = [](const PickleImport& each) { return each.harmless || each.allowed; };
  return error.empty() && std::ranges::all_of(imports, passes) &&
         std::ranges::all_of(findings, &CodeFinding::allowed);
}

Verdict ScanReport::verdict() const {
  if (!is_harmless()) return Verdict::failed;
  return checks.empty() ? Verdict::not_examined : Verdict::passed;
}

ScanReport scan(const std::shared_ptr<const Source>& source) { return scan(source, {}); }

ScanReport scan(const std::shared_ptr<const Source>& source, const ScanOptions& options) {
  return scan_entry(Entry{.path = file_name_of(*source),
                          .name = source->name(),
                          .open = [&] { return source; },
                          .is_named = true},
                    options);
}

std::vector<ScanReport> scan(const std::filesystem::path& location) { return scan(location, {}); }

std::vector<ScanReport> scan(const std::filesystem::path& location, const ScanOptions& options) {
  const Location path = resolved(location);
  const bool names_folder = is_folder(path);
  try {
    return with_file(path.text(), [&] {
      return names_folder ? scan_folder(path, options)
                          : scan_all(scanning::files_named_by(path), options, path.is_local());
    });
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    return {{.file = path.without_secrets(), .error = error.message()}};
  }
}

}  // namespace tensorkeep
