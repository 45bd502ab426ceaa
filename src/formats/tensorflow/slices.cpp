#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/containers/sorted_table.hpp"
#include "formats/numbers.hpp"
#include "formats/tensorflow/tensorflow.hpp"
#include "formats/tensorflow/tensors.hpp"
#include "formats/views.hpp"
#include "tensorkeep/transform.hpp"

// The first checkpoints: in each shard's table, the empty key lists the tensors and their parts,
// and every other key has the values of one part.
namespace tensorkeep::tensorflow {
namespace {

using TablePtr = std::shared_ptr<const SortedTable>;

/// A SavedSliceMeta, and the shard that it speaks of.
struct Listed {
  TablePtr table;
  Message meta;
};

Message value_in(const SortedTable::Block& block, const std::string& key) {
  const auto found = block.values.find(key);
  if (found == block.values.end()) fail_damaged("the table lacks the key {}", quote(key));
  return {block.content, found->second};
}

Tensor values_in(const SortedTable::Block& block, const std::string& key, std::uint64_t code,
                 const TensorType& type, const std::shared_ptr<DecodeCache>& cache) {
  const Message proto = value_in(block, key).message(2).message(3);
  Tensor values = shaped(listed_values(code, proto, cache), type);
  if (!block.unchecked) return values;
  // Under another type it is always read in runs, so the last one checks the block's CRC even
  // where the part is read as boxes of a larger tensor.
  const TensorType bytes{type.dtype == DType::u8 ? DType::i8 : DType::u8, {type.bytes()}};
  return reinterpret(with_crc_check(reinterpret(values, bytes), block.unchecked), type);
}

Tensor part_tensor(const TablePtr& table, const std::string& key, std::uint64_t code,
                   const TensorType& type, const std::shared_ptr<DecodeCache>& cache) {
  const std::size_t index = table->block_for(key);
  if (!table->is_compressed(index)) return values_in(*table->block(index), key, code, type, cache);
  return decoded_tensor(type, cache, [=] {
    return values_in(*table->block(index), key, code, type, make_decode_cache());
  });
}

Tensor joined(const std::string& name, const std::vector<Listed>& shards,
              const std::shared_ptr<DecodeCache>& cache) {
  const std::uint64_t code = shards.front().meta.integer(3);
  TensorType type = type_of(code, shards.front().meta.message(2));
  std::vector<Piece> pieces;
  for (const Listed& shard : shards) {
    if (type_of(shard.meta.integer(3), shard.meta.message(2)) != type)
      fail(ErrorCode::corrupt, "its shards disagree on its type. They are from different saves");
    shard.meta.for_each(4, [&](const Message& slice) {
      const Part part = part_of(name, type.shape, slice);
      pieces.push_back({part.box.start, part_tensor(shard.table, part.key, code,
                                                    {type.dtype, part.box.size}, cache)});
    });
  }
  return assemble(std::move(type), std::move(pieces));
}

}  // namespace

void import_slices(const std::vector<SourcePtr>& shards, Collector& out) {
  std::map<std::string, std::vector<Listed>> tensors;
  for (const SourcePtr& shard : shards) {
    with_file(shard->name(), [&] {
      const auto table = std::make_shared<const SortedTable>(shard);
      const auto first = table->block(table->block_for(""));
      // A larger block holds a large tensor too, and is checked when that is read.
      if (first->content->size() <= 4 * mib) first->verify();
      const Message header = value_in(*first, "");
      if (!header.range(1)) {
        fail(ErrorCode::corrupt,
             "its table lists no tensors. If it is a checkpoint's index, end its name in .index");
      }
      header.message(1).for_each(
          1, [&](const Message& meta) { tensors[meta.text(1)].push_back({table, meta}); });
    });
  }
  for (const auto& each : tensors) {
    add_or_skip(out, each.first, each.second.front().meta.integer(3),
                [&] { return joined(each.first, each.second, out.cache()); });
  }
}

}  // namespace tensorkeep::tensorflow
