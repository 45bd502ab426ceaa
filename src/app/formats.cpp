#include "app/formats.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "app/rank_checkpoints.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/safetensors/impostors.hpp"
#include "formats/containers/tar.hpp"
#include "tensorkeep/open.hpp"

// The table of formats. Each is defined as NAME_format, in a folder of formats/. They are asked in
// this order: those with a magic number, and then those with none.
// clang-format off
#define FOR_EACH_FORMAT(row) \
  row(safetensors) \
  row(torch) \
  row(keras) \
  row(npz) \
  row(archive) \
  row(npy) \
  row(gguf) \
  row(ggml) \
  row(tflite) \
  row(executorch) \
  row(pickle) \
  row(paddle) \
  row(matlab) \
  row(orbax) \
  row(tensorflow) \
  row(onnx) \
  row(coreml) \
  row(caffe) \
  row(flax) \
  row(deepspeed) \
  row(dtensor) \
  row(text)
// clang-format on

namespace tensorkeep {

#define DECLARE(name) extern const Format name##_format;
FOR_EACH_FORMAT(DECLARE)

namespace {

#define ADDRESS_OF(name) &name##_format,
constexpr auto formats = std::to_array<const Format*>({FOR_EACH_FORMAT(ADDRESS_OF)});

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

}  // namespace

const Format& format_named(std::string_view name) {
  const auto* found = std::ranges::find(formats, name, &Format::name);
  if (found != formats.end()) return **found;
  fail(ErrorCode::invalid_argument, "there is no format {}. Use one of {}", quote(name),
       fmt::join(format_names(), ", "));
}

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

bool is_bare_data_name(std::string_view name) {
  constexpr std::string_view form = ".data-00000-of-00000";
  const auto fits = [](char given, char wanted) {
    return wanted == '0' ? given >= '0' && given <= '9' : given == wanted;
  };
  return name.size() >= form.size() &&
         std::ranges::equal(name.substr(name.size() - form.size()), form, fits);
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

const Format* format_by_content(const Probe& file) {
  if (is_bare_data_name(file.name)) return &tensorflow_format;
  for (const Format* format : formats) {
    if (is_claimed(*format, file)) return format;
  }
  return nullptr;
}

const Format& find_format(const SourcePtr& source, std::string_view name) {
  if (!name.empty()) return format_named(name);
  const Probe file{source, peek(*source, 0, tar_block_bytes), lower_case(file_name_of(*source))};
  if (const Format* format = format_by_content(file)) return *format;
  // An ending such as .bin says too little, and a page of HTML is no damaged model.
  const Format* named = format_by_ending(file.name);
  const bool is_likely = named != nullptr && !named->has_pickles && !describe_impostor(file.start);
  return is_likely ? *named : safetensors_format;
}

const Format* find_folder_format(const Folder& folder, const Listing& listing,
                                 std::string_view name) {
  for (const Format* format : formats) {
    const bool is_asked = name.empty() ? !joins_ranks(format->name) : name == format->name;
    if (is_asked && format->probe_folder != nullptr && format->probe_folder(folder, listing))
      return format;
  }
  return nullptr;
}

}  // namespace tensorkeep
