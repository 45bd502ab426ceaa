#include "core/safetensors/impostors.hpp"

#include <algorithm>
#include <array>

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
});

}  // namespace

std::optional<std::string> describe_impostor(std::string_view start) {
  if (start.empty()) return "the file is empty. Download or save it again";
  // A real length can begin like anything, but it is small and a JSON object follows it.
  if (start.size() <= 8 || start.substr(4, 5) == "\0\0\0\0{"sv) return std::nullopt;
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
  if (start.starts_with("\x1F\x8B")) return "this is a gzip archive. Decompress it first";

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
