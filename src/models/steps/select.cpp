#include <fmt/ranges.h>

#include <set>

#include "core/base/fail.hpp"
#include "core/base/glob_index.hpp"
#include "core/base/text.hpp"
#include "models/derive/derive.hpp"
#include "models/schemes/marks.hpp"
#include "models/schemes/scales.hpp"
#include "tensorkeep/steps.hpp"

namespace tensorkeep {
namespace {

enum class Verdict : std::uint8_t { not_included, included, excluded };

/// Decides on names, and remembers which options had any effect.
class Chooser {
 public:
  explicit Chooser(const SelectOptions& options)
      : root_(options.root),
        prefix_(root_.empty() || root_.ends_with('.') ? root_ : root_ + "."),
        include_(options.include),
        exclude_(options.exclude),
        used_includes_(options.include.size()),
        used_excludes_(options.exclude.size()) {}

  const std::string& prefix() const { return prefix_; }

  Verdict judge(const std::string& input_name) {
    if (!input_name.starts_with(prefix_)) return Verdict::not_included;
    has_root_ = true;
    const std::string name = input_name.substr(prefix_.size());
    const bool is_included = matches(include_, name, used_includes_) || used_includes_.empty();
    if (matches(exclude_, name, used_excludes_)) return Verdict::excluded;
    return is_included ? Verdict::included : Verdict::not_included;
  }

  /// A mistyped option would otherwise lose tensors, or keep them, in silence.
  void check_used(const TensorMap& tensors, Draft& draft) const {
    if (!has_root_ && !tensors.empty()) {
      std::set<std::string> tops;
      for (const NamedTensor& entry : tensors) {
        if (tops.size() < 8) tops.insert(quote(entry.name.substr(0, entry.name.find('.'))));
      }
      fail(ErrorCode::not_found, "no tensor lies below {}. Names start with {}", quote(root_),
           fmt::join(tops, ", "));
    }
    for (std::size_t index = 0; index < used_includes_.size(); ++index) {
      if (used_includes_[index]) continue;
      fail(ErrorCode::not_found,
           "no tensor matches {}. A glob must match the whole name, after any root is dropped",
           quote(include_.globs()[index]));
    }
    for (std::size_t index = 0; index < used_excludes_.size(); ++index) {
      if (used_excludes_[index]) continue;
      draft.left_alone.push_back(
          {exclude_.globs()[index],
           "this pattern excludes nothing. It must match a whole name, after any root is dropped"});
    }
  }

 private:
  static bool matches(const GlobIndex& globs, const std::string& name, std::vector<bool>& used) {
    const std::vector<std::size_t> found = globs.matches(name);
    for (const std::size_t position : found) used[position] = true;
    return !found.empty();
  }

  std::string root_;
  std::string prefix_;
  GlobIndex include_;
  GlobIndex exclude_;
  std::vector<bool> used_includes_;
  std::vector<bool> used_excludes_;
  bool has_root_ = false;
};

constexpr const char* lost_scale =
    "the options keep its codes and leave out {}, without which they mean nothing. Keep both{}";

/// The names of a part that go with the chosen names of the codes.
void keep_with_codes(const Weight& weight, const Part& part, const std::set<std::string>& codes,
                     Chooser& chooser, std::set<std::string>& kept) {
  std::set<std::string> wanted;
  for (const std::string& name : codes) {
    if (const auto own = with_ending_changed(name, weight.parts.front().name(), part.name()))
      wanted.insert(*own);
  }
  bool is_kept = false;
  for (const Name& name : part.names) {
    const bool is_excluded = chooser.judge(name.text) == Verdict::excluded;
    if (is_excluded || !wanted.contains(name.text) || !name.text.starts_with(chooser.prefix()))
      continue;
    kept.insert(name.text);
    is_kept = true;
  }
  if (is_kept) return;
  throw make_error(ErrorCode::invalid_argument, lost_scale, quote(part.name()),
                   ", or add --dequantize")
      .in_tensor(weight.name());
}

/// A quantized weight goes by the name of its codes, and by its name in the float model.
std::set<std::string> chosen_names(const Weight& weight, Chooser& chooser) {
  std::set<std::string> codes;
  bool is_excluded = false;
  const std::vector<std::string> float_names = weight.names();
  for (std::size_t index = 0; index < float_names.size(); ++index) {
    const std::string& name = weight.parts.front().names[index].text;
    Verdict verdict = chooser.judge(name);
    if (float_names[index] != name) verdict = std::max(verdict, chooser.judge(float_names[index]));
    if (verdict == Verdict::included && name.starts_with(chooser.prefix())) codes.insert(name);
    is_excluded |= verdict == Verdict::excluded;
  }
  std::set<std::string> kept = codes;
  for (const Part& part : std::span(weight.parts).subspan(1)) {
    if (!codes.empty()) {
      keep_with_codes(weight, part, codes, chooser, kept);
      continue;
    }
    // Scales that are asked for by themselves are plain tensors.
    for (const Name& name : part.names) {
      if (chooser.judge(name.text) == Verdict::included && !is_excluded) kept.insert(name.text);
    }
  }
  return kept;
}

bool is_scaled_mark(const Weight& weight) {
  return split_module(weight.name()).second == quant::scaled_mark;
}

/// ComfyUI applies scales only in a file that has this mark, so it stays with any weight below it.
void choose_mark(Weight& mark, const std::vector<Weight>& weights, Chooser& chooser) {
  const std::string name = mark.name();
  const std::string scope = name.substr(0, name.size() - split_module(name).second.size());
  const auto needs_it = [&](const Weight& weight) {
    return weight.encoding && !weight.parts.empty() &&
           weight.parts.front().names.front().before->starts_with(scope);
  };
  const Verdict verdict = chooser.judge(name);
  const bool is_kept = verdict == Verdict::included ||
                       (verdict != Verdict::excluded && std::ranges::any_of(weights, needs_it));
  mark.parts.front().names.resize(1);
  mark.parts.front().names.front().text = name.starts_with(chooser.prefix())
                                              ? name.substr(chooser.prefix().size())
                                              : quant::scaled_mark;
  if (!is_kept) mark.parts.clear();
}

/// The scales of an unknown scheme that go with chosen codes. Where nothing says that the model is
/// quantized, names are too weak a sign to overrule the options, and get a warning.
std::set<std::string> scales_to_add(const Checkpoint& input, Chooser& chooser, Draft& draft) {
  std::set<std::string> added;
  for (const auto& [scale, codes] : quant::loose_scales(input)) {
    if (chooser.judge(codes) != Verdict::included) continue;
    const Verdict verdict = chooser.judge(scale);
    if (verdict == Verdict::included) continue;
    if (!input.quantization_fault) {
      draft.left_alone.push_back(
          {codes, fmt::format("it seems to be scaled by {}, which is left out", quote(scale))});
    } else if (verdict == Verdict::excluded || !scale.starts_with(chooser.prefix())) {
      throw make_error(ErrorCode::invalid_argument, lost_scale, quote(scale), "").in_tensor(codes);
    } else {
      added.insert(scale);
    }
  }
  return added;
}

void choose_weights(const Checkpoint& input, Draft& draft, Chooser& chooser) {
  const std::set<std::string> scales = scales_to_add(input, chooser, draft);
  std::vector<Weight*> marks;
  for (Weight& weight : draft.weights) {
    if (is_scaled_mark(weight)) {
      marks.push_back(&weight);
      continue;
    }
    const std::set<std::string> kept = chosen_names(weight, chooser);
    weight.rename([&](const Part&, const Name& name) {
      const bool stays = kept.contains(name.text) || scales.contains(name.text);
      return stays ? std::optional(name.text.substr(chooser.prefix().size())) : std::nullopt;
    });
  }
  for (Weight* mark : marks) choose_mark(*mark, draft.weights, chooser);
}

}  // namespace

Model select(const Model& model, const SelectOptions& options) {
  const TensorMap& tensors = model.checkpoint.tensors;
  std::size_t unreadable = 0;
  Model result = derive(model, [&](Draft& draft) {
    Chooser chooser(options);
    unreadable = std::erase_if(draft.skipped, [&](const Skipped& entry) {
      return entry.is_tensor && chooser.judge(entry.name) != Verdict::included;
    });
    choose_weights(model.checkpoint, draft, chooser);
    chooser.check_used(tensors, draft);
    draft.rename = [prefix = chooser.prefix()](const std::string& name) {
      return name.starts_with(prefix) ? std::optional(name.substr(prefix.size())) : std::nullopt;
    };
    const auto is_left = [](const Weight& weight) { return !weight.parts.empty(); };
    // A tensor that was chosen and cannot be read says more than this would.
    if (std::ranges::any_of(draft.weights, is_left) ||
        std::ranges::any_of(draft.skipped, &Skipped::is_tensor))
      return;
    fail(ErrorCode::not_found, "{}. `inspect` shows what it holds",
         tensors.empty() ? "it has no tensors" : "the options leave out every tensor");
  });
  change_history(result).deselected +=
      unreadable + tensors.size() - result.checkpoint.tensors.size();
  return result;
}

}  // namespace tensorkeep
