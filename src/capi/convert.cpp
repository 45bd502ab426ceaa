#include "tensorkeep/convert.hpp"

#include <array>

#include "capi/handles.hpp"
#include "capi/report.hpp"
#include "capi/status.hpp"
#include "core/base/marks.hpp"
#include "core/base/text.hpp"
#include "core/platform/paths.hpp"
#include "models/steps/dtype_rules.hpp"
#include "tensorkeep/shards.hpp"

using namespace tensorkeep;
using namespace tensorkeep::capi;

struct tensorkeep_conversion {
  ConvertOptions value;
};

namespace {

struct Setting {
  std::string_view name;
  void (*set)(ConvertOptions&, const std::string&);
};

using Text = const std::string&;

constexpr auto conversion_settings = std::to_array<Setting>({
    {"format", [](ConvertOptions& all, Text name) { all.input.format = name; }},
    {"variant", [](ConvertOptions& all, Text name) { all.input.variant = name; }},
    {"max-bytes", [](ConvertOptions& all, Text size) { all.input.max_bytes = parse_size(size); }},
    {"skip-unsupported",
     [](ConvertOptions& all, Text answer) { all.input.skip_unsupported = is_yes(answer); }},
    {"separator",
     [](ConvertOptions& all, Text mark) { all.input.text.separator = parse_mark(mark); }},
    {"decimal", [](ConvertOptions& all, Text mark) { all.input.text.decimal = parse_mark(mark); }},
    {"header", [](ConvertOptions& all, Text answer) { all.input.text.header = is_yes(answer); }},
    {"index", [](ConvertOptions& all, Text answer) { all.input.text.index = is_yes(answer); }},
    {"layout", [](ConvertOptions& all, Text name) { all.layout = name; }},
    {"base", [](ConvertOptions& all, Text path) { all.base = path; }},
    {"root", [](ConvertOptions& all, Text name) { all.root = name; }},
    {"include", [](ConvertOptions& all, Text glob) { all.include.push_back(glob); }},
    {"exclude", [](ConvertOptions& all, Text glob) { all.exclude.push_back(glob); }},
    {"tied",
     [](ConvertOptions& all, Text way) {
       if (way != "keep" && way != "drop")
         fail(ErrorCode::invalid_argument, "{} is neither keep nor drop", quote(way));
       all.tied = way == "drop" ? Tied::drop : Tied::keep;
     }},
    {"dtype", [](ConvertOptions& all, Text name) { all.dtype = dtype_named(name.c_str()); }},
    {"quantize", [](ConvertOptions& all, Text type) { all.quantize = type; }},
    {"keep-float", [](ConvertOptions& all, Text glob) { all.keep_float.push_back(glob); }},
    {"quantize-only", [](ConvertOptions& all, Text glob) { all.quantize_only.push_back(glob); }},
    {"imatrix", [](ConvertOptions& all, Text path) { all.imatrix = path; }},
    {"max-shard-size",
     [](ConvertOptions& all, Text size) { all.max_shard_bytes = parse_size(size); }},
    {"dry-run", [](ConvertOptions& all, Text answer) { all.dry_run = is_yes(answer); }},
    {"force", [](ConvertOptions& all, Text answer) { all.force = is_yes(answer); }},
    {"keep-structure",
     [](ConvertOptions& all, Text answer) { all.keep_structure = is_yes(answer); }},
    {"to-torch", [](ConvertOptions& all, Text answer) { all.to_torch = is_yes(answer); }},
    {"keep-classes", [](ConvertOptions& all, Text answer) { all.keep_classes = is_yes(answer); }},
});

const Setting& setting_named(std::string_view name) {
  const auto* found = std::ranges::find(conversion_settings, name, &Setting::name);
  if (found != conversion_settings.end()) return *found;
  std::string names;
  for (const Setting& each : conversion_settings)
    names.append(names.empty() ? "" : ", ").append(each.name);
  fail(ErrorCode::invalid_argument,
       "a conversion has no setting {}. It has {}; the others have functions of their own",
       quote(name), names);
}

ConvertOptions& options_in(tensorkeep_conversion* conversion) {
  return required(conversion, "conversion")->value;
}

ConvertOptions combined(const tensorkeep_conversion* conversion,
                        const tensorkeep_options* options) {
  ConvertOptions all = conversion != nullptr ? conversion->value : ConvertOptions();
  if (options == nullptr) return all;
  all.input.verify = options->input.verify;
  all.input.dequantize = options->input.dequantize;
  all.input.adapters = options->input.adapters;
  all.durable = options->value.durable;
  all.checksum = options->value.checksum;
  all.transfer = options->value.transfer;
  return all;
}

/// Runs `work`, and hands its report over if the caller wants it.
template <class Work>
tensorkeep_status reporting(tensorkeep_report** report, const Work& work) noexcept {
  if (report == nullptr) return guarded(work);
  return create(report, [&] { return tensorkeep_report(work()); });
}

MergeMethod method_named(const char* name) {
  const std::string_view text = name != nullptr ? name : "sum";
  if (text != "sum" && text != "slerp")
    fail(ErrorCode::invalid_argument, "the method {} is neither sum nor slerp", quote(text));
  return text == "sum" ? MergeMethod::sum : MergeMethod::slerp;
}

}  // namespace

tensorkeep_status tensorkeep_conversion_new(tensorkeep_conversion** result) {
  return create(result, [] { return tensorkeep_conversion{}; });
}

void tensorkeep_conversion_free(tensorkeep_conversion* conversion) { delete conversion; }

tensorkeep_status tensorkeep_conversion_set(tensorkeep_conversion* conversion, const char* name,
                                            const char* value) {
  return guarded([&] {
    const Setting& setting = setting_named(required(name, "name"));
    try {
      setting.set(options_in(conversion), required(value, "value"));
    } catch (const Error& error) {
      fail(error.code(), "the setting '{}' is wrong: {}", setting.name, error.what());
    }
  });
}

tensorkeep_status tensorkeep_conversion_add_rename(tensorkeep_conversion* conversion,
                                                   const char* from, const char* to) {
  return guarded([&] {
    options_in(conversion).rename.push_back({required(from, "from"), required(to, "to")});
  });
}

tensorkeep_status tensorkeep_conversion_add_dtype_for(tensorkeep_conversion* conversion,
                                                      const char* glob, const char* dtype) {
  return guarded([&] {
    const auto for_gguf = gguf_type_rule(required(glob, "glob"), required(dtype, "dtype"));
    options_in(conversion)
        .dtype_for.push_back(for_gguf ? *for_gguf : DTypeRule{glob, dtype_named(dtype)});
  });
}

tensorkeep_status tensorkeep_conversion_set_metadata(tensorkeep_conversion* conversion,
                                                     const char* key, const char* value) {
  return guarded([&] {
    options_in(conversion)
        .metadata.insert_or_assign(required(key, "key"), required(value, "value"));
  });
}

tensorkeep_status tensorkeep_convert(const char* from, const char* to,
                                     const tensorkeep_conversion* conversion,
                                     const tensorkeep_options* options,
                                     tensorkeep_report** report) {
  return reporting(report, [&] {
    return convert(platform::path_of(required(from, "from")), platform::path_of(required(to, "to")),
                   combined(conversion, options));
  });
}

tensorkeep_status tensorkeep_merge(const char* const* from, const double* weights, size_t count,
                                   const char* method, const char* to,
                                   const tensorkeep_conversion* conversion,
                                   const tensorkeep_options* options, tensorkeep_report** report) {
  return reporting(report, [&] {
    std::vector<std::filesystem::path> inputs;
    for (const char* path : array_of(from, count, "from"))
      inputs.push_back(platform::path_of(required(path, "from[i]")));
    MergeOptions merging{.method = method_named(method)};
    if (weights != nullptr) merging.weights.assign(weights, weights + count);
    return merge(inputs, platform::path_of(required(to, "to")), merging,
                 combined(conversion, options));
  });
}
