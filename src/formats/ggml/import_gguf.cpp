#include <algorithm>
#include <set>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/io/folder.hpp"
#include "core/safetensors/shard_names.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/containers/gguf.hpp"
#include "formats/ggml/tensors.hpp"

namespace tensorkeep {
namespace {

std::uint64_t count_at(const gguf::Header& header, std::string_view key) {
  const gguf::Value* value = header.find(key);
  return value != nullptr ? value->as_count().value_or(0) : 0;
}

void add_tensors(const SourcePtr& source, gguf::Header header, std::set<std::string>& names,
                 Collector& out) {
  std::ranges::stable_sort(header.tensors, {}, &gguf::TensorEntry::offset);
  std::uint64_t end = 0;
  for (const gguf::TensorEntry& entry : header.tensors) {
    with_tensor(entry.name, [&] {
      if (!names.insert(entry.name).second)
        fail(ErrorCode::corrupt, "it is listed twice. Export the file again");
      const BlockType* type = find_block_type(entry.type);
      if (type == nullptr) {
        out.refuse(
            entry.name,
            fmt::format("its GGUF type {} is unknown. Get the model in another type", entry.type));
        return;
      }
      if (const std::uint64_t size = type->size_of(entry.shape); size > 0) {
        if (entry.offset < end)
          fail(ErrorCode::corrupt, "it overlaps the tensor before it. Download the file again");
        end = checked_add(entry.offset, size);
      }
      ggml::add_tensor(out, entry.name, entry.shape, *type, source,
                       checked_add(header.data_offset, entry.offset), header.byte_order);
    });
  }
}

void add_metadata(const gguf::Header& header, Collector& out) {
  for (const auto& [key, value] : header.fields) {
    if (!key.starts_with("split.")) out.add_metadata(key, value.as_text());
  }
}

bool is_gguf(const Probe& file) { return file.start.starts_with("GGUF"); }

/// With the other files of a split model.
void import_gguf(const SourcePtr& source, Collector& out) {
  const gguf::Header given = gguf::read_header(source);
  const std::uint64_t count = count_at(given, "split.count");
  std::set<std::string> names;
  if (count <= 1) {
    add_metadata(given, out);
    return add_tensors(source, given, names, out);
  }
  const std::string own_name = file_name_of(*source);
  const auto stem = shard_stem(own_name);
  if (!stem) {
    fail(ErrorCode::not_found,
         "it is one of {} GGUF files, and its name does not lead to the others. Name it as {}",
         count, fmt::format("NAME-{:05}-of-{:05}.gguf", count_at(given, "split.no") + 1, count));
  }
  for (std::uint64_t index = 0; index < count; ++index) {
    const SourcePtr part =
        out.open_beside(fmt::format("{}-{:05}-of-{:05}.gguf", *stem, index + 1, count));
    with_file(part->name(), [&] {
      const gguf::Header header = gguf::read_header(part);
      if (count_at(header, "split.no") != index || count_at(header, "split.count") != count ||
          count_at(header, "split.tensors.count") != count_at(given, "split.tensors.count")) {
        fail(ErrorCode::corrupt, "it is not part {} of this model. Download all parts again",
             index + 1);
      }
      if (index == 0) add_metadata(header, out);
      add_tensors(part, header, names, out);
    });
  }
  if (const std::uint64_t promised = count_at(given, "split.tensors.count");
      promised != 0 && promised != names.size()) {
    fail(ErrorCode::corrupt, "its parts hold {} tensors, and should hold {}. Download them again",
         names.size(), promised);
  }
}

}  // namespace

extern const Format gguf_format{.name = "gguf",
                                .summary = "llama.cpp's GGUF",
                                .endings = ".gguf",
                                .probe = is_gguf,
                                .import = import_gguf,
                                .find_code = code::find_in_gguf};

}  // namespace tensorkeep
