#include <algorithm>
#include <map>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/kernels/strided_copy.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/containers/gguf.hpp"

namespace tensorkeep::gguf {
namespace {

class HeaderReader {
 public:
  explicit HeaderReader(const std::shared_ptr<const Source>& source) : cursor_(source) {}

  Header read() {
    if (cursor_.take(magic.size()) != magic)
      fail(ErrorCode::corrupt, "it does not start as a GGUF file does. Check the format");
    version_ = number<std::uint32_t>();
    if ((version_ & 0xFFFFU) == 0) {
      header_.byte_order = std::endian::big;
      version_ = __builtin_bswap32(version_);
    }
    if (version_ < 1 || version_ > 3) {
      fail(ErrorCode::unsupported, "it is GGUF version {}, and only versions 1 to 3 can be read",
           version_);
    }
    const std::uint64_t tensors = length();
    check_limit(Limit::tensors, tensors);
    const std::uint64_t fields = length();
    check_per_tensor(fields, 1, "metadata keys");
    std::map<std::string, std::size_t> places;
    for (std::uint64_t index = 0; index < fields; ++index) {
      std::string key = text();
      Value value{kind()};
      read_values(value.kind, 1, 0, value.bytes);
      // Older writers repeat the architecture.
      const auto [place, is_new] = places.emplace(key, header_.fields.size());
      if (is_new) {
        header_.fields.emplace_back(std::move(key), std::move(value));
      } else if (header_.fields[place->second].second.bytes != value.bytes) {
        fail(ErrorCode::corrupt, "the GGUF key {} has two values. Export it again", quote(key));
      }
    }
    for (std::uint64_t index = 0; index < tensors; ++index) header_.tensors.push_back(entry());
    header_.data_offset = round_up(cursor_.position(), header_.alignment());
    return std::move(header_);
  }

 private:
  std::string_view take(std::uint64_t size) {
    if (size <= cursor_.remaining()) check_limit(Limit::header_bytes, cursor_.position() + size);
    return cursor_.take(size);
  }

  template <class T>
  T number() {
    return cursor_.read<T>(header_.byte_order);
  }

  std::uint64_t length() {
    return version_ == 1 ? number<std::uint32_t>() : number<std::uint64_t>();
  }
  std::string text() { return std::string(take(length())); }

  Kind kind() {
    const auto found = number<std::uint32_t>();
    if (found <= static_cast<std::uint32_t>(Kind::f64)) return static_cast<Kind>(found);
    fail_damaged("a GGUF value at offset {} has the unknown type {}",
                 with_commas(cursor_.position()), found);
  }

  void read_values(Kind of, std::uint64_t how_many, int depth, std::string& out) {
    if (const std::size_t size = fixed_size(of)) {
      const std::size_t start = out.size();
      out += take(how_many * size);
      if (header_.byte_order == std::endian::big)
        swap_bytes(std::as_writable_bytes(std::span(out).subspan(start)), size);
      return;
    }
    check_limit(Limit::nesting, depth);
    for (; how_many > 0; --how_many) {
      if (of == Kind::text) {
        append_text(out, take(length()));
        continue;
      }
      const Kind inner = kind();
      const std::uint64_t items = length();
      check_limit(Limit::header_bytes, items);
      append_number(out, static_cast<std::uint32_t>(inner));
      append_number(out, items);
      read_values(inner, items, depth + 1, out);
    }
  }

  TensorEntry entry() {
    TensorEntry tensor{text()};
    const auto rank = number<std::uint32_t>();
    with_tensor(tensor.name, [&] { check_limit(Limit::rank, rank); });
    tensor.shape.resize(rank);
    for (std::size_t d = rank; d-- > 0;) tensor.shape[d] = length();
    tensor.type = number<std::uint32_t>();
    tensor.offset = number<std::uint64_t>();
    return tensor;
  }

  Cursor cursor_;
  std::uint32_t version_ = 0;
  Header header_;
};

void append_entry(std::string& out, const TensorEntry& tensor) {
  append_text(out, tensor.name);
  append_number(out, static_cast<std::uint32_t>(tensor.shape.size()));
  for (std::size_t d = tensor.shape.size(); d-- > 0;) append_number(out, tensor.shape[d]);
  append_number(out, tensor.type);
  append_number(out, tensor.offset);
}

std::string unpadded_bytes(const Header& header) {
  std::string out(magic);
  append_number<std::uint32_t>(out, 3);
  append_number<std::uint64_t>(out, header.tensors.size());
  append_number<std::uint64_t>(out, header.fields.size());
  for (const auto& [key, value] : header.fields) {
    append_text(out, key);
    append_number(out, static_cast<std::uint32_t>(value.kind));
    out += value.bytes;
  }
  for (const TensorEntry& tensor : header.tensors) append_entry(out, tensor);
  return out;
}

}  // namespace

const Value* Header::find(std::string_view key) const {
  const auto found = std::ranges::find(fields, key, &std::pair<std::string, Value>::first);
  return found == fields.end() ? nullptr : &found->second;
}

void Header::set(std::string_view key, Value value) {
  const auto found = std::ranges::find(fields, key, &std::pair<std::string, Value>::first);
  (found == fields.end() ? fields.emplace_back(key, Value()) : *found).second = std::move(value);
}

void Header::erase(std::string_view key) {
  std::erase_if(fields, [&](const auto& field) { return field.first == key; });
}

std::uint64_t Header::alignment() const {
  const Value* given = find("general.alignment");
  const std::uint64_t bytes = given != nullptr ? given->as_count().value_or(0) : 32;
  if (bytes > 0 && bytes <= 1024 * mib) return bytes;
  fail(ErrorCode::corrupt, "its general.alignment is {}. Export it again", quote(given->as_text()));
}

Header read_header(const std::shared_ptr<const Source>& source) {
  return HeaderReader(source).read();
}

std::string header_bytes(const Header& header) {
  std::string out = unpadded_bytes(header);
  out.resize(round_up(out.size(), header.alignment()));
  return out;
}

std::uint64_t unpadded_size(const Header& header) { return unpadded_bytes(header).size(); }

std::uint64_t entry_size(const TensorEntry& tensor) {
  std::string out;
  append_entry(out, tensor);
  return out.size();
}

}  // namespace tensorkeep::gguf
