#include "app/selection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "core/base/fail.hpp"
#include "core/base/glob.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {
namespace {

std::string renamed(std::string name, const Renaming& rule) {
  std::string_view from = rule.from;
  const bool at_start = from.starts_with('^');
  from.remove_prefix(at_start ? 1 : 0);
  const bool at_end = from.ends_with('$');
  from.remove_suffix(at_end ? 1 : 0);
  if (at_start && at_end) return name == from ? rule.to : name;
  if (at_start) return name.starts_with(from) ? rule.to + name.substr(from.size()) : name;
  if (at_end)
    return name.ends_with(from) ? name.substr(0, name.size() - from.size()) + rule.to : name;
  if (from.empty())
    fail(ErrorCode::invalid_argument,
         "a renaming needs text to replace. To add a prefix, replace '^'");
  for (std::size_t at = name.find(from); at != std::string::npos;
       at = name.find(from, at + rule.to.size())) {
    name.replace(at, from.size(), rule.to);
  }
  return name;
}

/// Decides on names, and remembers which options had any effect.
class Chooser {
 public:
  explicit Chooser(const ConvertOptions& options) : options_(options), prefix_(options.root) {
    if (!prefix_.empty() && !prefix_.ends_with('.')) prefix_ += '.';
  }

  /// The output's name; empty if it is deselected.
  std::optional<std::string> choose(const std::string& input_name) {
    if (!input_name.starts_with(prefix_)) return std::nullopt;
    has_root_ = true;
    std::string name = input_name.substr(prefix_.size());
    bool included = options_.include.empty();
    for (const std::string& glob : options_.include) {
      if (!is_glob_match(glob, name)) continue;
      included = true;
      used_.insert(glob);
    }
    if (!included || is_any_glob_match(options_.exclude, name)) return std::nullopt;
    for (const Renaming& rule : options_.rename) name = renamed(std::move(name), rule);
    return name;
  }

  /// A mistyped option would otherwise lose tensors in silence.
  void check_used(const TensorMap& tensors) const {
    if (!has_root_ && !tensors.empty()) {
      std::set<std::string> tops;
      for (const NamedTensor& entry : tensors) {
        if (tops.size() < 8) tops.insert(quote(entry.name.substr(0, entry.name.find('.'))));
      }
      fail(ErrorCode::not_found, "no tensor lies below {}. Names start with {}",
           quote(options_.root), fmt::join(tops, ", "));
    }
    for (const std::string& glob : options_.include) {
      if (used_.contains(glob)) continue;
      fail(ErrorCode::not_found,
           "no tensor matches {}. A glob must match the whole name, after any root is dropped",
           quote(glob));
    }
  }

 private:
  const ConvertOptions& options_;
  std::string prefix_;
  bool has_root_ = false;
  std::set<std::string> used_;
};

/// Finds tensors that are the same view of the same bytes.
class TieFinder {
 public:
  /// The first name that `tensor` was seen under.
  const std::string& first_name(const std::string& name, const Tensor& tensor) {
    const auto layout = tensor.layout();
    if (!layout || tensor.bytes() == 0) return name;
    const Identity identity{layout->source.get(), layout->offset, layout->strides, tensor.dtype(),
                            tensor.shape()};
    return names_.emplace(identity, name).first->second;
  }

 private:
  using Identity =
      std::tuple<const Source*, std::uint64_t, std::vector<std::int64_t>, DType, Shape>;
  std::map<Identity, std::string> names_;
};

void list_skipped(const Checkpoint& input, const ConvertOptions& options, Chooser& chooser,
                  Selection& result) {
  for (const Skipped& entry : input.skipped) {
    if (entry.is_tensor && !chooser.choose(entry.name)) {
      ++result.deselected;
    } else if (entry.is_tensor && !options.input.skip_unsupported) {
      throw make_error(ErrorCode::unsupported, "{}, or leave it out with --exclude", entry.reason)
          .in_tensor(entry.name);
    } else {
      result.checkpoint.skipped.push_back(entry);
    }
  }
}

}  // namespace

Selection select(const Checkpoint& input, const ConvertOptions& options) {
  Selection result{{.metadata = input.metadata, .quantization_fault = input.quantization_fault}};
  Checkpoint& output = result.checkpoint;
  Chooser chooser(options);
  list_skipped(input, options, chooser, result);

  TieFinder ties;
  std::map<std::string, std::string_view> taken;
  for (const auto& [input_name, tensor] : input.tensors) {
    const auto name = chooser.choose(input_name);
    if (!name) {
      ++result.deselected;
      continue;
    }
    if (const auto [other, is_new] = taken.emplace(*name, input_name); !is_new) {
      throw make_error(ErrorCode::invalid_argument,
                       "it and {} would both be named {}. Change the renaming",
                       quote(other->second), quote(*name))
          .in_tensor(input_name);
    }
    const std::string& first = options.tied == Tied::drop ? ties.first_name(*name, tensor) : *name;
    if (first == *name) {
      output.tensors.add(*name, tensor);
      result.input_names.push_back(input_name);
    } else {
      if (!output.metadata) output.metadata.emplace();
      output.metadata->emplace(*name, first);
      output.skipped.push_back({input_name, "it is tied to " + quote(first)});
    }
  }
  chooser.check_used(input.tensors);
  // So that a cast leaves their scales alone.
  for (QuantizedWeight weight : input.quantized) {
    const bool has_codes = chooser.choose(weight.parts.front()).has_value();
    for (std::string& part : weight.parts) {
      const auto name = chooser.choose(part);
      if (has_codes && !name) {
        throw make_error(ErrorCode::invalid_argument,
                         "the options keep its codes and leave out {}, without which they mean "
                         "nothing. Keep both, or add --dequantize",
                         quote(part))
            .in_tensor(weight.name);
      }
      part = name.value_or("");
    }
    output.quantized.push_back(std::move(weight));
  }
  if (output.tensors.empty()) {
    fail(ErrorCode::not_found, "{}. `inspect` shows what it holds",
         input.tensors.empty() ? "it has no tensors" : "the options leave out every tensor");
  }
  return result;
}

void check_globs_match(const std::vector<std::string>& globs, const ConvertReport& report) {
  for (const std::string& glob : globs) {
    const auto matches = [&](const ConvertedTensor& each) {
      return is_glob_match(glob, each.name) || is_glob_match(glob, each.input_name);
    };
    if (std::ranges::none_of(report.tensors, matches))
      fail(ErrorCode::not_found, "no tensor matches {}. A glob must match the whole name",
           quote(glob));
  }
}

}  // namespace tensorkeep
