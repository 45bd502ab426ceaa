#include "formats/to_torch/archive.hpp"

#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "core/tensor/passing_sink.hpp"
#include "core/tensor/text_tensor.hpp"
#include "formats/to_torch/crc_filler.hpp"

namespace tensorkeep::to_torch {
namespace {

constexpr std::uint64_t record_alignment = 64;
/// In a field of 32 bits, this says that the value is in the zip64 field.
constexpr std::uint64_t in_zip64 = 0xFFFFFFFF;
constexpr std::uint64_t zip64_version = 45;
constexpr std::uint64_t plain_version = 20;

/// Little-endian numbers, each with its size in bytes.
void append_fields(std::string& out,
                   std::initializer_list<std::pair<std::uint64_t, unsigned>> fields) {
  for (const auto& [value, size] : fields) {
    for (unsigned at = 0; at < size; ++at) out += static_cast<char>(value >> (8 * at));
  }
}

/// What a record's two headers share, up to the CRC.
void append_manner(std::string& out, bool is_zip64) {
  constexpr std::uint64_t crc_follows_data = 8;
  constexpr std::uint64_t first_day_of_1980 = 0x21;
  append_fields(out, {{is_zip64 ? zip64_version : plain_version, 2},
                      {crc_follows_data, 2},
                      {0, 2},  // not compressed
                      {0, 2},  // midnight
                      {first_day_of_1980, 2}});
}

/// Places records one after another, with room for their CRCs.
class ZipLayout {
 public:
  void add(std::string_view leaf, const Tensor& data, std::optional<std::string_view> tensor = {}) {
    const std::string name = fmt::format("archive/{}", leaf);
    const std::uint64_t start = position();
    const std::uint64_t size = data.bytes();
    add_header(name, size >= in_zip64);
    end_framing();
    const std::size_t record = covered.size();
    covered.push_back({placed_, size});
    placements.push_back({data, tensor, placed_});
    placed_ = checked_add(placed_, size);

    const unsigned width = size >= in_zip64 ? 8 : 4;
    append_fields(framing_, {{0x08074B50, 4}});
    slots.push_back({position(), record});
    append_fields(framing_, {{0, 4}, {size, width}, {size, width}});
    add_to_directory(name, start, size, record);
  }

  /// Returns the size of the file.
  std::uint64_t finish() {
    const std::uint64_t start = position();
    for (const CrcSlot& slot : directory_slots_)
      slots.push_back({start + slot.offset, slot.record});
    framing_ += directory_;
    const std::uint64_t end = position();
    const std::uint64_t size = directory_.size();
    const std::uint64_t count = covered.size();
    append_fields(framing_, {{0x06064B50, 4}, {44, 8}, {zip64_version, 2}, {zip64_version, 2}});
    append_fields(framing_, {{0, 8}, {count, 8}, {count, 8}, {size, 8}, {start, 8}});
    append_fields(framing_, {{0x07064B50, 4}, {0, 4}, {end, 8}, {1, 4}});
    const std::uint64_t few = std::min<std::uint64_t>(count, 0xFFFF);
    append_fields(framing_, {{0x06054B50, 4}, {0, 4}, {few, 2}, {few, 2}});
    append_fields(framing_,
                  {{std::min(size, in_zip64), 4}, {std::min(start, in_zip64), 4}, {0, 2}});
    end_framing();
    return placed_;
  }

  std::vector<Placement> placements;
  std::vector<Range> covered;
  std::vector<CrcSlot> slots;

 private:
  std::uint64_t position() const { return placed_ + framing_.size(); }

  void end_framing() {
    placements.push_back({text_tensor(std::exchange(framing_, {})), std::nullopt, placed_});
    placed_ += placements.back().tensor.bytes();
  }

  void add_header(const std::string& name, bool is_zip64) {
    std::string extra;
    if (is_zip64) append_fields(extra, {{1, 2}, {16, 2}, {0, 8}, {0, 8}});
    const std::uint64_t unpadded = position() + 30 + name.size() + extra.size() + 4;
    const std::uint64_t padding = round_up(unpadded, record_alignment) - unpadded;
    extra += "FB";  // torch's name for its padding
    append_fields(extra, {{padding, 2}});
    extra.append(padding, 'Z');

    const std::uint64_t size = is_zip64 ? in_zip64 : 0;
    append_fields(framing_, {{0x04034B50, 4}});
    append_manner(framing_, is_zip64);
    append_fields(framing_, {{0, 4}, {size, 4}, {size, 4}, {name.size(), 2}, {extra.size(), 2}});
    framing_.append(name).append(extra);
  }

  void add_to_directory(const std::string& name, std::uint64_t start, std::uint64_t size,
                        std::size_t record) {
    std::string wide;
    if (size >= in_zip64) append_fields(wide, {{size, 8}, {size, 8}});
    if (start >= in_zip64) append_fields(wide, {{start, 8}});
    append_fields(directory_, {{0x02014B50, 4}, {zip64_version, 2}});
    append_manner(directory_, !wide.empty());
    directory_slots_.push_back({directory_.size(), record});
    const std::uint64_t short_size = std::min(size, in_zip64);
    append_fields(directory_, {{0, 4}, {short_size, 4}, {short_size, 4}, {name.size(), 2}});
    append_fields(directory_, {{wide.empty() ? 0 : wide.size() + 4, 2}, {0, 6}, {0, 4}});
    append_fields(directory_, {{std::min(start, in_zip64), 4}});
    directory_ += name;
    if (!wide.empty()) append_fields(directory_, {{1, 2}, {wide.size(), 2}});
    directory_ += wide;
  }

  std::uint64_t placed_ = 0;
  /// The bytes since the last record's data.
  std::string framing_;
  std::string directory_;
  std::vector<CrcSlot> directory_slots_;
};

}  // namespace

Stats write_archive(Archive archive, Output& output, const TransferOptions& options) {
  // With no `.format_version`, torch reads where each record lies, and does not compute that.
  ZipLayout zip;
  zip.add("data.pkl", text_tensor(std::move(archive.pickle)));
  zip.add("byteorder", text_tensor("little"));
  for (std::size_t index = 0; index < archive.storages.size(); ++index) {
    const auto& [name, tensor] = archive.storages[index];
    zip.add(fmt::format("data/{}", index), tensor, name);
  }
  zip.add("version", text_tensor("3\n"));

  WriteHints hints = output.prepare(zip.finish());
  // The depth is what fits in memory, and a tile with a CRC in it is held twice.
  if (hints.write_bytes > 0) hints.depth = (hints.depth + 1) / 2;
  CrcFiller filler(std::move(zip.covered), std::move(zip.slots), output);
  PassingSink sink({std::move(zip.placements), hints},
                   [&](std::uint64_t offset, auto bytes) { filler.write(offset, bytes); });
  const Stats stats = transfer({}, sink, options);
  filler.check_finished();
  output.prepare_commit();
  return stats;
}

}  // namespace tensorkeep::to_torch
