#include "app/scan/file_scanner.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "app/formats.hpp"
#include "app/model_folder.hpp"
#include "app/scan/allowed.hpp"
#include "app/scan/file_kinds.hpp"
#include "app/scan/members.hpp"
#include "app/scan/programs.hpp"
#include "app/scan/stray_pickles.hpp"
#include "core/base/arithmetic.hpp"
#include "core/base/content_fault.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/code/findings.hpp"
#include "formats/code/text_files.hpp"
#include "formats/containers/archive.hpp"
#include "formats/containers/compressed.hpp"
#include "formats/containers/npy.hpp"
#include "formats/containers/pickle/imports.hpp"
#include "formats/containers/pickle/machine.hpp"
#include "formats/containers/tar.hpp"
#include "formats/containers/window.hpp"
#include "formats/containers/zip_member.hpp"
#include "formats/numpy/arrays.hpp"
#include "formats/torch/import_torch.hpp"

namespace tensorkeep::scanning {
namespace {

constexpr unsigned most_levels = 8;
/// As many as `torch.load` reads from a file in its stream layout. Raw values follow them.
constexpr unsigned pickles_in_a_checkpoint = 5;
constexpr unsigned pickles_in_other_files = 1000;
constexpr const char* pickle_check = "pickle imports";

/// How a file came to be scanned, from which follows what to do if it is of no known kind.
enum class Role : std::uint8_t {
  /// By the user or by an index. It fails.
  named,
  /// In a folder or an archive. It is listed as not examined.
  found,
  /// In a file of torch or NumPy. It is raw values, which can start like anything.
  part,
};

struct Subject {
  SourcePtr source;
  std::string path;
  Role role;
  bool is_in_archive = false;
  unsigned level = 0;
};

/// What a file is, as far as its start and its name tell. It can be several things at once.
struct Kinds {
  const Format* format = nullptr;
  std::string_view archive;
  bool is_compressed = false;
  /// A pickle that is only a part of a checkpoint, and that no importer takes by itself.
  bool is_bare_pickle = false;

  bool is_any() const {
    return format != nullptr || !archive.empty() || is_compressed || is_bare_pickle;
  }
};

/// Goes on after a fault: a loader runs whatever comes before it, and may never meet it.
class FileScanner {
 public:
  explicit FileScanner(const ScanOptions& options) : options_(options) {}

  ScanReport run(const Entry& entry) {
    report_.file = entry.name;
    examine_entry(entry, {.role = Role::found});
    for (const auto& [name, use] : imports_) {
      const bool harmless = is_harmless(name, use);
      report_.imports.push_back({name, use.called, harmless, use.where,
                                 !harmless && is_allowed(options_.allow, name, use)});
    }
    report_.checks.assign(checks_.begin(), checks_.end());
    return std::move(report_);
  }

 private:
  /// False if `work` failed, which fails the file.
  template <class Work>
  bool attempt(const std::string& file, const Work& work) {
    try {
      with_file(file, work);
      return true;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::cancelled) throw;
      if (report_.error.empty()) report_.error = error.message();
      return false;
    }
  }

  void add(CodeFinding finding, const std::string& where) {
    if (!seen_.emplace(finding.kind, finding.name).second) return;
    if (finding.where.empty()) finding.where = where;
    finding.allowed = is_allowed(options_.allow, finding);
    report_.findings.push_back(std::move(finding));
  }

  /// One budget covers every level, as each can multiply the next.
  void spend(std::uint64_t bytes, unsigned level) {
    if (level > std::min<std::uint64_t>(most_levels, get_limit(Limit::nesting))) {
      fail(ErrorCode::limit_exceeded,
           "archives and compressed files are nested more than {} deep here. Unpack them",
           level - 1);
    }
    if (bytes > bytes_left_) {
      fail(ErrorCode::limit_exceeded,
           "this member has {}, which takes the archive's content far past its size. If you trust "
           "the file, raise the limit with --max-bytes, or --limit expansion=N",
           format_bytes(bytes));
    }
    bytes_left_ -= bytes;
  }

  /// `subject` lacks only what the entry gives.
  void examine_entry(const Entry& entry, Subject subject) {
    if (!entry.why_not_examined.empty())
      return report_.not_examined.push_back({entry.name, entry.why_not_examined});
    subject.path = entry.path;
    if (entry.is_named) subject.role = Role::named;
    attempt(entry.name, [&] {
      subject.source = entry.open();
      const std::uint64_t size = subject.source->size();
      if (subject.level == 0) {
        bytes_left_ = options_.max_bytes.value_or(expansion_allowance(size));
      } else {
        spend(size, subject.level);
      }
      if (entry.path.ends_with(rank_file_ending)) {
        examine_rank_file(subject, entry.pieces);
      } else {
        examine(subject);
      }
      examine_pieces(subject, entry.pieces);
      if (const auto* member = dynamic_cast<const ZipMember*>(subject.source.get()))
        member->verify();
      if (entry.fault) throw Error(*entry.fault);
    });
  }

  void examine_rank_file(const Subject& file, const Pieces& pieces) {
    if (file.level == 0) report_.format = "torch";
    checks_.insert(pickle_check);
    take_stray_pickles(file.source, 0, true);
    if (!pieces.empty() || file.source->size() == 0) return;
    fail(ErrorCode::not_found,
         "no .metadata beside this file of a distributed checkpoint lists its pieces. Scan the "
         "whole checkpoint, or remove the file if it is left from another save");
  }

  void examine_pieces(const Subject& file, const Pieces& pieces) {
    std::uint64_t end = 0;
    for (const auto& [offset, size] : pieces) {
      if (offset < end)
        fail_damaged("its index lists pieces that overlap at byte {}", with_commas(offset));
      end = checked_add(offset, size);
      const std::string name =
          fmt::format("{}, piece at byte {}", file.source->name(), with_commas(offset));
      attempt(name, [&, range = Range{offset, size}] {
        const SourcePtr piece = window(file.source, range, name);
        spend(range.size, file.level + 1);
        // Each piece is a small archive, and the index has a limit of its own.
        const std::uint64_t members = members_;
        examine({piece, "", Role::part, true, file.level + 1});
        members_ = members;
      });
    }
  }

  void examine(const Subject& file) {
    InterruptionScope::poll();
    const SourcePtr& source = file.source;
    const std::string name = source->name();
    const std::string start = peek(*source, 0, tar_block_bytes);
    Kinds kinds{.archive = archive_kind_of(start)};
    bool is_model = !attempt(name, [&] { find_kinds(file, start, kinds); }) || kinds.is_any();
    const bool is_other = !is_apple_double(start, file.path) && examine_as_code(file, start);
    if (kinds.format != nullptr) examine_as(*kinds.format, file);
    if (const Format* named = code_format_named_by(file.path);
        named != nullptr && named != kinds.format)
      is_model |= examine_by_name(*named, file) && source->size() > 0;
    attempt(name, [&] { examine_pickles(file, start, kinds); });
    attempt(name, [&] { examine_inside(file, kinds); });
    if (is_model || file.role == Role::part) return;
    // A server's error in JSON is a sound config, and yet no sound download of weights.
    if (must_be_weights(start, file.path) || (file.role == Role::named && !is_other)) {
      attempt(name, [&] { explain_unknown(file); });
    } else if (!is_other) {
      report_.not_examined.push_back({name, why_not_examined(start, file.path)});
    }
  }

  /// False if it is no program, config or template.
  bool examine_as_code(const Subject& file, const std::string& start) {
    bool is_code = false;
    if (auto program = as_program(*file.source, start, file.path, file.is_in_archive)) {
      add(std::move(*program), file.source->name());
      checks_.insert("programs");
      is_code = true;
    }
    const bool is_read = search(file, [&](Findings& found) {
      const bool is_text = find_code_in_text(file.source, file.path, found);
      if (!is_text && file.role == Role::named && is_named_as_config(file.path))
        fail(ErrorCode::corrupt,
             "the text is cut off, or is not the JSON or YAML that its name says");
      is_code |= is_text;
    });
    return is_code || !is_read;
  }

  /// Where to look for pickles in a file that nothing says is one.
  static std::size_t text_before_pickles(const Subject& file, std::string_view start) {
    const Format* named = format_by_ending(file.path);
    const bool is_plain = file.role == Role::found && !is_named_as_pickle(file.path) &&
                          (named == nullptr || named->name == "text") &&
                          !is_weights_name(leaf_of(file.path));
    return is_plain ? length_of_idle_lines(start) : 0;
  }

  void find_kinds(const Subject& file, const std::string& start, Kinds& kinds) {
    const bool is_part = file.role == Role::part;
    const bool is_index = is_distributed_index(file.path);
    kinds.is_bare_pickle = is_index || (is_part && is_named_as_pickle(file.path));
    if (!is_index && (!is_part || !kinds.archive.empty()))
      kinds.format = format_of(file.source, start, file.path);
    if (text_before_pickles(file, start) > 0) kinds.format = nullptr;
    const bool is_raw = is_part ? is_named_as_storage(file.path) : is_bare_data_name(file.path);
    if (!is_raw) kinds.is_compressed = !compression_of(file.source).empty();

    if (file.level > 0 || !kinds.is_any()) return;
    const std::string_view format = kinds.format != nullptr ? kinds.format->name : "archive";
    report_.format = is_index ? "torch" : format == "text" ? "" : format;
  }

  /// Runs a search for code, and keeps what it found even if it fails.
  template <class Search>
  bool search(const Subject& file, const Search& find) {
    Findings found(std::string(leaf_of(file.path)), [&](const SourcePtr& inner) {
      spend(inner->size(), file.level + 1);
      examine({window(inner, {0, inner->size()}, member_name(*file.source, inner->name())),
               inner->name(), Role::named, true, file.level + 1});
    });
    const bool is_read = attempt(file.source->name(), [&] { find(found); });
    checks_.insert(found.checks().begin(), found.checks().end());
    for (const CodeFinding& each : found.found()) add(each, file.source->name());
    return is_read;
  }

  template <class Import>
  void collect_imports(const SourcePtr& source, const Import& import) {
    Collector found;
    attempt(source->name(), [&] { import(source, found); });
    pickle::merge(imports_, found.imports());
  }

  void examine_as(const Format& format, const Subject& file) {
    if (format.has_pickles || format.name == "safetensors")
      collect_imports(file.source, format.import);
    if (format.find_code != nullptr)
      search(file, [&](Findings& found) { format.find_code(file.source, found); });
    attempt(file.source->name(), [&] { check_is_whole(format, file.source, file.path); });
  }

  /// A loader goes by a file's name, and may make more of its content than our probes do.
  bool examine_by_name(const Format& format, const Subject& file) {
    bool is_of_format = true;
    search(file, [&](Findings& found) {
      try {
        format.find_code(file.source, found);
        is_of_format = !found.checks().empty();
      } catch (const Error& error) {
        if (error.code() != ErrorCode::corrupt || can_import(format, file.source)) throw;
        is_of_format = false;
      }
    });
    return is_of_format;
  }

  void take_stray_pickles(const SourcePtr& source, std::uint64_t offset, bool is_model,
                          unsigned most = pickles_in_a_checkpoint) {
    const StrayPickles stray = read_stray_pickles(source, offset, most);
    if (!is_model && !stray.does_something()) return;
    pickle::merge(imports_, stray.imports);
    if (!stray.imports.empty()) checks_.insert(pickle_check);
    if (stray.doubt && (is_model || !stray.imports.empty())) throw Error(*stray.doubt);
  }

  void examine_pickles(const Subject& file, std::string_view start, const Kinds& kinds) {
    const SourcePtr& source = file.source;
    if (kinds.format != nullptr || kinds.is_bare_pickle) checks_.insert(pickle_check);
    if (is_npy(start)) {
      // NumPy has many ways to spell a type that it unpickles, so only plain numbers are trusted.
      const NpyHeader header = read_npy_header(source);
      if (!numpy::holds_numbers(header.descr)) take_stray_pickles(source, header.data_offset, true);
    }
    const std::string_view format = kinds.format != nullptr ? kinds.format->name : "";
    if (is_distributed_index(file.path)) {
      pickle::read_index(source, imports_);
    } else if (kinds.is_bare_pickle) {
      Cursor cursor(source);
      pickle::read(cursor, imports_);
    } else if (file.role == Role::part) {
      const bool is_piece = file.path.empty();
      if (is_piece || starts_with_protocol(start)) take_stray_pickles(source, 0, is_piece);
    } else if (format != "pickle") {
      const bool is_raw = format == "text" || is_bare_data_name(file.path);
      take_stray_pickles(source, text_before_pickles(file, start),
                         format.empty() ? file.role == Role::named : !is_raw,
                         format.empty() ? pickles_in_other_files : pickles_in_a_checkpoint);
    }
  }

  void examine_inside(const Subject& file, const Kinds& kinds) {
    const SourcePtr& source = file.source;
    if (kinds.is_compressed) {
      spend(0, file.level + 1);
      Subject inner = file;
      inner.source = inflate_whole(source, bytes_left_);
      inner.path = inflated_name(file.path);
      bytes_left_ -= std::min(bytes_left_, inner.source->size());
      ++inner.level;
      // Its own bytes may also be an archive.
      attempt(source->name(), [&] { examine(inner); });
    }
    std::optional<std::uint64_t> zip_start;
    if (kinds.archive != "zip" && file.role != Role::part)
      zip_start = start_of_trailing_zip(source);
    if (!kinds.archive.empty()) {
      const Members members = members_of(source);
      examine_members(file, members, kinds);
      // One of a tar's last members may be that zip.
      if (zip_start && is_start_of_last(members, *source, *zip_start)) return;
    }
    if (!zip_start) return;
    const SourcePtr zip = window(source, {*zip_start, source->size() - *zip_start}, source->name());
    examine_members(file, members_of(zip), {});
  }

  static bool is_start_of_last(const Members& members, const Source& archive, std::uint64_t at) {
    constexpr std::size_t most_in_a_comment = 128;
    const auto last =
        std::span(members.files).last(std::min(members.files.size(), most_in_a_comment));
    return std::ranges::any_of(last, [&](const Entry& entry) {
      return in_outermost(*entry.open(), 0) == in_outermost(archive, at);
    });
  }

  void examine_members(const Subject& file, const Members& members, const Kinds& kinds) {
    const auto has = [&](std::string_view path) {
      return std::ranges::find(members.files, path, &Entry::path) != members.files.end();
    };
    bool are_parts = kinds.format != nullptr && kinds.format->has_pickles;
    // `torch.load` tries tar first, whatever else the file is.
    if (kinds.archive == "tar" && has("storages") && !are_parts) {
      collect_imports(file.source, import_torch);
      are_parts = true;
    }
    checks_.insert("archive members");
    for (const CodeFinding& each : members.findings) add(each, file.source->name());
    for (const Entry& entry : members.files) {
      if (are_parts && is_torchscript_source(entry.path)) {
        add({"torchscript", "torchscript", "torch.jit.load and torch.load"}, file.source->name());
        continue;
      }
      check_per_tensor(++members_, 2, "members in its archives");
      examine_entry(entry, {.role = are_parts ? Role::part : Role::found,
                            .is_in_archive = true,
                            .level = file.level + 1});
    }
  }

  /// The reader that a file's name chooses says best what is wrong with it.
  void explain_unknown(const Subject& file) {
    Collector found;
    find_format(file.source, "").import(file.source, found);
    checks_.insert(pickle_check);
  }

  const ScanOptions& options_;
  ScanReport report_;
  pickle::Imports imports_;
  std::set<std::string> checks_;
  std::set<std::pair<std::string, std::string>> seen_;
  std::uint64_t bytes_left_ = 0;
  std::uint64_t members_ = 0;
};

}  // namespace

ScanReport scan_entry(const Entry& entry, const ScanOptions& options) {
  return FileScanner(options).run(entry);
}

}  // namespace tensorkeep::scanning
