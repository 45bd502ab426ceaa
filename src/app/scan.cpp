#include "tensorkeep/scan.hpp"

#include <algorithm>
#include <cctype>
#include <set>

#include "app/formats.hpp"
#include "app/model_folder.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/folder.hpp"
#include "core/io/output_folder.hpp"
#include "core/safetensors/shard_index.hpp"
#include "core/safetensors/shard_names.hpp"
#include "formats/containers/npy.hpp"
#include "formats/containers/pickle/imports.hpp"
#include "formats/containers/tar.hpp"
#include "formats/containers/zip.hpp"
#include "formats/numpy/arrays.hpp"
#include "formats/torch/import_torch.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

/// Goes on after a fault: a loader runs whatever comes before it, and may never meet it.
class Scanner {
 public:
  explicit Scanner(SourcePtr source) : source_(std::move(source)) {
    report_.file = source_->name();
  }

  ScanReport run() {
    attempt([&] {
      const Format& format = find_format(source_, "");
      report_.format = format.name;
      if (format.has_pickles || format.name == "safetensors") format.import(source_, found_);
    });
    attempt([&] {
      const std::string start = peek(*source_, 0, tar_block_bytes);
      if (is_zip(start)) return read_members();
      if (is_npy(start)) try_npy_data(source_);
      if (report_.format != "pickle") try_as_pickle(source_, 0);
      // `torch.load` tries tar first, whatever else the file is.
      if (is_tar(start)) import_torch(source_, found_);
    });
    if ((!report_.error.empty() && report_.format == "safetensors") || report_.format == "text")
      report_.format.clear();
    for (const auto& [name, use] : found_.imports()) {
      report_.imports.push_back({name, use.called, is_harmless(name, use), use.where});
    }
    return std::move(report_);
  }

 private:
  template <class Work>
  void attempt(const Work& work) {
    try {
      with_file(report_.file, work);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::cancelled) throw;
      if (report_.error.empty()) report_.error = error.message();
    }
  }

  /// NumPy has many ways to spell a type that it unpickles, so only plain numbers are trusted.
  void try_npy_data(const SourcePtr& source) {
    const NpyHeader header = with_file(source->name(), [&] { return read_npy_header(source); });
    if (!numpy::holds_numbers(header.descr)) try_as_pickle(source, header.data_offset);
  }

  /// `pickle.load` does not ask what a file is, and a file can be two things at once.
  void try_as_pickle(const SourcePtr& source, std::uint64_t offset) {
    if (peek(*source, offset, 1) == "P") return;  // a persistent id, at which every loader stops
    pickle::Imports imports;
    attempt([&] {
      try {
        Cursor cursor(source, offset);
        pickle::read(cursor, imports);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::corrupt) throw;
      }
    });
    // Other formats spell an import by chance, but never one that could succeed.
    const auto is_in_name = [](unsigned char each) {
      return std::isalnum(each) != 0 || each == '_' || each == '.';
    };
    const auto is_real = [&](const auto& entry) {
      return std::ranges::all_of(entry.first, is_in_name);
    };
    // A name can be computed only by something that was imported.
    const bool can_compute = std::ranges::any_of(imports, is_real);
    std::erase_if(imports, [&](const auto& entry) {
      return !is_real(entry) && !(can_compute && entry.first == pickle::computed_name);
    });
    pickle::merge(found_.imports(), imports);
  }

  void read_members() {
    const Zip zip(source_);
    for (const ZipEntry& entry : zip.entries()) {
      attempt([&] { read_member(lower_case(entry.name), zip.open(entry)); });
    }
  }

  void read_member(const std::string& name, const std::shared_ptr<const ZipMember>& member) {
    if (name.ends_with(".py")) {
      found_.imports().emplace("<code in the archive>",
                               pickle::Import{true, false, member->name()});
    }
    if (is_npy(peek(*member, 0, 6))) {
      try_npy_data(member);
    } else if (name.ends_with("pkl") || name.ends_with(".pickle")) {
      Cursor cursor(member);
      pickle::read(cursor, found_.imports());
    }
    member->verify();
  }

  SourcePtr source_;
  Collector found_;
  ScanReport report_;
};

std::vector<SourcePtr> files_at(const Location& path) {
  const SourcePtr file = source_at(path);
  if (!is_index_name(path.leaf())) return {file};
  const auto folder = folder_at(path.parent());
  std::vector<SourcePtr> shards;
  for (const std::string& name : read_shard_index(*file).shards())
    shards.push_back(folder->open(name));
  return shards;
}

std::vector<Location> files_below(const Location& folder, std::set<std::string>& seen) {
  std::vector<Location> files;
  for (const FolderEntry& entry : folder_at(folder)->list()) {
    const Location path = folder / entry.name;
    if (!entry.is_folder) {
      files.push_back(path);
    } else if (!entry.name.starts_with('.') && seen.insert(identity_of(path)).second) {
      const std::vector<Location> inner = files_below(path, seen);
      files.insert(files.end(), inner.begin(), inner.end());
    }
  }
  return files;
}

}  // namespace

bool ScanReport::is_harmless() const {
  return error.empty() && std::ranges::all_of(imports, &PickleImport::harmless);
}

ScanReport scan(const std::shared_ptr<const Source>& source) { return Scanner(source).run(); }

std::vector<ScanReport> scan(const fs::path& location) {
  const Location path = resolved(location);
  std::vector<ScanReport> reports;
  const auto add = [&](const Location& file) {
    try {
      for (const SourcePtr& source : with_file(file.text(), [&] { return files_at(file); })) {
        const bool is_new =
            std::ranges::find(reports, source->name(), &ScanReport::file) == reports.end();
        if (is_new) reports.push_back(scan(source));
      }
    } catch (const Error& error) {
      if (error.code() == ErrorCode::cancelled) throw;
      reports.push_back({.file = file.without_secrets(), .error = error.message()});
    }
  };
  if (!is_folder(path)) {
    add(path);
    return reports;
  }
  if (!folder_at(path)->lists_everything()) {
    throw Error(ErrorCode::unsupported,
                "HTTP cannot list a folder, so a file might be missed. Name each file")
        .in_file(path.text());
  }
  std::set<std::string> seen{identity_of(path)};  // links can make a cycle
  for (const Location& file : files_below(path, seen)) {
    const std::size_t before = reports.size();
    add(file);
    // Such as a config. Whatever its name, a file that a loader could use is reported.
    const bool is_other = reports.size() > before && !is_weights_name(lower_case(file.leaf())) &&
                          reports.back().format.empty() && reports.back().imports.empty();
    if (is_other) reports.resize(before);
  }
  if (reports.empty()) {
    const std::string name = path.without_secrets();
    reports.push_back({.file = name, .error = printable(name) + ": the folder holds no weights"});
  }
  return reports;
}

}  // namespace tensorkeep
