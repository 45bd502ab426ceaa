#include "formats/deepspeed/states.hpp"

#include <algorithm>
#include <array>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/deepspeed/files.hpp"
#include "formats/ranks/rank_files.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::deepspeed {
namespace {

using ranks::count_in;
using state::Kind;
using state::Value;

/// The entries of a model's file that the joined model is made from.
constexpr auto used_keys = std::to_array<std::string_view>(
    {"module", "buffer_names", "param_shapes", "frozen_param_shapes", "frozen_param_fragments",
     "shared_params"});

std::string name_in(const Value& value) {
  const auto text = value.text();
  if (!text) fail_damaged("the name of a parameter is not text");
  return std::string(*text);
}

/// Unlike an object, such a dict cannot stand in many places of a file at once.
bool is_plain_dict(const Value& value) {
  return value.kind() == Kind::dict || value.kind() == Kind::ordered_dict;
}

std::vector<Parameter> parameters_in(const Value& shapes) {
  if (!is_plain_dict(shapes)) fail_damaged("the file has no valid shapes of its parameters");
  std::vector<Parameter> parameters;
  for (const auto& [name, shape] : shapes.pairs())
    parameters.push_back({name_in(name), ranks::counts_in(shape, "shape of a parameter")});
  return parameters;
}

/// Each group has a count of its own in stages 1 and 2, where experts have fewer partitions.
std::uint64_t partition_count(const Value& value) {
  Shape counts{count_in(value).value_or(0)};
  if (value.kind() == Kind::list) counts = ranks::counts_in(value, "partition_count");
  if (counts.empty() || counts.front() == 0) fail_damaged("the file has no valid partition_count");
  if (std::ranges::min(counts) != std::ranges::max(counts))
    fail_parallelism("expert", "its groups have different numbers of partitions");
  return counts.front();
}

std::optional<double> number_in(const Value& value) {
  if (const auto whole = value.integer()) return static_cast<double>(*whole);
  const auto tensor = ranks::tensor_in(value);
  if (!tensor || tensor->type().elements() != 1 || !is_wide_float(tensor->dtype()))
    return value.real();
  return cast(*tensor, DType::f64).values<double>().front();
}

/// torch's optimizers count steps for each parameter. Some fused ones count for each group, and
/// stage 3 raises that count once for each of its sub-groups.
void read_step(const Value& optimizer, OptimizerState& found) {
  const auto states = optimizer["state"].pairs();
  if (!states.empty()) found.step = number_in(states.front().second["step"]);
  const std::vector<Value> groups = optimizer["param_groups"].items();
  found.counts_each_step = found.step || found.stage < 3;
  if (!found.step && !groups.empty()) found.step = number_in(groups.front()["step"]);
}

bool is_before_0_14(const Value& version) {
  const std::string_view text = version.text().value_or("");
  if (!text.starts_with("0.")) return text.empty();
  return parse_count(text.substr(2, text.find('.', 2) - 2)).value_or(0) < 14;
}

std::set<Fragment> fragments_in(const Value& mappings) {
  std::set<Fragment> fragments;
  std::size_t group = 0;
  for (const Value& mapping : mappings.items()) {
    if (!is_plain_dict(mapping)) return {};
    for (const auto& [name, address] : mapping.pairs()) {
      const auto start = count_in(address.attribute("start"));
      const auto size = count_in(address.attribute("numel"));
      if (!name.text() || !start || !size) return {};
      fragments.insert({group, name_in(name), *start, *size});
    }
    ++group;
  }
  return fragments;
}

/// A state dict lists every module, though most of those without tensors never had any. PEFT gives
/// one name to the layers that it wraps, which all have weights.
std::vector<std::string> emptied_modules_in(const Value& module) {
  std::set<std::string_view> names;
  for (const auto& [name, value] : module.pairs()) names.insert(name.text().value_or(""));
  std::vector<std::string> emptied;
  for (const auto& [key, version] : module.metadata().value_or(Value()).pairs()) {
    const std::string name(key.text().value_or(""));
    if (!name.ends_with(".base_layer")) continue;
    const auto next = names.lower_bound(name + ".");
    if (next == names.end() || !next->starts_with(name + ".")) emptied.push_back(name);
  }
  return emptied;
}

void check_whole_model(const Value& root) {
  const auto is_split = [](const Value& degree) { return count_in(degree).value_or(1) > 1; };
  const Value degrees = root["checkpoint_parallel_dimensions"];
  if (is_split(degrees["pp_degree"]) || root["module"].is_none())
    fail_parallelism("pipeline", "its layers are in files of their own");
  // Sequence parallelism counts in mp_world_size, though each of its ranks has whole parameters.
  if (is_split(degrees.is_none() ? root["mp_world_size"] : degrees["tp_degree"]))
    fail_parallelism("tensor", "each parameter is cut among several ranks");
  for (const char* key : {"num_experts", "ds_autoep_layers", "autoep_layers"}) {
    if (!root[key].items().empty() || count_in(root[key]).value_or(0) > 0)
      fail_parallelism("expert", fmt::format("it records {}", key));
  }
}

}  // namespace

OptimizerState read_optimizer_state(const Value& root) {
  const Value zero = root["optimizer_state_dict"];
  if (zero["partition_count"].is_none()) {
    fail(ErrorCode::corrupt,
         "the file is not a partition of ZeRO: it has no partition_count. Copy the checkpoint's "
         "folder again");
  }
  OptimizerState found;
  if (!zero["zero_stage"].is_none()) found.stage = count_in(zero["zero_stage"]).value_or(0);
  if (found.stage < 1 || found.stage > 3)
    fail(ErrorCode::unsupported, "the file's stage of ZeRO is not 1, 2 or 3, which can be joined");
  if (!zero["ds_zero_partition_groups"].is_none())
    fail_parallelism("expert", "it records ds_zero_partition_groups");
  found.ranks = partition_count(zero["partition_count"]);

  const bool is_stage_3 = found.stage == 3;
  const char* key = is_stage_3 ? "fp32_flat_groups" : "single_partition_of_fp32_groups";
  for (const Value& group : zero[key].items()) {
    const auto flat = ranks::tensor_in(group);
    if (!flat || flat->shape().size() != 1 || !is_wide_float(flat->dtype())) {
      fail(ErrorCode::unsupported,
           "the file's {} does not hold the master weights, as after offloading them to NVMe. Load "
           "the checkpoint in DeepSpeed, and call save_16bit_model",
           key);
    }
    found.groups.push_back(*flat);
  }
  for (const Value& gaps : zero["param_alignment_paddings"].items())
    found.gaps.push_back(ranks::counts_in(gaps, "param_alignment_paddings"));
  read_step(zero[is_stage_3 ? "optimizer_state_dict" : "base_optimizer_state"], found);
  found.may_have_first_step = is_before_0_14(root["ds_version"]);
  const Value settings = root["ds_config"]["zero_optimization"];
  // ZenFlow updates most weights only now and then.
  if (!settings["zenflow"].is_none()) found.counts_each_step = false;
  // With this setting, DeepSpeed records the places from before it reordered the parameters.
  if (settings["round_robin_gradients"].integer().value_or(0) == 0)
    found.fragments = fragments_in(zero["param_slice_mappings"]);
  return found;
}

ModelState read_model_state(const Value& root) {
  check_whole_model(root);
  if (root["param_shapes"].kind() != Kind::list) {
    fail(ErrorCode::unsupported,
         "the file has no list of param_shapes, so it was saved without ZeRO or by a very old "
         "DeepSpeed. Use the zero_to_fp32.py that was saved with it");
  }
  ModelState found;
  for (const auto& [key, value] : root["module"].pairs()) {
    if (const auto tensor = ranks::tensor_in(value)) {
      found.module.push_back({name_in(key), *tensor});
    } else if (value.name().starts_with("torch.")) {
      found.others.push_back({name_in(key), "it is not a plain tensor. Save a plain one", true});
    } else {
      found.others.push_back({name_in(key), "a value that is not a tensor"});
    }
  }
  for (const Value& name : root["buffer_names"].items()) found.buffers.push_back(name_in(name));
  std::uint64_t count = 0;
  for (const Value& shapes : root["param_shapes"].items()) {
    count += found.groups.emplace_back(parameters_in(shapes)).size();
    check_limit(Limit::tensors, count);
  }
  if (const Value shapes = root["frozen_param_shapes"]; !shapes.is_none())
    found.frozen = parameters_in(shapes);
  for (const auto& [alias, first] : root["shared_params"].pairs())
    found.shared.emplace_back(name_in(alias), name_in(first));
  found.emptied_modules = emptied_modules_in(root["module"]);
  const std::uint64_t skipped = count_in(root["skipped_steps"]).value_or(0);
  if (const auto steps = count_in(root["global_steps"]); steps && *steps >= skipped)
    found.steps = *steps - skipped;
  for (const auto& [key, value] : root.pairs()) {
    const std::string_view name = key.text().value_or("(a key that is not text)");
    if (!value.is_none() && std::ranges::find(used_keys, name) == used_keys.end())
      found.others.push_back({std::string(name), "training state, and no part of the model"});
  }
  return found;
}

std::vector<Tensor> read_frozen_parts(const Value& root, const std::vector<Parameter>& frozen) {
  std::map<std::string_view, Value> stored;
  for (const auto& [name, part] : root["frozen_param_fragments"].pairs())
    stored.emplace(name.text().value_or(""), part);
  std::vector<Tensor> parts;
  parts.reserve(frozen.size());
  for (const Parameter& parameter : frozen) {
    const auto part = ranks::tensor_in(stored[parameter.name]);
    if (!part) {
      throw Error(ErrorCode::corrupt,
                  "the file lacks its part of this frozen parameter. Keep the files of one save")
          .in_tensor(parameter.name);
    }
    parts.push_back(*part);
  }
  return parts;
}

}  // namespace tensorkeep::deepspeed
