#include "app/formats.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "containers/npy.hpp"
#include "containers/tar.hpp"
#include "containers/zip.hpp"
#include "safetensors/impostors.hpp"
#include "tensorkeep/open.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep {
namespace {

using namespace std::string_view_literals;

/// Its length field can start like any other format, so it is asked first.
bool probe_safetensors(const Probe& file) {
  const std::string_view start = file.start;
  if (start.size() < 10 || start.substr(4, 4) != "\0\0\0\0"sv) return false;
  const std::size_t first = start.find_first_not_of(" \t\r\n", 8);
  if (first == std::string_view::npos || start[first] != '{') return false;
  // A pickle's first frame has a length here too.
  const bool is_framed = start[0] == '\x80' && start[2] == '\x95';
  return !is_framed || Cursor(file.source).read<std::uint64_t>() < file.source->size();
}

bool probe_torch(const Probe& file) {
  return is_zip(file.start) ? is_torch_zip(file.source)
                            : is_torch_stream(file.start) || is_tar(file.start);
}

bool probe_pickle(const Probe& file) {
  const auto& [source, start, name] = file;
  if (start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) return true;
  // Protocols 0 and 1 have no magic number, and start with a container or an import.
  if (start.find_first_of("(c]})") != 0) return false;
  if (name.ends_with(".pkl") || name.ends_with(".pickle")) return true;
  pickle::Imports imports;
  try {
    Cursor cursor(source);
    pickle::read(cursor, imports);
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::io) throw;
    return false;
  }
}

void import_safetensors(const SourcePtr& source, Collector& out) {
  out.checkpoint() = SafetensorsFile(source).verifying(out.options().verify).checkpoint();
}

constexpr Format safetensors_format{"safetensors", "safetensors files, and sets of shards",
                                    ".safetensors", probe_safetensors, import_safetensors};
constexpr Format torch_format{"torch",
                              "PyTorch checkpoints and TorchScript",
                              ".pt .pth .bin .ckpt .jit",
                              probe_torch,
                              import_torch,
                              nullptr,
                              nullptr,
                              true};
constexpr Format npz_format{
    "npz",      "NumPy archives", ".npz",  [](const Probe& file) { return is_zip(file.start); },
    import_npz, nullptr,          nullptr, true};
constexpr Format npy_format{
    "npy",      "NumPy arrays", ".npy",  [](const Probe& file) { return is_npy(file.start); },
    import_npy, nullptr,        nullptr, true};
constexpr Format gguf_format{"gguf", "llama.cpp's GGUF", ".gguf",
                             [](const Probe& file) { return file.start.starts_with("GGUF"); },
                             import_gguf};
constexpr Format ggml_format{"ggml", "GGML, GGMF and GGJT", ".bin",
                             [](const Probe& file) { return is_ggml(file.start); }, import_ggml};
constexpr Format pickle_format{
    "pickle", "pickles of arrays", ".pkl .pickle", probe_pickle, import_pickle, nullptr, nullptr,
    true};

/// They are asked in this order: those with a magic number, and then those with none.
constexpr auto formats = std::to_array<const Format*>(
    {&safetensors_format, &torch_format, &keras_format, &npz_format, &npy_format, &gguf_format,
     &ggml_format, &tflite_format, &executorch_format, &pickle_format, &matlab_format,
     &orbax_format, &tensorflow_format, &onnx_format, &coreml_format, &caffe_format, &flax_format,
     &text_format});

std::vector<std::string> endings_of(const Format& format) {
  std::vector<std::string> endings;
  for (std::string_view rest = format.endings; !rest.empty();) {
    const std::string& ending = endings.emplace_back(rest.substr(0, rest.find(' ')));
    rest.remove_prefix(std::min(rest.size(), ending.size() + 1));
  }
  return endings;
}

bool is_claimed(const Format& format, const Probe& file) {
  try {
    return format.probe(file);
  } catch (const Error& error) {
    // A damaged archive is best explained by the reader of archives.
    if (format.has_pickles ||
        (error.code() != ErrorCode::corrupt && error.code() != ErrorCode::limit_exceeded))
      throw;
    return false;
  }
}

const Format& format_named(std::string_view name) {
  const auto* found = std::ranges::find(formats, name, &Format::name);
  if (found != formats.end()) return **found;
  fail(ErrorCode::invalid_argument, "there is no format {}. Use one of {}", quote(name),
       fmt::join(format_names(), ", "));
}

}  // namespace

std::vector<FormatDescription> describe_formats() {
  std::vector<FormatDescription> all;
  all.reserve(formats.size());
  for (const Format* format : formats)
    all.push_back({std::string(format->name), std::string(format->summary), endings_of(*format)});
  return all;
}

std::vector<std::string> format_names() {
  std::vector<std::string> names;
  names.reserve(formats.size());
  for (const Format* format : formats) names.emplace_back(format->name);
  return names;
}

const Format* format_by_ending(std::string_view file_name) {
  const std::string name = lower_case(file_name);
  for (const Format* format : formats) {
    for (const std::string& ending : endings_of(*format)) {
      if (name.ends_with(ending)) return format;
    }
  }
  return nullptr;
}

const Format& find_format(const SourcePtr& source, std::string_view name) {
  if (!name.empty()) return format_named(name);
  const Probe file{source, peek(*source, 0, tar_block_bytes), lower_case(file_name_of(*source))};
  if (is_bare_data_name(file.name)) return tensorflow_format;
  for (const Format* format : formats) {
    if (is_claimed(*format, file)) return *format;
  }
  // An ending such as .bin says too little, and a page of HTML is no damaged model.
  const Format* named = format_by_ending(file.name);
  const bool is_likely = named != nullptr && !named->has_pickles && !describe_impostor(file.start);
  return is_likely ? *named : safetensors_format;
}

const Format* find_folder_format(const Folder& folder, const Listing& listing,
                                 std::string_view name) {
  for (const Format* format : formats) {
    if (format->probe_folder != nullptr && (name.empty() || name == format->name) &&
        format->probe_folder(folder, listing))
      return format;
  }
  return nullptr;
}

}  // namespace tensorkeep
