#include "core/safetensors/shard_index.hpp"

#include <simdjson.h>

#include <algorithm>
#include <new>
#include <set>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"

namespace tensorkeep {
namespace {

[[noreturn]] void reject_text(std::string_view text, simdjson::error_code status) {
  if (status == simdjson::MEMALLOC) throw std::bad_alloc();
  if (text.starts_with("version https://git-lfs")) {
    fail(ErrorCode::corrupt, "this is a Git LFS pointer, not the index. Run `git lfs pull`");
  }
  if (status == simdjson::UTF8_ERROR || text.find('\0') != std::string_view::npos) {
    fail(ErrorCode::corrupt, "the index is not UTF-8 text. Save it as UTF-8, or download it again");
  }
  fail_damaged("the index is cut off, or is not valid JSON");
}

simdjson::dom::object find_weight_map(simdjson::dom::element root) {
  simdjson::dom::object fields;
  simdjson::dom::object weight_map;
  int found = 0;
  if (root.get(fields) == simdjson::SUCCESS) {
    for (const auto field : fields) {
      if (field.key == "weight_map")
        found += field.value.get(weight_map) == simdjson::SUCCESS ? 1 : 2;
    }
  }
  if (found != 1) {
    fail(ErrorCode::corrupt,
         "this is JSON, but not a shard index, which has one `weight_map` object. Open the file "
         "or the folder that holds the weights");
  }
  return weight_map;
}

ShardIndex parse_index(const Source& source) {
  // It lists the tensors of every shard.
  if (const std::uint64_t most = 3 * get_limit(Limit::header_bytes); source.size() > most) {
    fail_limit(Limit::header_bytes, fmt::format("the index has {} bytes, and the limit is {}",
                                                with_commas(source.size()), with_commas(most)));
  }
  const std::string whole = peek(source, 0, source.size());
  const std::string_view text = without_byte_order_mark(whole);
  simdjson::dom::parser parser;
  simdjson::dom::element root;
  if (const auto status = parser.parse(text.data(), text.size()).get(root))
    reject_text(text, status);

  ShardIndex index;
  for (const auto field : find_weight_map(root)) {
    std::string_view shard;
    if (field.value.get(shard) != simdjson::SUCCESS) {
      throw Error(ErrorCode::corrupt, "the index must give its shard's name as a string")
          .in_tensor(field.key);
    }
    const std::string& earlier = index.weight_map.emplace(field.key, shard).first->second;
    if (earlier != shard) {
      throw make_error(ErrorCode::corrupt, "the index puts it in both {} and {}. Remove one entry",
                       quote(earlier), quote(shard))
          .in_tensor(field.key);
    }
  }
  return index;
}

}  // namespace

std::vector<std::string> ShardIndex::shards() const {
  std::set<std::string_view> names;
  for (const auto& [tensor, shard] : weight_map) names.insert(shard);
  return {names.begin(), names.end()};
}

bool looks_like_json(const Source& source) {
  const std::string start = peek(source, 0, 256);
  const std::string_view text = without_byte_order_mark(start);
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  // The length that starts a safetensors file can begin with a brace, but it has zero bytes.
  return first != std::string_view::npos && text[first] == '{' &&
         text.find('\0') == std::string_view::npos;
}

ShardIndex read_shard_index(const Source& source) {
  return with_file(source.name(), [&] { return parse_index(source); });
}

// Not with nlohmann/json, whose destructors allocate: a save that runs out of memory would abort.
std::string shard_index_json(const ShardIndex& index, std::uint64_t total_bytes) {
  std::string json = fmt::format(
      "{{\n  \"metadata\": {{\n    \"total_size\": {}\n  }},\n  \"weight_map\": {{", total_bytes);
  for (const auto& [tensor, shard] : index.weight_map) {
    json += json.back() == '{' ? "\n    " : ",\n    ";
    append_json_string(json, tensor);
    json += ": ";
    append_json_string(json, shard);
  }
  return json + "\n  }\n}\n";
}

Checkpoint join_shards(const ShardIndex& index, const std::vector<Checkpoint>& shards) {
  const std::vector<std::string> names = index.shards();
  Checkpoint joined;
  for (std::size_t position = 0; position < shards.size(); ++position) {
    const Checkpoint& shard = shards[position];
    for (const auto& [name, tensor] : shard.tensors) {
      const auto listed = index.weight_map.find(name);
      if (listed == index.weight_map.end()) {
        joined.skipped.push_back(
            {name, "it is in " + quote(names[position]) + ", but not in the index"});
      } else if (listed->second == names[position]) {
        joined.tensors.add(name, tensor);
      }
    }
    joined.skipped.insert(joined.skipped.end(), shard.skipped.begin(), shard.skipped.end());
    if (!shard.metadata) continue;
    if (!joined.metadata) joined.metadata.emplace();
    joined.metadata->insert(shard.metadata->begin(), shard.metadata->end());
  }
  // A pickled shard may hold other values than tensors, and its index then lists them.
  std::set<std::string_view> explained;
  for (const Skipped& entry : joined.skipped) explained.insert(entry.name);
  for (const auto& [name, shard] : index.weight_map) {
    if (joined.tensors.find(name) != nullptr || explained.contains(name)) continue;
    throw make_error(ErrorCode::corrupt,
                     "the index puts it in {}, which does not hold it. The files are from "
                     "different saves; download them again",
                     quote(shard))
        .in_tensor(name);
  }
  return joined;
}

}  // namespace tensorkeep
