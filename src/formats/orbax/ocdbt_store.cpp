#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/digests/crc.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/containers/decompress.hpp"
#include "formats/containers/window.hpp"
#include "formats/orbax/store.hpp"

// A manifest names the root of a B+tree. Both keep their entries column by column.
namespace tensorkeep::orbax {
namespace {

constexpr std::uint32_t manifest_magic = 0x0CDB3A2A;
constexpr std::uint32_t node_magic = 0x0CDB20DE;
/// For all nodes together, and the keys and paths that they spell out.
constexpr std::uint64_t max_tree_bytes = 1024 * mib;
constexpr std::uint64_t no_root = ~std::uint64_t{0};

using Column = std::vector<std::uint64_t>;

struct DataFile {
  std::string path;
  /// The start of the path, which the paths in a node of this file continue. This is how the
  /// merged database reaches into that of each process.
  std::string base;
};

[[noreturn]] void fail_store(std::string_view what) { fail_damaged("its OCDBT {}", what); }

Column read_column(Cursor& cursor, std::uint64_t count) {
  if (count <= cursor.remaining()) check_key_count(count);
  if (count > cursor.remaining()) fail_store("tree counts more entries than it can hold");
  Column column(count);
  for (std::uint64_t& each : column) each = cursor.varint();
  return column;
}

const DataFile& file_at(const std::vector<DataFile>& files, std::uint64_t index) {
  if (index >= files.size()) fail_store("tree refers to a file that it does not list");
  return files[index];
}

/// The lengths of strings that each repeat the start of the one before.
struct Lengths {
  Column shared;
  Column own;

  Lengths(Cursor& cursor, std::uint64_t count)
      : shared(read_column(cursor, count > 0 ? count - 1 : 0)), own(read_column(cursor, count)) {
    shared.insert(shared.begin(), 0);
  }
};

class DatabaseReader {
 public:
  DatabaseReader(std::string folder, Collector& out) : folder_(std::move(folder)), out_(out) {}

  Store read() && {
    read_manifest(std::string(ocdbt_manifest_name));
    return std::move(store_);
  }

 private:
  void spend(std::uint64_t bytes) {
    if (bytes > budget_) {
      fail(ErrorCode::limit_exceeded, "its OCDBT tree takes more than {}",
           format_bytes(max_tree_bytes));
    }
    budget_ -= bytes;
  }

  /// What lies between the header and the checksum, decompressed.
  Cursor read_body(const SourcePtr& source, std::uint32_t magic) {
    Cursor cursor(source);
    if (cursor.read<std::uint32_t>(std::endian::big) != magic)
      fail_store("header has the wrong magic number");
    if (const auto size = cursor.read<std::uint64_t>(); size != source->size()) {
      fail_damaged("it is cut off or damaged: its header promises {} bytes, and it has {}",
                   with_commas(size), with_commas(source->size()));
    }
    const std::uint64_t version = cursor.varint();
    const std::uint64_t compression = cursor.varint();
    const std::uint64_t start = cursor.position();
    cursor.skip(std::max<std::uint64_t>(cursor.remaining(), 4) - 4);
    spend(cursor.position());
    const std::string covered = peek(*source, 0, cursor.position());
    const auto bytes = std::as_bytes(std::span(covered));
    if (!sums_agree(crc_of(Crc::crc32c, bytes), cursor.read<std::uint32_t>()))
      fail_store("checksum does not match");
    if (version != 0 || compression > 1) {
      fail(ErrorCode::unsupported, "OCDBT of version {} with compression {} is too new to be read",
           version, compression);
    }
    std::string body = compression == 0 ? covered.substr(start)
                                        : decompress(Codec::zstd, bytes.subspan(start), budget_);
    spend(body.size());
    return Cursor(memory_source(Bytes::of(std::move(body)), source->name()));
  }

  std::vector<std::string> read_strings(Cursor& cursor, const Lengths& lengths,
                                        const std::string& prefix) {
    std::vector<std::string> strings;
    std::string last;
    for (std::size_t at = 0; at < lengths.own.size(); ++at) {
      if (lengths.shared[at] > last.size()) fail_store("tree has a damaged name");
      last.resize(lengths.shared[at]);
      last += cursor.take(lengths.own[at]);
      // Each is copied a few times, and kept in a container.
      spend(2 * (prefix.size() + last.size()) + 64);
      strings.push_back(prefix + last);
    }
    return strings;
  }

  std::vector<DataFile> read_files(Cursor& cursor, const std::string& base) {
    const Lengths lengths(cursor, cursor.varint());
    const Column base_sizes = read_column(cursor, lengths.own.size());
    std::vector<DataFile> files;
    for (const std::string& path : read_strings(cursor, lengths, base)) {
      const std::uint64_t size = base_sizes[files.size()];
      if (size > path.size() - base.size()) fail_store("tree has a damaged path");
      files.push_back({path, path.substr(0, base.size() + size)});
    }
    return files;
  }

  /// Where files cannot be replaced atomically, each version has a manifest of its own.
  std::string latest_numbered_manifest() const {
    constexpr std::string_view start = "manifest.";
    std::string latest;
    for (const FolderEntry& entry : out_.folder().list(folder_)) {
      if (entry.name.starts_with(start) && entry.name.size() == start.size() + 16)
        latest = entry.name;
    }
    if (latest.empty()) fail_store("database has none of its numbered manifests");
    return latest;
  }

  void read_manifest(const std::string& name) {
    const SourcePtr source = out_.open_beside(folder_ + name);
    with_file(source->name(), [&] {
      Cursor cursor = read_body(source, manifest_magic);
      cursor.skip(16);  // the database's id
      if (const std::uint64_t kind = cursor.varint(); kind != 0) {
        if (kind != 1 || name != ocdbt_manifest_name) fail_store("manifest is of no known kind");
        return read_manifest(latest_numbered_manifest());
      }
      read_column(cursor, 2);                    // limits for writers
      cursor.skip(1);                            // the arity of the tree of versions
      if (cursor.varint() != 0) cursor.skip(4);  // zstd's level
      const std::vector<DataFile> files = read_files(cursor, folder_);
      const std::uint64_t versions = read_column(cursor, cursor.varint()).size();
      if (versions == 0) fail_store("manifest lists no version");
      const auto height = static_cast<std::uint8_t>(cursor.take(versions).back());
      const auto latest = [&] { return read_column(cursor, versions).back(); };
      const std::uint64_t file = latest();
      const Range range{latest(), latest()};
      const std::uint64_t keys = latest();
      if (range.offset != no_root) read_node(file_at(files, file), range, height, "");
      if (store_.size() != keys) fail_store("tree does not have the keys that it should");
    });
  }

  /// Heights fall towards the leaves, so the recursion ends.
  void read_node(const DataFile& file, Range range, unsigned height, const std::string& prefix) {
    if (!visited_.emplace(file.path, range.offset).second) fail_store("tree reaches a node twice");
    const SourcePtr whole = out_.open_beside(file.path);
    with_file(whole->name(), [&] {
      Cursor cursor = read_body(window(whole, range, whole->name()), node_magic);
      if (cursor.read<std::uint8_t>() != height) fail_store("node is at the wrong height");
      const std::vector<DataFile> files = read_files(cursor, file.base);
      const std::uint64_t count = cursor.varint();
      const Lengths lengths(cursor, count);
      if (height == 0) return read_leaf(cursor, files, read_strings(cursor, lengths, prefix));
      const Column common = read_column(cursor, count);
      const std::vector<std::string> keys = read_strings(cursor, lengths, "");
      const Column ids = read_column(cursor, count);
      const Column offsets = read_column(cursor, count);
      const Column sizes = read_column(cursor, count);
      for (std::size_t at = 0; at < count; ++at) {
        if (common[at] > keys[at].size()) fail_store("tree has a damaged name");
        spend(prefix.size());
        read_node(file_at(files, ids[at]), {offsets[at], sizes[at]}, height - 1,
                  prefix + keys[at].substr(0, common[at]));
      }
    });
  }

  void read_leaf(Cursor& cursor, const std::vector<DataFile>& files,
                 const std::vector<std::string>& keys) {
    const Column sizes = read_column(cursor, keys.size());
    const Column is_indirect = read_column(cursor, keys.size());
    const Column ids = read_column(cursor, std::ranges::count(is_indirect, 1));
    const Column offsets = read_column(cursor, ids.size());
    for (std::size_t at = 0, indirect = 0; at < keys.size(); ++at) {
      if (is_indirect[at] > 1) fail_store("tree has a value of no known kind");
      const bool is_inline = is_indirect[at] == 0;
      const SourcePtr whole =
          is_inline ? cursor.source() : out_.open_beside(file_at(files, ids[indirect]).path);
      const Range range =
          is_inline ? cursor.skip(sizes[at]) : Range{offsets[indirect++], sizes[at]};
      const auto open = [whole, range, key = keys[at]] {
        return window(whole, range, member_name(*whole, key));
      };
      if (!store_.emplace(keys[at], open).second) fail_store("tree has a key twice");
    }
    check_key_count(store_.size());
  }

  std::string folder_;
  Collector& out_;
  Store store_;
  std::set<std::pair<std::string, std::uint64_t>> visited_;
  std::uint64_t budget_ = max_tree_bytes;
};

}  // namespace

Store read_ocdbt_store(const std::string& folder, Collector& out) {
  return DatabaseReader(folder, out).read();
}

}  // namespace tensorkeep::orbax
