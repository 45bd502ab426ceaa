#include "formats/state/from_pickle_calls.hpp"

#include <map>
#include <tuple>

#include "formats/containers/pickle/builder.hpp"
#include "formats/pickle/values.hpp"
#include "formats/state/from_pickle_names.hpp"
#include "formats/state/from_pickle_scalars.hpp"

namespace tensorkeep::state::unpickling {
namespace {

void add_pairs_of(Value value, Pairs& pairs) {
  for (std::size_t index = 0; index < value.pair_count(); ++index)
    pairs.emplace_back(value.key(index), value.value(index));
}

Pairs without_repeated_keys(const Pairs& pairs) {
  Pairs kept;
  kept.reserve(pairs.size());
  std::map<std::pair<std::optional<std::int64_t>, std::string_view>, std::size_t> positions;
  for (const auto& [key, value] : pairs) {
    const bool is_text = key.kind() == Kind::text || key.form() == Form::python2_string;
    if (key.integer() || (is_text && key.text().size() == key.length())) {
      const auto [earlier, is_new] =
          positions.emplace(std::pair(key.integer(), key.text()), kept.size());
      if (!is_new) {
        kept[earlier->second].second = value;
        continue;
      }
    }
    kept.emplace_back(key, value);
  }
  return kept;
}

/// Protocols 0 and 1 cannot call a class's `__new__`, and call these functions of `copyreg`.
void unwrap_copyreg(Recipe& recipe) {
  const std::vector<Value> given = recipe.arguments;
  if (given.empty() || !recipe.name.starts_with("copyreg:")) return;
  const auto made = imported_name(given[0]);
  if (!made) return;
  if (recipe.name == "copyreg:__newobj__") {
    recipe.arguments.erase(recipe.arguments.begin());
  } else if (recipe.name == "copyreg:__newobj_ex__" && given.size() == 3) {
    recipe.arguments = items_in(given[1]);
    recipe.keywords = pairs_in(given[2]);
  } else if (recipe.name == "copyreg:_reconstructor" && given.size() == 3) {
    // The base class and the object's value as that. A tuple's or a number's cannot be added later.
    const std::string base = given[1].global_name();
    if (base == "builtins.dict" && given[2].kind() == Kind::dict && recipe.pairs.empty()) {
      recipe.pairs = pairs_in(given[2]);
    } else if (base == "builtins.list" && given[2].kind() == Kind::list && recipe.items.empty()) {
      recipe.items = items_in(given[2]);
    } else if (base != "builtins.object") {
      return;
    }
    recipe.arguments.clear();
  } else {
    return;
  }
  recipe.name = *made;
  recipe.is_new = true;
}

}  // namespace

std::vector<Value> items_in(Value value) {
  std::vector<Value> items;
  items.reserve(value.size());
  for (std::size_t index = 0; index < value.size(); ++index) items.push_back(value[index]);
  return items;
}

Pairs pairs_in(Value value) {
  Pairs pairs;
  add_pairs_of(value, pairs);
  return without_repeated_keys(pairs);
}

std::optional<Mapping> as_mapping(Value value) {
  if (value.kind() == Kind::dict) return Mapping{"dict", pairs_in(value)};
  const std::string maker = pickle::maker_of(value);
  const bool is_ordered = maker == "collections.OrderedDict";
  const Value given = value.arguments();
  if ((!is_ordered && maker != "collections.Counter") || given.size() > 1 || value.size() > 0)
    return std::nullopt;

  Mapping mapping{is_ordered ? "ordered_dict" : "counter"};
  if (const Value state = value.state(); state.kind() != Kind::none) {
    if (state.kind() != Kind::dict || state.pair_count() > (is_ordered ? 1U : 0U))
      return std::nullopt;
    if (state.pair_count() == 1) {
      if (state.key(0).text() != "_metadata") return std::nullopt;
      mapping.metadata = state.value(0);
    }
  }
  if (const Value content = given[0]; content.kind() == Kind::dict) {
    add_pairs_of(content, mapping.pairs);
  } else if (is_ordered && content.is_sequence()) {
    // Python 2 gives an OrderedDict its pairs as an argument.
    for (const Value pair : items_in(content)) {
      if (!pair.is_sequence() || pair.size() != 2) return std::nullopt;
      mapping.pairs.emplace_back(pair[0], pair[1]);
    }
  } else if (given.size() > 0) {
    return std::nullopt;
  }
  add_pairs_of(value, mapping.pairs);
  mapping.pairs = without_repeated_keys(mapping.pairs);
  return mapping;
}

Recipe recipe_of(Value object) {
  const Kind keywords = object.keywords().kind();
  if (object.arguments().kind() != Kind::tuple ||
      (keywords != Kind::none && keywords != Kind::dict))
    pickle::fail_pickle("the arguments of a call are not a tuple and a dict");
  Recipe recipe{.is_new = object.form() == Form::made_new,
                .arguments = items_in(object.arguments()),
                .keywords = pairs_in(object.keywords()),
                .items = items_in(object),
                .pairs = pairs_in(object)};
  if (auto name = imported_name(object.callable())) {
    recipe.name = std::move(*name);
    unwrap_copyreg(recipe);
  } else {
    recipe.name = std::exchange(recipe.is_new, false) ? "copyreg:__newobj__" : "operator:call";
    recipe.arguments.insert(recipe.arguments.begin(), object.callable());
  }
  return recipe;
}

}  // namespace tensorkeep::state::unpickling
