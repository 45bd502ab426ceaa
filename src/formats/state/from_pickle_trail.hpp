#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/base/text.hpp"
#include "formats/state/from_pickle_scalars.hpp"

namespace tensorkeep::state::unpickling {

/// The way from the top to a value: keys, positions, and words such as "<key>".
class Trail {
 public:
  using Step = std::variant<Value, std::size_t, std::string_view>;

  void push(Step step) { steps_.push_back(step); }
  void pop() { steps_.pop_back(); }

  /// Such as "model.bias".
  std::string dotted() const {
    std::string name;
    for (const Step& step : steps_)
      name.append(&step == steps_.data() ? "" : ".").append(text_of(step, name_part_of));
    return name;
  }
  /// Such as "state['model']['bias']".
  std::string place() const {
    std::string text = "state";
    for (const Step& step : steps_) text += fmt::format("[{}]", text_of(step, repr_of));
    return abbreviate(text, 400);
  }

 private:
  static std::string text_of(const Step& step, std::string (*of_key)(Value)) {
    if (const auto* key = std::get_if<Value>(&step)) return of_key(*key);
    if (const auto* index = std::get_if<std::size_t>(&step)) return std::to_string(*index);
    return std::string(std::get<std::string_view>(step));
  }

  std::vector<Step> steps_;
};

}  // namespace tensorkeep::state::unpickling
