#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/json/document.hpp"
#include "tensorkeep/partition.hpp"

namespace tensorkeep {
namespace {

using Split = Rule::Split;
using Stage = Rule::Stage;

constexpr std::uint64_t max_sections = 1024;

class RuleReader {
 public:
  RuleReader(const JsonDocument& json, std::string_view pattern)
      : json_(json), rule_{std::string(pattern)} {}

  Rule read(Json value) {
    if (value.is_null()) {
      rule_.split = Split::replicate;
    } else if (value.is_number()) {
      set_dimension(value);
    } else if (value.is_string() && json_.text(value, rule_.pattern) == "layers") {
      rule_.stage = Stage::layers;
    } else if (value.is_string()) {
      set_split(value);
    } else if (value.is_object()) {
      read_fields(value);
    } else {
      json_.reject(rule_.pattern, "a dimension, a word such as \"replicate\", or an object");
    }
    if ((rule_.split == Split::even || rule_.split == Split::chunk) != has_dimension_) {
      json_.reject(rule_.pattern, "given a \"dim\" exactly if its split is even or chunk");
    }
    return std::move(rule_);
  }

 private:
  std::string about(std::string_view key) const {
    return fmt::format("{} of {}", key, rule_.pattern);
  }

  void allow_only(Json object, std::initializer_list<std::string_view> keys,
                  std::string_view listed) const {
    std::set<std::string_view> seen;
    for (const auto field : json_.object(object, rule_.pattern)) {
      if (!seen.insert(field.key).second) json_.reject(about(field.key), "given once");
      if (std::ranges::find(keys, field.key) == keys.end()) json_.reject(about(field.key), listed);
    }
  }

  void read_fields(Json object) {
    allow_only(object, {"dim", "split", "heads", "kv_heads", "sections", "stage", "optional"},
               "one of dim, split, heads, kv_heads, sections, stage and optional");
    if (const auto value = JsonDocument::find(object, "dim")) set_dimension(*value);
    if (const auto value = JsonDocument::find(object, "split")) set_split(*value);
    if (const auto value = JsonDocument::find(object, "stage")) set_stage(*value);
    if (const auto value = JsonDocument::find(object, "optional"))
      rule_.optional = json_.flag(*value, about("optional"));

    const Section common = with_heads({}, object);
    if (const auto value = JsonDocument::find(object, "sections")) {
      read_sections(*value, common);
    } else if (common.heads > 0) {
      rule_.sections = {common};
    }
    if (!rule_.sections.empty() && rule_.split != Split::even) {
      json_.reject(rule_.pattern, "split evenly on a \"dim\", to have heads or sections");
    }
  }

  std::uint64_t positive(Json value, std::string_view key) const {
    const std::uint64_t number = json_.count(value, about(key));
    if (number == 0) json_.reject(about(key), "more than 0");
    return number;
  }

  Section with_heads(Section section, Json object) const {
    const auto heads = JsonDocument::find(object, "heads");
    const auto kv_heads = JsonDocument::find(object, "kv_heads");
    if (heads && kv_heads) json_.reject(rule_.pattern, "given heads or kv_heads, not both");
    if (heads) return {section.size, positive(*heads, "heads"), false};
    if (kv_heads) return {section.size, positive(*kv_heads, "kv_heads"), true};
    return section;
  }

  void read_sections(Json value, const Section& common) {
    if (value.is_number()) {
      rule_.sections.assign(std::min(positive(value, "sections"), max_sections + 1), common);
    } else {
      for (const Json item : json_.array(value, about("sections"))) {
        Section& section = rule_.sections.emplace_back(common);
        if (item.is_object())
          allow_only(item, {"size", "heads", "kv_heads"}, "one of size, heads and kv_heads");
        section.size =
            positive(item.is_object() ? json_.field(item, "size") : item, "a section's size");
        section = with_heads(section, item);
      }
    }
    if (rule_.sections.empty() || rule_.sections.size() > max_sections)
      json_.reject(about("sections"), "from 1 to 1,024");
  }

  void set_dimension(Json value) {
    std::int64_t dimension = 0;
    if (value.get(dimension) != simdjson::SUCCESS || dimension < -64 || dimension > 64) {
      json_.reject(about("the dimension"), "a small whole number");
    }
    rule_.dimension = static_cast<int>(dimension);
    rule_.split = Split::even;
    has_dimension_ = true;
  }

  /// The words follow the enumeration, after its `unspecified`.
  template <class Choice>
  Choice choice(Json value, std::string_view key, std::initializer_list<std::string_view> words,
                std::string_view listed) const {
    const auto* found = std::ranges::find(words, json_.text(value, about(key)));
    if (found == words.end()) json_.reject(about(key), listed);
    return static_cast<Choice>(1 + (found - words.begin()));
  }

  void set_split(Json value) {
    rule_.split = choice<Split>(value, "split", {"replicate", "even", "chunk", "experts"},
                                "replicate, even, chunk or experts");
  }
  void set_stage(Json value) {
    rule_.stage = choice<Stage>(value, "stage", {"every", "first", "last", "ends", "layers"},
                                "every, first, last, ends or layers");
  }

  const JsonDocument& json_;
  Rule rule_;
  bool has_dimension_ = false;
};

}  // namespace

Plan parse_plan(std::string_view json) {
  const JsonDocument document(json, "the plan", ErrorCode::invalid_argument);
  Plan plan;
  std::set<std::string_view> patterns;
  for (const auto field : document.object(document.root(), "the plan")) {
    if (!patterns.insert(field.key).second) document.reject(field.key, "given once");
    plan.push_back(RuleReader(document, field.key).read(field.value));
  }
  return plan;
}

}  // namespace tensorkeep
