#include "formats/containers/compressed.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <exception>
#include <new>
#include <optional>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/io/folder.hpp"
#include "core/io/read_text.hpp"
#include "core/io/spill_file.hpp"
#include "formats/containers/inflate_stream.hpp"
#include "formats/containers/window.hpp"

namespace tensorkeep {
namespace {

using namespace std::string_view_literals;

/// What is larger once it is inflated goes to the disk.
constexpr std::uint64_t largest_in_memory = 4 * mib;

struct Compression {
  std::string_view name;
  /// Empty if it has none to speak of.
  std::string_view magic;
  std::optional<StreamCodec> codec;
  /// For one that cannot be read.
  std::string_view tool;
};

constexpr auto compressions = std::to_array<Compression>({
    {"gzip", "\x1F\x8B\x08", StreamCodec::gzip, {}},
    {"zstd", "\x28\xB5\x2F\xFD", StreamCodec::zstd, {}},
    {"LZ4", "\x04\x22\x4D\x18", StreamCodec::lz4, {}},
    {"zlib", {}, StreamCodec::zlib, {}},
    {"LZ4's legacy format", "\x02\x21\x4C\x18", {}, "lz4 -d"},
    {"xz", "\xFD\x37zXZ\0"sv, {}, "xz -d"},
    {"lzip", "LZIP\x01", {}, "lzip -d"},
    {"Snappy", "\xFF\x06\0\0sNaPpY"sv, {}, "snzip -d"},
    {"bzip2", {}, {}, "bzip2 -d"},
    {"lzma", {}, {}, "xz --format=lzma -d"},
    {"compress", {}, {}, "uncompress"},
});

template <class Number>
Number field_at(std::string_view bytes, std::size_t at) {
  Number number = 0;
  if (fits(at, sizeof number, bytes.size())) std::memcpy(&number, &bytes[at], sizeof number);
  return number;
}

bool is_bzip2(std::string_view start) {
  if (start.size() < 10 || !start.starts_with("BZh")) return false;
  return start.substr(4, 6) == "1AY&SY" || start.substr(4, 6) == "\x17rE8P\x90";
}

/// The usual settings, a dictionary of 2^n or 3 * 2^n bytes, and a size that is likely or unknown.
bool is_lzma(std::string_view start) {
  if (start.size() < 14 || !start.starts_with("\x5D\0"sv) || start[13] != '\0') return false;
  const auto dictionary = field_at<std::uint32_t>(start, 1);
  const auto size = field_at<std::uint64_t>(start, 5);
  return dictionary >= 4 * kib && std::popcount(dictionary) <= 2 &&
         (size == ~std::uint64_t{0} || (size > 0 && size >> 38U == 0));
}

bool is_zlib(const Source& source, std::string_view start) {
  const unsigned header =
      field_at<std::uint8_t>(start, 0) * 256U + field_at<std::uint8_t>(start, 1);
  if ((header & 0x8F20U) != 0x0800 || header % 31 != 0) return false;
  std::string in = peek(source, 0, 4 * kib);
  std::string out(256 * kib, '\0');
  z_stream stream{};
  if (inflateInit(&stream) != Z_OK) throw std::bad_alloc();
  stream.next_in = reinterpret_cast<Bytef*>(in.data());
  stream.avail_in = static_cast<uInt>(in.size());
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = static_cast<uInt>(out.size());
  const int status = inflate(&stream, Z_NO_FLUSH);
  out.resize(stream.total_out);
  inflateEnd(&stream);
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  if (status != Z_OK) return status == Z_STREAM_END;
  // With the fixed codes, bytes that repeat can decode without end. Those pass only as a pickle.
  if ((field_at<std::uint8_t>(start, 2) & 6U) != 2) return !out.empty() || in.size() == 4 * kib;
  const auto is_text = [](char each) { return each == '\n' || (each >= ' ' && each <= '~'); };
  return out.size() >= 8 && ((out[0] == '\x80' && out[1] >= 2 && out[1] <= 5) ||
                             std::all_of(out.begin(), out.begin() + 8, is_text));
}

/// zstd and LZ4 share the frames that a reader passes over. pzstd starts with one.
std::string past_skippable_frames(const Source& source, std::string start) {
  std::uint64_t offset = 0;
  for (int count = 0; field_at<std::uint32_t>(start, 0) >> 4U == 0x184D2A5; ++count) {
    offset += std::uint64_t{8} + field_at<std::uint32_t>(start, 4);
    if (offset >= source.size()) return {};
    if (count == 16) return "\x28\xB5\x2F\xFD";
    start = peek(source, offset, 16);
  }
  return start;
}

}  // namespace

std::string_view compression_of(const std::shared_ptr<const Source>& source) {
  const std::string start = peek(*source, 0, 16);
  // The length of a safetensors header can begin like anything.
  if (start.size() > 8 && start.substr(4, 5) == "\0\0\0\0{"sv) return {};
  const std::string frame = past_skippable_frames(*source, start);
  for (const Compression& each : compressions) {
    if (!each.magic.empty() && frame.starts_with(each.magic)) return each.name;
  }
  if (is_bzip2(start)) return "bzip2";
  if (is_lzma(start)) return "lzma";
  if (start.starts_with("\x1F\x9D\x90")) return "compress";
  return is_zlib(*source, start) ? "zlib" : "";
}

std::shared_ptr<const Source> inflate_whole(const std::shared_ptr<const Source>& source,
                                            std::uint64_t max_bytes) {
  return with_file(source->name(), [&] {
    const auto* kind = std::ranges::find(compressions, compression_of(source), &Compression::name);
    if (kind == compressions.end()) fail(ErrorCode::unsupported, "the file is not compressed");
    if (!kind->codec) {
      fail(ErrorCode::unsupported,
           "the file is compressed with {}, and only gzip, zlib, zstd and LZ4 are read. "
           "Decompress it first, with `{}`",
           kind->name, kind->tool);
    }
    const auto spill = std::make_shared<SpillFile>();
    std::string held;
    std::uint64_t size = 0;
    const auto append = [&](std::span<const std::byte> bytes) {
      spill->write(spill->reserve(bytes.size()), bytes);
    };
    inflate_stream(*kind->codec, *source, [&](std::span<const std::byte> piece) {
      if ((size += piece.size()) > max_bytes) {
        fail(ErrorCode::limit_exceeded,
             "it inflates to more than {}. If you trust the file, raise the limit with "
             "--max-bytes, or --limit expansion=N",
             format_bytes(max_bytes));
      }
      if (size <= largest_in_memory) {
        held += as_text(piece);
        return;
      }
      const std::string start = std::exchange(held, {});
      append(std::as_bytes(std::span(start)));
      append(piece);
    });
    if (size > largest_in_memory) return spilled_source(spill, {0, size}, source->name());
    return memory_source(Bytes::of(std::move(held)), source->name());
  });
}

std::string inflated_start(const std::shared_ptr<const Source>& source) {
  struct Enough : std::exception {};
  const auto* kind = std::ranges::find(compressions, compression_of(source), &Compression::name);
  if (kind == compressions.end() || !kind->codec) return {};
  std::string start;
  try {
    inflate_stream(*kind->codec, *source, [&](std::span<const std::byte> piece) {
      start = as_text(piece);
      throw Enough();
    });
  } catch (const Enough&) {
    return start;
  }
  return {};
}

std::shared_ptr<const Source> named_as_inflated(const std::shared_ptr<const Source>& content,
                                                const Source& file) {
  const std::string outer = file.name();
  return window(content, {0, content->size()},
                outer.empty() ? "" : outer + "/" + inflated_name(file_name_of(file)));
}

std::string inflated_name(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  if (dot == 0 || dot == std::string_view::npos) return std::string(name);
  const std::string ending = lower_case(name.substr(dot + 1));
  std::string stem(name.substr(0, dot));
  for (const char* each : {"tgz", "tzst", "tbz2", "txz"}) {
    if (ending == each) return stem + ".tar";
  }
  for (const char* each :
       {"gz", "gzip", "z", "zz", "zlib", "zst", "zstd", "lz4", "bz2", "xz", "lzma"}) {
    if (ending == each) return stem;
  }
  return std::string(name);
}

}  // namespace tensorkeep
