#include "core/safetensors/impostors.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "core/base/text.hpp"

namespace tensorkeep {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view magic;
  std::string_view kind;
};

constexpr auto weight_formats = std::to_array<Signature>({
    {"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint (pickle) or a NumPy .npz"},
    {"\x80\x02", "a Python pickle, such as an older PyTorch checkpoint"},
    {"\x80\x03", "a Python pickle"},
    {"\x80\x04", "a Python pickle"},
    {"\x80\x05", "a Python pickle"},
    {"GGUF", "a GGUF file"},
    {"\x93NUMPY", "a NumPy .npy file"},
    {"\x89HDF", "an HDF5 file"},
    {"\x1F\x8B", "a gzip archive"},
    {"\x28\xB5\x2F\xFD", "a file that zstd has compressed"},
    {"\x04\x22\x4D\x18", "a file that LZ4 has compressed"},
});

constexpr auto unread_wrappers = std::to_array<Signature>({
    {"BZh", "a bzip2 archive"},
    {"\xFD\x37zXZ\0"sv, "an xz archive"},
    {"7z\xBC\xAF\x27\x1C", "a 7z archive"},
    {"Rar!\x1A\x07", "a RAR archive"},
});

constexpr auto unread_models = std::to_array<Signature>({
    {"ftrt", "a TensorRT engine"},
    {"ptrt", "a TensorRT engine"},
    {"CBM1", "a CatBoost model"},
    {"{L\0\0\0\0\0\0\0\x07learner"sv, "an XGBoost model"},
    {"{L\0\0\0\0\0\0\0\x06"
     "Config"sv,
     "an XGBoost model"},
    {"binf", "an XGBoost model"},
    {"tree\nversion=", "a LightGBM model"},
    {"\xBA\x16\x4F\x2F", "a fastText model"},
    {"\x12\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0"sv, "a file of MXNet's parameters"},
    {"\0B<"sv, "a Kaldi model"},
    {"7767517", "the graph of an ncnn model"},
    {"\xAC\xED\0\x05"sv, "a serialized Java object"},
    {"RDX2\n", "a file of R's data"},
    {"RDX3\n", "a file of R's data"},
    {"X\n\0\0\0"sv, "a file of R's data"},
    {"PAR1", "a Parquet table"},
    {"ARROW1", "an Arrow table"},
    {"SQLite format 3", "an SQLite database"},
});

constexpr auto other_files = std::to_array<Signature>({
    {"\x89PNG\r\n", "a PNG image"},
    {"\xFF\xD8\xFF", "a JPEG image"},
    {"GIF87a", "a GIF image"},
    {"GIF89a", "a GIF image"},
    {"RIFF", "a WAV, WebP or AVI file"},
    {"fLaC", "a FLAC recording"},
    {"OggS", "an Ogg recording"},
    {"%PDF-", "a PDF document"},
    {"\x7F\x45LF", "a program or a shared library"},
    {"\xCF\xFA\xED\xFE", "a program or a library of macOS"},
    {"MZ\x90\0"sv, "a program or a library of Windows"},
    {"#!/", "a script"},
});

/// A real length can begin like anything, but it is small and a JSON object follows it.
bool may_be_safetensors(std::string_view start) {
  return start.size() <= 8 || start.substr(4, 5) == "\0\0\0\0{"sv;
}

}  // namespace

std::optional<std::string_view> name_other_kind(std::string_view start) {
  using Signatures = std::span<const Signature>;
  for (const Signatures each : {Signatures(unread_models), Signatures(other_files)}) {
    for (const auto& [magic, kind] : each) {
      if (start.starts_with(magic)) return kind;
    }
  }
  return std::nullopt;
}

std::optional<std::string> describe_other_kind(std::string_view start) {
  if (may_be_safetensors(start)) return std::nullopt;
  const auto among = [&](std::span<const Signature> signatures, std::string_view rest) {
    std::optional<std::string> text;
    for (const auto& [magic, kind] : signatures) {
      if (start.starts_with(magic)) text = std::string("this is ").append(kind).append(rest);
    }
    return text;
  };
  if (auto text = among(unread_wrappers, ", which is not read. Unpack it first")) return text;
  if (auto text = among(unread_models,
                        ", which is not read. `tensorkeep formats` lists the formats that are"))
    return text;
  return among(other_files, ", not a file of weights. Name the model's file or folder");
}

std::optional<std::string> describe_impostor(std::string_view start) {
  if (start.empty()) return "the file is empty. Download or save it again";
  if (may_be_safetensors(start)) return std::nullopt;
  if (auto kind = describe_other_kind(start)) return kind;
  if (start.size() >= 16 && start.find_first_not_of('\0') == std::string_view::npos) {
    return "it starts with zeros, as an unfinished download or save does. Download or save it "
           "again";
  }
  for (const auto& [magic, kind] : weight_formats) {
    if (start.starts_with(magic)) {
      return "this is " + std::string(kind) +
             ", not safetensors. Convert it with `tensorkeep convert`, or read it with "
             "`tensorkeep.open`";
    }
  }
  if (start.size() > 262 && start.substr(257, 5) == "ustar") {
    return "this is a tar archive, not safetensors. Convert it with `tensorkeep convert`, or read "
           "it with `tensorkeep.open`";
  }

  const std::string text = lower_case(trimmed(without_byte_order_mark(start)));
  if (text.starts_with("version https://git-lfs")) {
    return "this is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository";
  }
  if (start.find('\0') != std::string_view::npos) return std::nullopt;
  if (text.starts_with('<')) {
    return "this is an HTML or XML page, not the weights: the download returned an error or a "
           "login page. Check the URL and your access, and download it again";
  }
  if (text.starts_with('{')) {
    return "this is JSON text, such as a shard index, a config or a server's error, not a "
           "safetensors file. Open the file that holds the weights";
  }
  return std::nullopt;
}

}  // namespace tensorkeep
