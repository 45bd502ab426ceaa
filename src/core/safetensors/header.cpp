#include "tensorkeep/header.hpp"

#include <algorithm>
#include <array>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/safetensors/header_tables.hpp"
#include "core/safetensors/impostors.hpp"

namespace tensorkeep {
namespace {

/// The start of a file, standing in for all of it.
class FileStart final : public Source {
 public:
  FileStart(std::span<const std::byte> start, std::uint64_t file_size)
      : start_(start), file_size_(file_size) {}

  std::string name() const override { return {}; }
  std::uint64_t size() const override { return file_size_; }
  void read(std::span<const ReadRequest> requests) const override {
    for (const auto& [offset, out] : requests) {
      if (offset + out.size() > start_.size()) {
        fail(ErrorCode::invalid_argument, "parse_header needs the first {} bytes, and was given {}",
             offset + out.size(), start_.size());
      }
      std::ranges::copy(start_.subspan(offset, out.size()), out.begin());
    }
  }

 private:
  std::span<const std::byte> start_;
  std::uint64_t file_size_;
};

std::uint64_t read_header_length(const Source& source) {
  if (source.size() < length_prefix_bytes) {
    throw make_error(ErrorCode::corrupt, "the file is truncated: it has only {} bytes",
                     source.size())
        .known_as("header too small");
  }
  std::uint64_t length = 0;
  source.read_at(0, std::as_writable_bytes(std::span(&length, 1)));
  if (const std::uint64_t most = get_limit(Limit::header_bytes); length > most) {
    const bool is_there = length <= source.size() - length_prefix_bytes;
    throw make_error(ErrorCode::corrupt,
                     "this is not safetensors, or it is damaged: its first 8 bytes announce a "
                     "header of {} bytes, and the limit is {}{}",
                     with_commas(length), with_commas(most),
                     is_there ? " (--limit header_bytes=N raises it)" : "")
        .known_as("header too large");
  }
  if (length > source.size() - length_prefix_bytes) {
    throw make_error(ErrorCode::corrupt,
                     "the file is truncated: its header alone needs {} bytes and it has {}",
                     with_commas(length_prefix_bytes + length), with_commas(source.size()))
        .known_as("invalid header length");
  }
  return length;
}

HeaderTables read_tables(const Source& source) {
  const std::uint64_t length = read_header_length(source);
  HeaderTables tables = parse_header_json(source, {length_prefix_bytes, length});
  tables.data_offset = length_prefix_bytes + length;
  validate(tables, source.size());
  return tables;
}

std::optional<std::string> sniff(const Source& source) {
  std::array<std::byte, 64> start{};
  const auto present = std::span(start).first(std::min<std::uint64_t>(start.size(), source.size()));
  try {
    source.read_at(0, present);
  } catch (const Error&) {
    return std::nullopt;
  }
  return describe_impostor(as_text(present));
}

/// Adds what the file really is, or else what to do.
Error explain(const Error& error, const Source& source) {
  const auto impostor = sniff(source);
  Error explained(ErrorCode::corrupt,
                  impostor.value_or(error.cause() + ". Download or save it again"));
  if (error.tensor()) explained.in_tensor(*error.tensor());
  return explained.known_as(error.phrase());
}

}  // namespace

Header read_header(const Source& source) {
  try {
    return Header(std::make_shared<const HeaderTables>(read_tables(source)));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt) throw;
    throw explain(error, source).in_file(source.name());
  }
}

Header parse_header(std::span<const std::byte> start, std::uint64_t file_size) {
  return read_header(FileStart(start, file_size));
}

std::size_t Header::size() const { return tables_->tensors.size(); }

Header::Entry Header::operator[](std::size_t index) const {
  if (index >= size()) {
    fail(ErrorCode::invalid_argument, "there is no tensor {} in a header of {}", index, size());
  }
  const auto& row = tables_->tensors[index];
  return {tables_->text(row.name),
          row.dtype,
          tables_->shape(row),
          {tables_->data_offset + row.begin, row.end - row.begin}};
}

std::optional<std::size_t> Header::find(std::string_view name) const {
  const auto name_of = [&](std::uint32_t index) {
    return tables_->text(tables_->tensors[index].name);
  };
  const auto found = std::ranges::lower_bound(tables_->by_name, name, {}, name_of);
  if (found == tables_->by_name.end() || name_of(*found) != name) return std::nullopt;
  return *found;
}

std::span<const std::uint32_t> Header::by_name() const { return tables_->by_name; }

std::optional<Metadata> Header::metadata() const {
  if (!tables_->has_metadata) return std::nullopt;
  Metadata metadata;
  for (const auto& row : tables_->metadata) {
    metadata.emplace_hint(metadata.end(), tables_->text(row.key), tables_->text(row.value));
  }
  return metadata;
}

std::uint64_t Header::data_offset() const { return tables_->data_offset; }

}  // namespace tensorkeep
