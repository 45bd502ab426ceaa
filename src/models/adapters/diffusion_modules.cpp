#include "models/adapters/diffusion_modules.hpp"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::adapters::diffusion {
namespace {

void append_outputs(Place& place, const Place& more) {
  for (const Outputs& each : more) {
    if (!place.empty() && place.back().of == each.of &&
        place.back().range.exclusive_end() == each.range.offset) {
      place.back().range.size += each.range.size;
    } else {
      place.push_back(each);
    }
  }
}

Place some_outputs(const Place& place, Range wanted) {
  Place some;
  std::uint64_t start = 0;
  for (const Outputs& each : place) {
    const std::uint64_t first = std::max(start, wanted.offset);
    const std::uint64_t end = std::min(start + each.range.size, wanted.exclusive_end());
    if (first < end) some.push_back({each.of, {each.range.offset + (first - start), end - first}});
    start += each.range.size;
  }
  return some;
}

}  // namespace

std::uint64_t outputs_in(const Place& place) {
  std::uint64_t count = 0;
  for (const Outputs& each : place) count = checked_add(count, each.range.size);
  return count;
}

std::vector<Landing> landings_of(const Place& place) {
  std::vector<Landing> landings;
  std::uint64_t start = 0;
  for (const Outputs& each : place) {
    Landing landing{.weight = each.of->weight,
                    .bias = each.of->bias,
                    .has_inputs_first = each.of->has_inputs_first};
    if (place.size() > 1) landing.outputs = Range{start, each.range.size};
    if (!each.is_whole()) landing.first_output = each.range.offset;
    landings.push_back(std::move(landing));
    start += each.range.size;
  }
  return landings;
}

std::string flattened(std::string_view name) {
  std::string flat(name);
  std::ranges::replace(flat, '.', '_');
  return flat;
}

void Modules::add_stored(const std::string& name, std::size_t prefix, const Shape& shape) {
  const std::string_view within = std::string_view(name).substr(prefix);
  const auto [owner, last] = split_module(within);
  if (shape.empty() || std::ranges::count(shape, 0) > 0 || last == "bias") return;

  std::string_view module = within;
  if (last == "weight" || last == "in_proj_weight") {
    // With the dot or the underscore before it.
    module.remove_suffix(std::min(module.size(), std::string_view(".weight").size()));
  } else if (last == "scale" && owner.ends_with("_norm")) {
    module = owner;  // Black Forest Labs' name for the weight of a norm
  }
  StoredWeight stored{.weight = name,
                      .bias = name.substr(0, prefix + module.size()) +
                              (last == "in_proj_weight" ? "_bias" : ".bias"),
                      .outputs = shape[0],
                      .inputs = shape.size() > 1 ? shape[1] : 1};
  // OpenCLIP multiplies by a bare matrix where Transformers has a linear layer.
  if (within == "text_projection" && shape.size() == 2) {
    stored.has_inputs_first = true;
    std::swap(stored.outputs, stored.inputs);
  }
  const Range all{0, stored.outputs};
  add(std::string(module), {{std::make_shared<const StoredWeight>(std::move(stored)), all}});
}

void Modules::add(std::string name, Place place) {
  const auto [entry, is_new] = places_.emplace(std::move(name), std::move(place));
  if (is_new) flattened_.emplace(flattened(entry->first), &entry->second);
}

void Modules::relate(const std::string& one, const std::string& other) {
  if (const Place* place = find(one)) {
    add(other, *place);
  } else if (const Place* others = find(other)) {
    add(one, *others);
  }
}

void Modules::relate_below(const std::string& one, const std::string& other) {
  for (const std::string& rest : names_below(has_below(one) ? one : other)) {
    relate(one + rest, other + rest);
  }
}

void Modules::relate_fused(const std::string& whole, std::span<const std::string> parts) {
  if (const Place* fused = find(whole)) {
    const std::uint64_t outputs = outputs_in(*fused);
    const std::uint64_t side = fused->front().of->inputs;
    if (outputs / parts.size() < side) return;
    for (std::size_t index = 0; index < parts.size(); ++index) {
      const std::uint64_t first = index * side;
      const std::uint64_t size = index + 1 < parts.size() ? side : outputs - first;
      add(parts[index], some_outputs(*fused, {first, size}));
    }
    return;
  }
  Place joined;
  for (const std::string& name : parts) {
    const Place* part = find(name);
    if (!part) return;
    append_outputs(joined, *part);
  }
  add(whole, std::move(joined));
}

void Modules::relate_swapped(const std::string& one, const std::string& other) {
  const bool has_one = find(one) != nullptr;
  const Place* place = find(has_one ? one : other);
  if (!place || outputs_in(*place) % 2 != 0) return;
  const std::uint64_t half = outputs_in(*place) / 2;
  Place swapped = some_outputs(*place, {half, half});
  append_outputs(swapped, some_outputs(*place, {0, half}));
  add(has_one ? other : one, std::move(swapped));
}

const Place* Modules::find(std::string_view name) const {
  const auto entry = places_.find(name);
  return entry == places_.end() ? nullptr : &entry->second;
}

std::vector<const Place*> Modules::find_flattened(std::string_view name) const {
  std::vector<const Place*> found;
  for (auto [entry, end] = flattened_.equal_range(name); entry != end; ++entry) {
    found.push_back(entry->second);
  }
  return found;
}

std::vector<std::string> Modules::names_below(std::string_view start) const {
  std::vector<std::string> names;
  for (auto entry = places_.lower_bound(start);
       entry != places_.end() && entry->first.starts_with(start); ++entry) {
    names.push_back(entry->first.substr(start.size()));
  }
  return names;
}

bool Modules::has_below(std::string_view start) const {
  const auto entry = places_.lower_bound(start);
  return entry != places_.end() && entry->first.starts_with(start);
}

}  // namespace tensorkeep::adapters::diffusion
