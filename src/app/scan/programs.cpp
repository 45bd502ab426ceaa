#include "app/scan/programs.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <utility>

#include "app/scan/file_kinds.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "core/safetensors/impostors.hpp"

namespace tensorkeep::scanning {
namespace {

using namespace std::string_view_literals;
using Ending = std::pair<std::string_view, std::string_view>;

/// Files that a loader imports because of their names alone.
constexpr auto imported_by_name = std::to_array<Ending>({
    {"/custom_generate/generate.py", "Transformers' from_pretrained, with trust_remote_code=True"},
    {"/pipeline.py", "Diffusers' from_pretrained, with custom_pipeline and trust_remote_code=True"},
    {"/hubconf.py", "torch.hub.load"},
    {"/handler.py", "Hugging Face's Inference Endpoints, and TorchServe"},
    {"/code/inference.py", "SageMaker's inference containers"},
});

/// Formats that can hold code, with the loaders that would run it.
constexpr auto unread_formats = std::to_array<Ending>({
    {".t7", "Lua Torch's torch.load"},
    {".rds", "R's readRDS"},
    {".rda", "R's load"},
    {".rdata", "R's load"},
    {".engine", "TensorRT, with engine_host_code_allowed"},
    {".plan", "TensorRT, with engine_host_code_allowed"},
    {".trt", "TensorRT, with engine_host_code_allowed"},
});

template <std::size_t Count>
std::string loader_by_ending(const std::array<Ending, Count>& table, std::string_view name) {
  const auto found =
      std::ranges::find_if(table, [&](const Ending& row) { return name.ends_with(row.first); });
  return found == table.end() ? std::string() : std::string(found->second);
}

bool ends_with_any(std::string_view name, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view each) { return name.ends_with(each); });
}

bool is_python(std::string_view name) { return ends_with_any(name, {".py", ".pyc", ".pyw"}); }

bool is_script(std::string_view start, std::string_view name) {
  return start.starts_with("#!/") || start.starts_with("#! /") ||
         ends_with_any(name, {".sh", ".bash", ".bat", ".cmd", ".ps1", ".vbs"});
}

/// Raw values start with Windows' two letters too often for those alone to count.
bool is_windows_program(const Source& file, std::string_view start) {
  constexpr std::size_t pointer_at = 0x3C;
  std::uint32_t header = 0;
  if (!start.starts_with("MZ") || start.size() < pointer_at + sizeof header) return false;
  std::memcpy(&header, &start[pointer_at], sizeof header);
  return header < file.size() && peek(file, header, 4) == "PE\0\0"sv;
}

bool is_native(const Source& file, std::string_view start, std::string_view name) {
  constexpr auto marks = std::to_array<std::string_view>(
      {"\177ELF", "\xCF\xFA\xED\xFE", "\xCE\xFA\xED\xFE", "\xCA\xFE\xBA\xBE\0\0\0"sv, "MZqFpD="});
  return std::ranges::any_of(marks,
                             [&](std::string_view mark) { return start.starts_with(mark); }) ||
         is_windows_program(file, start) ||
         ends_with_any(name, {".so", ".dll", ".dylib", ".pyd", ".exe", ".cubin"});
}

}  // namespace

std::optional<CodeFinding> as_program(const Source& file, std::string_view start,
                                      std::string_view path, bool is_in_archive) {
  const std::string name = '/' + lower_case(path);
  const auto finding = [&](std::string kind, std::string loader) {
    return CodeFinding{std::move(kind), std::string(path), std::move(loader)};
  };
  if (is_native(file, start, name))
    return finding("native_code", "whatever runs it, or loads it as a library");
  if (std::string loader = loader_by_ending(imported_by_name, name); !loader.empty())
    return finding("python_source", std::move(loader));
  if (std::string loader = loader_by_ending(unread_formats, name); !loader.empty())
    return finding("unread_format", std::move(loader));
  if (!is_in_archive) return std::nullopt;
  if (is_python(name))
    return finding("python_source",
                   "torch.package, TorchServe and other loaders of whole archives");
  if (is_script(start, name)) return finding("script", "whatever unpacks the archive and runs it");
  return std::nullopt;
}

std::string why_not_examined(std::string_view start, std::string_view path) {
  const std::string name = lower_case(path);
  if (start.empty()) return "an empty file";
  if (is_apple_double(start, path)) return "attributes that macOS keeps for another file";
  if (is_named_as_config(name)) return "malformed JSON or YAML, with no sign of code";
  if (is_python(name)) return "Python code, which runs only if a config or a program imports it";
  if (is_script(start, name)) return "a script, which no model loader runs";
  if (const auto kind = name_other_kind(start)) return std::string(*kind);
  if (start.starts_with("version https://git-lfs")) return "a Git LFS pointer, without its file";
  return start.find('\0') == std::string_view::npos && is_utf8(start.substr(0, start.rfind('\n')))
             ? "text that is no config or template"
             : "binary data of no known format";
}

}  // namespace tensorkeep::scanning
