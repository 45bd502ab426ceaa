#include "core/safetensors/file_plan.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <simdjson.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <numeric>
#include <string>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/safetensors/checksum_text.hpp"
#include "core/safetensors/header_tables.hpp"
#include "tensorkeep/header.hpp"

namespace tensorkeep {
namespace {

void append_text(std::string& json, std::string_view text) {
  if (!simdjson::validate_utf8(text.data(), text.size())) {
    fail(ErrorCode::invalid_argument, "names and metadata must be UTF-8, and {} is not",
         quote(text));
  }
  append_json_string(json, text);
}

void append_key(std::string& json, std::string_view key) {
  if (json.back() != '{') json += ',';
  append_text(json, key);
  json += ':';
}

/// Returns where the value of the checksums starts, if there is one.
std::size_t append_metadata(std::string& json, const Metadata& metadata) {
  std::size_t checksums_at = 0;
  append_key(json, metadata_key);
  json += '{';
  for (const auto& [key, value] : metadata) {
    append_key(json, key);
    if (key == checksums_key) checksums_at = json.size() + 1;
    append_text(json, value);
  }
  json += '}';
  return checksums_at;
}

void append_entry(std::string& json, const NamedTensor& entry, std::uint64_t begin) {
  if (entry.name == metadata_key) {
    throw Error(ErrorCode::invalid_argument, "the format reserves this name. Rename the tensor")
        .in_tensor(entry.name);
  }
  append_key(json, entry.name);
  fmt::format_to(std::back_inserter(json),
                 R"({{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                 dtype_name(entry.tensor.dtype()), fmt::join(entry.tensor.shape(), ","), begin,
                 checked_add(begin, entry.tensor.bytes()));
}

/// Widest dtype first, which leaves every tensor aligned.
std::vector<const NamedTensor*> in_file_order(const TensorMap& tensors) {
  std::vector<const NamedTensor*> order;
  order.reserve(tensors.size());
  for (const NamedTensor& entry : tensors) order.push_back(&entry);
  std::ranges::sort(order, [](const NamedTensor* left, const NamedTensor* right) {
    if (left->tensor.dtype() != right->tensor.dtype()) {
      return left->tensor.dtype() > right->tensor.dtype();
    }
    return left->name < right->name;
  });
  return order;
}

/// Indices into `order`.
std::vector<std::size_t> by_name(std::span<const NamedTensor* const> order) {
  std::vector<std::size_t> indices(order.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::sort(indices, {}, [&](std::size_t at) { return std::string_view(order[at]->name); });
  return indices;
}

/// Whatever checksums the metadata came with are of other bytes, so they go.
Metadata with_room_for_checksums(Metadata metadata, std::span<const NamedTensor* const> order) {
  std::erase_if(metadata,
                [](const auto& pair) { return pair.first.starts_with(checksums_key_stem); });
  HeaderChecksum header(metadata);
  std::string room;
  for (const std::size_t at : by_name(order)) {
    header.add(order[at]->name, order[at]->tensor.dtype(), order[at]->tensor.shape());
    room += ',' + checksum_hex(0);
  }
  metadata[checksums_key] = header.text() + room;
  return metadata;
}

struct HeaderText {
  std::string bytes;
  std::size_t checksums_at = 0;
};

HeaderText header_text(std::span<const NamedTensor* const> order,
                       const std::optional<Metadata>& metadata) {
  std::string header(length_prefix_bytes, '\0');
  header += '{';
  const std::size_t checksums_at = metadata ? append_metadata(header, *metadata) : 0;
  std::uint64_t begin = 0;
  for (const NamedTensor* entry : order) {
    append_entry(header, *entry, begin);
    begin += entry->tensor.bytes();
  }
  header += '}';
  header.resize(round_up(header.size(), 8), ' ');

  const std::uint64_t length = header.size() - length_prefix_bytes;
  if (length > max_header_bytes) {
    throw make_error(ErrorCode::limit_exceeded,
                     "the header would have {} bytes, and the format's limit is {}. Store less "
                     "metadata, or split the tensors among several files",
                     with_commas(length), with_commas(max_header_bytes))
        .known_as("header too large");
  }
  std::memcpy(header.data(), &length, sizeof length);
  return {std::move(header), checksums_at};
}

}  // namespace

FilePlan plan_file(const Checkpoint& checkpoint, bool checksum) {
  const auto order = in_file_order(checkpoint.tensors);
  checksum |= has_checksums(checkpoint.metadata);
  const auto text = std::make_shared<HeaderText>(
      checksum ? header_text(order, with_room_for_checksums(
                                        checkpoint.metadata.value_or(Metadata()), order))
               : header_text(order, checkpoint.metadata));
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(text->bytes));
  const Bytes header{bytes, text};
  FilePlan plan{.size = bytes.size()};
  plan.placements.reserve(order.size() + 1);
  plan.placements.push_back({memory_tensor({DType::u8, {plan.size}}, header)});
  for (const NamedTensor* entry : order) {
    plan.placements.push_back({entry->tensor, entry->name, plan.size});
    plan.size = checked_add(plan.size, entry->tensor.bytes());
  }
  if (!checksum) return plan;
  plan.checksums.resize(order.size());
  for (std::size_t rank = 0; const std::size_t at : by_name(order)) {
    plan.checksums[at] = {
        {plan.placements[at + 1].offset, order[at]->tensor.bytes()},
        bytes.subspan(text->checksums_at + checksum_position(rank++), checksum_digits)};
  }
  return plan;
}

}  // namespace tensorkeep
