#include "formats/orbax/zarr_metadata.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "core/json/document.hpp"

namespace tensorkeep::orbax {
namespace {

constexpr std::size_t max_rank = 32;
constexpr unsigned max_shard_depth = 4;

[[noreturn]] void refuse(std::string_view what, std::string_view name) {
  fail(ErrorCode::unsupported, "zarr's {} {} cannot be read. Save it with Orbax's defaults", what,
       quote(name));
}

/// "<f4" is "float32". The dtypes that NumPy lacks have their names already.
std::string dtype_name_of(std::string_view code) {
  if (code.find_first_of("<>|") != 0 || code.size() < 3) return std::string(code);
  if (code.substr(1) == "b1") return "bool";
  const auto bytes = parse_count(code.substr(2));
  for (const std::string_view kind : {"int", "uint", "float", "complex"}) {
    if (kind[0] == code[1] && bytes && *bytes <= 32) return fmt::format("{}{}", kind, 8 * *bytes);
  }
  return std::string(code);
}

bool is_zero(Json value) {
  if (value.is_bool()) return !value.get_bool().value_unsafe();
  if (value.is_array()) {
    for (const Json part : simdjson::dom::array(value)) {
      if (!is_zero(part)) return false;
    }
    return true;
  }
  double number = 0;
  return value.get(number) == simdjson::SUCCESS && number == 0 && !std::signbit(number);
}

std::vector<std::size_t> same_order(std::size_t rank) {
  std::vector<std::size_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

class MetadataReader {
 public:
  explicit MetadataReader(const Source& source)
      : json_(read_text(source), "the array's description", ErrorCode::corrupt),
        root_(json_.root()) {}

  ZarrArray read() {
    shape_ = json_.shape(json_.field(root_, "shape"), "shape");
    if (shape_.size() > max_rank) json_.reject("shape", "of at most 32 dimensions");
    const std::uint64_t version = json_.count(json_.field(root_, "zarr_format"), "zarr_format");
    if (version != 2 && version != 3) refuse("version", std::to_string(version));
    ZarrArray array = version == 2 ? read_version_2() : read_version_3();
    const auto fill = JsonDocument::find(root_, "fill_value");
    array.fills_with_zero = fill && is_zero(*fill);
    return array;
  }

 private:
  /// An extension of version 3: a name, or an object with one and perhaps with settings.
  std::pair<std::string_view, Json> named(Json value) const {
    if (value.is_string()) return {json_.text(value, "name"), value};
    return {json_.text(json_.field(value, "name"), "name"),
            JsonDocument::find(value, "configuration").value_or(value)};
  }

  std::string_view one_of(Json object, std::string_view key, std::string_view usual,
                          std::string_view other) const {
    const std::string_view text = json_.text_or(object, key, usual);
    if (text != usual && text != other) json_.reject(key, fmt::format("{} or {}", usual, other));
    return text;
  }

  Shape chunk_shape(Json object, std::string_view key) const {
    Shape shape = json_.shape(json_.field(object, key), key);
    if (shape.size() != shape_.size() || element_count(shape) == 0)
      json_.reject(key, "a size above 0 for each dimension");
    return shape;
  }

  Compressor compressor(std::string_view name, Json settings) const {
    if (name == "zstd") return Compressor::zstd;
    if (name == "gzip") return Compressor::gzip;
    if (name == "zlib") return Compressor::zlib;
    if (name != "blosc") refuse("codec", name);
    if (json_.text_or(settings, "cname") == "blosclz") refuse("codec", "blosclz");
    return Compressor::blosc;
  }

  void expect_none(std::string_view key) const {
    const auto list = JsonDocument::find(root_, key);
    if (list && json_.array(*list, key).size() > 0) refuse("setting", key);
  }

  ZarrArray read_version_2() const {
    expect_none("filters");
    const Json dtype = json_.field(root_, "dtype");
    const std::string_view code = dtype.is_array() ? "records" : json_.text(dtype, "dtype");
    ZarrArray array{ElementType(dtype_name_of(code)), shape_, chunk_shape(root_, "chunks")};
    Encoding& encoding = array.encoding;
    encoding.order = same_order(shape_.size());
    json_.field(root_, "order");
    if (one_of(root_, "order", "C", "F") == "F") std::ranges::reverse(encoding.order);
    if (code.starts_with('>')) encoding.byte_order = std::endian::big;
    if (const auto settings = JsonDocument::find(root_, "compressor"))
      encoding.compressor = compressor(json_.text_or(*settings, "id"), *settings);
    array.separator = one_of(root_, "dimension_separator", ".", "/")[0];
    if (shape_.empty()) array.key_start = "0";
    return array;
  }

  ZarrArray read_version_3() const {
    expect_none("storage_transformers");
    const auto [grid, grid_settings] = named(json_.field(root_, "chunk_grid"));
    if (grid != "regular") refuse("grid", grid);
    ZarrArray array{ElementType(named(json_.field(root_, "data_type")).first), shape_,
                    chunk_shape(grid_settings, "chunk_shape"),
                    read_codecs(json_.field(root_, "codecs"), shape_.size(), 0)};
    const auto [keys, key_settings] = named(json_.field(root_, "chunk_key_encoding"));
    if (keys == "default") {
      array.separator = one_of(key_settings, "separator", "/", ".")[0];
      array.key_start = shape_.empty() ? "c" : std::string{'c', array.separator};
    } else if (keys == "v2") {
      array.separator = one_of(key_settings, "separator", ".", "/")[0];
      if (shape_.empty()) array.key_start = "0";
    } else {
      refuse("key encoding", keys);
    }
    return array;
  }

  void add_transpose(Encoding& encoding, Json settings) const {
    const std::vector<std::size_t> before = encoding.order;
    const Shape order = json_.shape(json_.field(settings, "order"), "order");
    if (!std::ranges::is_permutation(before, order))
      json_.reject("order", "a list that has each dimension once");
    for (std::size_t d = 0; d < order.size(); ++d) encoding.order[d] = before[order[d]];
  }

  std::shared_ptr<const Sharding> read_sharding(Json settings, unsigned depth) const {
    if (depth >= max_shard_depth) json_.reject("codecs", "nested less deeply");
    const std::size_t rank = shape_.size();
    Sharding sharding{chunk_shape(settings, "chunk_shape"),
                      read_codecs(json_.field(settings, "codecs"), rank, depth + 1),
                      read_codecs(json_.field(settings, "index_codecs"), rank + 1, max_shard_depth),
                      one_of(settings, "index_location", "end", "start") == "start"};
    if (sharding.index.compressor != Compressor::none)
      json_.reject("index_codecs", "of a fixed size");
    return std::make_shared<Sharding>(std::move(sharding));
  }

  Encoding read_codecs(Json codecs, std::size_t rank, unsigned depth) const {
    Encoding encoding{same_order(rank)};
    bool has_bytes = false;
    for (const Json codec : json_.array(codecs, "codecs")) {
      const auto [name, settings] = named(codec);
      if (has_bytes) {
        const bool is_checksum = name == "crc32c";
        if (encoding.sharding || encoding.has_checksum ||
            (!is_checksum && encoding.compressor != Compressor::none))
          refuse("further codec", name);
        encoding.has_checksum = is_checksum;
        if (!is_checksum) encoding.compressor = compressor(name, settings);
      } else if (name == "transpose") {
        add_transpose(encoding, settings);
      } else if (name == "sharding_indexed") {
        encoding.sharding = read_sharding(settings, depth);
        has_bytes = true;
      } else if (name == "bytes") {
        if (one_of(settings, "endian", "little", "big") == "big")
          encoding.byte_order = std::endian::big;
        has_bytes = true;
      } else {
        refuse("codec", name);
      }
    }
    if (!has_bytes) json_.reject("codecs", "a list with bytes or sharding_indexed");
    return encoding;
  }

  JsonDocument json_;
  Json root_;
  Shape shape_;
};

}  // namespace

ZarrArray read_zarr_metadata(const Source& source) {
  return with_file(source.name(), [&] { return MetadataReader(source).read(); });
}

bool is_zarr_group(const Source& source) {
  return with_file(source.name(), [&] {
    const JsonDocument json(read_text(source), "the array's description", ErrorCode::corrupt);
    return json.text_or(json.root(), "node_type") == "group";
  });
}

}  // namespace tensorkeep::orbax
