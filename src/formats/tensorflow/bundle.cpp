#include <algorithm>
#include <set>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/containers/sorted_table.hpp"
#include "formats/containers/window.hpp"
#include "formats/tensorflow/tensorflow.hpp"
#include "formats/tensorflow/tensors.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::tensorflow {
namespace {

constexpr const char* object_graph_key = "_CHECKPOINTABLE_OBJECT_GRAPH";

/// The fields of a BundleEntryProto.
enum EntryField : std::uint8_t {
  entry_dtype_field = 1,
  entry_shape_field = 2,
  shard_field = 3,
  offset_field = 4,
  size_field = 5,
  crc_field = 6,
  slices_field = 7,
};

std::uint32_t crc_of(const Message& entry) {
  const auto fields = entry.fields();
  const auto found = std::ranges::find(fields, crc_field, &Message::Field::number);
  return unmasked_crc(found == fields.end() ? 0 : static_cast<std::uint32_t>(found->value));
}

class Bundle {
 public:
  Bundle(const SourcePtr& index, std::string prefix, Collector& out)
      : prefix_(std::move(prefix)), out_(out) {
    const SortedTable table(index);
    for (std::size_t at = 0; at < table.block_count(); ++at) {
      const auto block = table.block(at);
      block->verify();
      const Bytes bytes = Bytes::of(read_text(*block->content));
      const SourcePtr copy = memory_source(bytes, index->name());
      for (const auto& [key, range] : block->values) entries_.emplace(key, Extent{copy, range});
    }
    const Message header = entry("");
    shards_ = header.integer(1);
    byte_order_ = header.integer(2) == 0 ? std::endian::little : std::endian::big;
    if (header.message(3).integer(2) > 1)
      fail(ErrorCode::unsupported, "it is a newer kind of checkpoint. Update tensorkeep");
  }

  OwnNames import() {
    const ObjectNames names = object_names();
    OwnNames own_names;
    std::set<std::tuple<std::uint64_t, std::uint64_t, std::string>> in_storage_order;
    for (const auto& [key, place] : entries_) {
      if (key.empty() || key.front() == '\0') continue;  // the header, and parts of variables
      const Message each = entry(key);
      in_storage_order.emplace(each.integer(shard_field), each.integer(offset_field), key);
    }
    for (const auto& place : in_storage_order) {
      const std::string& key = std::get<2>(place);
      const Message each = entry(key);
      add_or_skip(out_, names.name_of(key), each.integer(entry_dtype_field),
                  [&] { return each.has(slices_field) ? joined(key, each) : stored(each); });
      if (entries_.contains(object_graph_key))
        own_names[names.name_of(key)] = names.own_name_of(key);
    }
    return own_names;
  }

 private:
  Message entry(const std::string& key) const {
    const auto found = entries_.find(key);
    if (found == entries_.end()) fail_damaged("the index lacks the key {}", quote(key));
    return {found->second.source, found->second.range};
  }

  SourcePtr data_of(const Message& entry) {
    const SourcePtr file = out_.open_beside(
        fmt::format("{}.data-{:05}-of-{:05}", prefix_, entry.integer(shard_field), shards_));
    return window(file, {entry.integer(offset_field), entry.integer(size_field)}, file->name());
  }

  Tensor stored(const Message& entry) {
    const std::uint64_t code = entry.integer(entry_dtype_field);
    const TensorType type = type_of(code, entry.message(entry_shape_field));
    return raw_tensor(code, type, crc32c_member(data_of(entry), crc_of(entry)), byte_order_);
  }

  Tensor joined(const std::string& key, const Message& whole) {
    TensorType type = type_of(whole.integer(entry_dtype_field), whole.message(entry_shape_field));
    std::vector<Piece> pieces;
    whole.for_each(slices_field, [&](const Message& slice) {
      Part part = part_of(key, type.shape, slice);
      Tensor tensor = stored(entry(part.key));
      if (tensor.shape() != part.box.size) {
        fail_damaged("its part at {} has the wrong shape", format_shape(part.box.start));
      }
      pieces.push_back({std::move(part.box.start), std::move(tensor)});
    });
    return assemble(std::move(type), std::move(pieces));
  }

  /// A string is its length, four bytes that check the length, and its text. Its CRC takes the
  /// length as four bytes too.
  ObjectNames object_names() {
    if (!entries_.contains(object_graph_key)) return {};
    const Message graph = entry(object_graph_key);
    Cursor cursor(data_of(graph));
    const std::uint64_t size = cursor.varint();
    auto length = std::bit_cast<std::array<char, 4>>(static_cast<std::uint32_t>(size));
    if (byte_order_ != std::endian::little) std::ranges::reverse(length);
    std::string checked(length.begin(), length.end());
    checked += cursor.take(checked_add<std::uint64_t>(size, 4));
    const SourcePtr text = memory_source(Bytes::of(std::move(checked)), cursor.source()->name());
    with_tensor(object_graph_key, [&] { crc32c_member(text, crc_of(graph))->verify(); });
    return ObjectNames(Message(text, {8, size}));
  }

  std::string prefix_;
  Collector& out_;
  std::map<std::string, Extent> entries_;
  std::uint64_t shards_ = 0;
  std::endian byte_order_ = std::endian::little;
};

}  // namespace

OwnNames import_bundle(const SourcePtr& index, const std::string& prefix, Collector& out) {
  return with_file(index->name(), [&] { return Bundle(index, prefix, out).import(); });
}

}  // namespace tensorkeep::tensorflow
