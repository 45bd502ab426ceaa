#pragma once

#include <CLI/CLI.hpp>
#include <cmath>
#include <string>

#include "cli/commands.hpp"
#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/marks.hpp"
#include "core/base/text.hpp"
#include "core/platform/numbers.hpp"
#include "tensorkeep/open.hpp"
#include "tensorkeep/shards.hpp"

// The options that several commands have, and the readings of their values. They are inline, as
// each file that includes CLI11 is slow to compile.
namespace tensorkeep::cli {

using Texts = std::vector<std::string>;

/// A repeatable option with one value each time, so that it cannot swallow the files after it.
inline CLI::Option* add_each(CLI::App& parser, const char* name, const char* value,
                             const char* help,
                             const std::function<void(const std::string&)>& take) {
  const auto take_all = [=](const Texts& values) {
    try {
      for (const std::string& each : values) take(each);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
    return true;
  };
  return parser.add_option(name, take_all, help)->type_name(value)->take_all();
}

inline std::pair<std::string, std::string> split_pair(const std::string& text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos)
    fail(ErrorCode::invalid_argument, "{} needs an '='", quote(text));
  return {text.substr(0, equals), text.substr(equals + 1)};
}

inline DType cast_target(const std::string& text) {
  std::string name = lower_case(text);
  if (name.starts_with("fp")) name.erase(1, 1);
  for (std::size_t index = 0; index < dtype_count; ++index) {
    const auto dtype = static_cast<DType>(index);
    const bool is_named = name == lower_case(dtype_name(dtype)) || name == framework_name(dtype);
    if (is_named && (is_wide_float(dtype) || is_float8(dtype))) return dtype;
  }
  fail(ErrorCode::invalid_argument,
       "{} is none of f64, f32, f16, bf16, f8_e4m3 and the other FP8 types", quote(text));
}

inline double finite_number(std::string_view text) {
  const std::string_view digits =
      text.substr(text.starts_with('+') && !text.starts_with("+-") ? 1 : 0);
  double number = 0;
  const auto [end, error] = platform::parse_double(digits, number);
  if (error != std::errc() || end != digits.data() + digits.size() || !std::isfinite(number))
    fail(ErrorCode::invalid_argument, "{} is not a finite number", quote(text));
  return number;
}

inline void add_text_options(CLI::App& parser, TextOptions& text) {
  for (CLI::Option* option :
       {add_each(parser, "--separator", "MARK", "What is between cells: a character, tab or space",
                 [&text](const std::string& mark) { text.separator = parse_mark(mark); }),
        add_each(parser, "--decimal", "MARK", "The decimal mark: point or comma",
                 [&text](const std::string& mark) { text.decimal = parse_mark(mark); }),
        add_each(parser, "--header", "yes|no", "Whether the first row names the columns",
                 [&text](const std::string& answer) { text.header = is_yes(answer); }),
        add_each(parser, "--index", "yes|no", "Whether the first column names the rows",
                 [&text](const std::string& answer) { text.index = is_yes(answer); })})
    option->group("Tables in text");
}

inline void add_limits(CLI::App& parser) {
  add_each(parser, "--limit", "NAME=N", "Change a limit, such as tensors or rank; may be repeated",
           [](const std::string& setting) { std::apply(set_limit, parse_limit(setting)); });
}

inline void add_checksum(CLI::App& parser, bool& checksum) {
  parser.add_flag("--checksum", checksum, "Store a checksum for each tensor, for `verify`");
}

inline void add_input_options(CLI::App& parser, OpenOptions& input) {
  add_limits(parser);
  parser
      .add_option("--format", input.format, "The input's format, if its content should not decide")
      ->check(CLI::IsMember(format_names()));
  parser
      .add_option("--variant", input.variant,
                  "Take a folder's variant, such as fp16, not its main weights")
      ->type_name("NAME");
  add_each(parser, "--max-bytes", "SIZE", "The most that the tensors of one file may add up to",
           [&input](const std::string& size) { input.max_bytes = parse_size(size); });
  add_text_options(parser, input.text);
}

inline void add_selection(CLI::App& parser, ConvertOptions& options, const char* group) {
  for (CLI::Option* option :
       {parser.add_option("--root", options.root,
                          "Keep only what is below this name, and drop the prefix"),
        add_each(parser, "--include", "GLOB", "Keep only names that match; may be repeated",
                 [&](const std::string& glob) { options.include.push_back(glob); }),
        add_each(parser, "--exclude", "GLOB", "Leave out names that match; may be repeated",
                 [&](const std::string& glob) { options.exclude.push_back(glob); }),
        add_each(parser, "--rename", "OLD=NEW",
                 "Replace text in names; ^OLD only at the start, OLD$ only at the end, and {} "
                 "stands for a number",
                 [&](const std::string& rule) {
                   auto [from, to] = split_pair(rule);
                   options.rename.push_back({std::move(from), std::move(to)});
                 })})
    option->group(group);
}

inline void add_adapters(
    CLI::App& parser, std::vector<AdapterOptions>& adapters,
    const char* help = "Merge this adapter, such as a LoRA, into the model; may be repeated") {
  CLI::Option* paths = add_each(parser, "--adapter", "PATH", help, [&](const std::string& path) {
    if (path.empty()) fail(ErrorCode::invalid_argument, "the adapter's path is empty");
    adapters.push_back({path});
  });
  // Options take their values in the order in which they were added, so the adapters are known.
  const auto take_scales = [&](const Texts& scales) {
    try {
      if (scales.size() != 1 && scales.size() != adapters.size() && !adapters.empty()) {
        fail(ErrorCode::invalid_argument,
             "there are {} for {}. Give one scale for all adapters, or one for each",
             count_of(scales.size(), "scale"), count_of(adapters.size(), "adapter"));
      }
      for (std::size_t index = 0; index < adapters.size(); ++index)
        adapters[index].scale = finite_number(scales[scales.size() == 1 ? 0 : index]);
    } catch (const Error& error) {
      throw CLI::ValidationError("--adapter-scale", error.what());
    }
    return true;
  };
  parser
      .add_option("--adapter-scale", take_scales,
                  "Multiply the adapters' effect; give it once for all, or once for each in order")
      ->type_name("S")
      ->take_all()
      ->needs(paths);
}

inline void add_skip_unsupported(CLI::App& parser, OpenOptions& input) {
  parser.add_flag("--skip-unsupported", input.skip_unsupported,
                  "Go on without tensors that cannot be read, such as sparse ones");
}

inline void add_dequantize(CLI::App& parser, OpenOptions& input) {
  parser.add_flag("--dequantize", input.dequantize, "Take quantized weights as floats");
}

inline CommandUsage usage_of(const CLI::App& parser) {
  CommandUsage usage{parser.get_name(), parser.get_description()};
  for (const CLI::Option* option : parser.get_options()) {
    // CLI11 shows a set of choices as in "TEXT:{keep,drop}", and tells it in no other way.
    const std::string type = option->get_type_name();
    Texts choices;
    if (const std::size_t start = type.find('{'); start != std::string::npos)
      choices = CLI::detail::split(type.substr(start + 1, type.find('}') - start - 1), ',');
    for (const std::string& name : option->get_lnames()) {
      usage.options.push_back(
          {"--" + name, option->get_description(), option->get_items_expected_min() > 0, choices});
    }
  }
  return usage;
}

}  // namespace tensorkeep::cli
