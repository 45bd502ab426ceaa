#include "models/steps/quantizer.hpp"

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/components.hpp"
#include "models/schemes/recognise.hpp"
#include "models/steps/expert_layouts.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {
namespace {

using quant::Loader;

constexpr const char* naming_advice =
    "name the weights with --quantize-only GLOB, such as '*.layers.*_proj.weight'";

const Tensor& floats_in(const Weight& weight) { return weight.parts.front().tensor; }

/// Transformers matches the ends of names, and Diffusers any part that a dot follows.
bool is_exempted_by(std::string_view module, const std::string& entry) {
  return module.ends_with(entry) || module.find(entry + ".") != std::string_view::npos;
}

/// The result is read as any other model is, so it can be decoded and cut like one.
void encode_weight(Weight& weight, const quant::Matrix& matrix, const quant::Encoder& encoder,
                   const quant::Settings& settings) {
  const auto tally = std::make_shared<LossTally>();
  TensorMap parts;
  for (auto& [suffix, part] : encoder.encode(matrix, tally))
    parts.add(std::string(split_module(matrix.name).first) + suffix, std::move(part));
  weight.replace({parts.begin(), parts.end()}, quant::recognise_weight(settings, parts, parts[0]));
  weight.parts.front().tally = tally;
}

/// The format lets a block run on into the next row, but one of bitsandbytes' kernels does not.
void warn_of_blocks_across_rows(std::span<const quant::Matrix> matrices, Draft& draft) {
  const auto found = std::ranges::find_if(matrices, [](const quant::Matrix& each) {
    return each.tensor.shape()[1] % quant::nf4_block != 0;
  });
  if (found == matrices.end()) return;
  draft.left_alone.push_back(
      {found->name, fmt::format("its rows of {} are not whole blocks of {}. On a CPU with AVX-512, "
                                "bitsandbytes 0.50 fails on such layers or computes wrong values. "
                                "For that CPU, name them in --keep-float",
                                found->tensor.shape()[1], quant::nf4_block)});
}

}  // namespace

Quantizer::Quantizer(const quant::Writer& writer, const Model& model, const Component& component,
                     NamedWeights& named)
    : writer_(&writer),
      named_(named),
      prefix_(prefix_of(component)),
      config_(ModelConfig::in(model.folder.get(), path_in(component.name, config_name))) {
  if (!config_ && writer.loader != Loader::comfyui) {
    if (model.format == "gguf") {
      fail(ErrorCode::not_found,
           "quantizing a GGUF model to {} needs Transformers' names and config. Add --layout "
           "transformers",
           writer.name);
    }
    fail(ErrorCode::not_found,
         "quantizing to {} needs the model's config.json. Put it in the folder of the weights or, "
         "for ComfyUI, use fp8-comfy",
         writer.name);
  }
  if (config_) model_type_ = with_file(config_->file(), [&] { return config_->model_type(); });
  if (model_type_.empty()) {
    if (named.has_globs()) return;
    fail(ErrorCode::not_found,
         "no config.json gives the model_type, so the model's linear layers are not known. To "
         "quantize it, {}",
         naming_advice);
  }
  try {
    linear_layers_ = linear_layers_of(*config_);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    if (!named.has_globs())
      fail(error.code(), "{}. For any other model, {}", error.cause(), naming_advice);
  }
  const auto is_known = [&](const NamedTensor& each) {
    return each.name.starts_with(prefix_) &&
           linear_layers_(std::string_view(each.name).substr(prefix_.size()), each.tensor.shape());
  };
  // The family is known, and its tensors have been renamed.
  if (linear_layers_ && std::ranges::none_of(model.checkpoint.tensors, is_known))
    linear_layers_ = named.has_globs() ? LinearLayers() : usual_linear_layers(model_type_);
  if (linear_layers_ && model_type_ == "gpt_oss" && writer_ == &quant::mxfp4_writer)
    writer_ = &quant::gpt_oss_writer;
}

void Quantizer::take(Weight& weight, const std::vector<std::string>& names, bool is_kept) {
  Entry entry{&weight};
  const Shape& shape = floats_in(weight).shape();
  std::string reason;
  entry.layer = linear_layers_ ? linear_layers_(own_name(entry), shape)
                               : guess_linear_layer(model_type_, own_name(entry), shape, reason);
  const bool is_named = !named_.has_globs() || named_.has(names, entry.layer.has_value());
  entry.is_chosen = entry.layer && is_named && !is_kept;
  if (is_named && !is_kept && !reason.empty()) leave_in_floats(entry, reason);
  entries_.push_back(std::move(entry));
}

bool Quantizer::has_work() const { return std::ranges::any_of(entries_, &Entry::is_chosen); }

std::string_view Quantizer::own_name(const Entry& entry) const {
  return std::string_view(entry.weight->name()).substr(prefix_.size());
}

std::string Quantizer::fused_group_of(const Entry& entry) const {
  const std::string& group = entry.layer->fused_group;
  return group.empty() ? usual_fused_group(own_name(entry)) : group;
}

quant::Matrix Quantizer::matrix_of(const Entry& entry) const {
  const Tensor& floats = floats_in(*entry.weight);
  return {entry.weight->name(), entry.layer->has_inputs_first ? transpose(floats) : floats,
          fused_group_of(entry)};
}

std::vector<quant::Matrix> Quantizer::chosen_matrices() const {
  std::vector<quant::Matrix> matrices;
  for (const Entry& entry : entries_) {
    if (entry.is_chosen) matrices.push_back(matrix_of(entry));
  }
  return matrices;
}

std::set<std::string> Quantizer::float_modules() const {
  // A head that the config ties is not among the tensors.
  std::set<std::string> modules{"lm_head"};
  if (const std::string_view head = unusual_head_of(model_type_); !head.empty())
    modules.emplace(head);
  for (const Entry& entry : entries_) {
    const std::size_t rank = floats_in(*entry.weight).shape().size();
    if (entry.is_chosen || rank < 2) continue;
    for (const std::string& name : entry.weight->names()) {
      if (!name.starts_with(prefix_)) continue;
      const std::string_view own = std::string_view(name).substr(prefix_.size());
      if (const std::string experts = loaded_experts_module(own); !experts.empty()) {
        if (!own.ends_with("bias")) modules.emplace(experts);
      } else if (own.ends_with(".weight") && rank == 2) {
        modules.emplace(split_module(own).first);
      }
    }
  }
  return modules;
}

bool Quantizer::has_experts_for_vllm() const {
  return single_experts_of(model_type_) == SingleExperts::for_vllm &&
         (writer_->loader == Loader::compressed_tensors || writer_->loader == Loader::fp8);
}

void Quantizer::leave_in_floats(Entry& entry, const std::string& reason) {
  entry.is_chosen = false;
  left_[reason].push_back(entry.weight->name());
}

void Quantizer::split_fused_experts(Draft& draft) {
  const SingleExperts singles = single_experts_of(model_type_);
  const Loader loader = writer_->loader;
  const bool must_split = singles == SingleExperts::when_quantized &&
                          (loader == Loader::compressed_tensors || loader == Loader::bitsandbytes);
  const bool may_split = (singles == SingleExperts::fused_on_load &&
                          (loader == Loader::compressed_tensors || loader == Loader::fp8)) ||
                         (has_experts_for_vllm() && named_.has_globs());
  // The shape of a square matrix does not tell which way it lies, but that of its neighbour does.
  const bool are_inputs_first = std::ranges::any_of(entries_, [](const Entry& entry) {
    return entry.layer && entry.layer->is_expert && entry.layer->has_inputs_first;
  });
  std::vector<Entry> after;
  std::set<std::string> modules;
  for (const Entry& entry : entries_) {
    const bool is_split = entry.layer && floats_in(*entry.weight).shape().size() == 3 &&
                          (must_split || (may_split && entry.is_chosen));
    std::vector<Weight> made;
    if (is_split) made = split_experts(*entry.weight, are_inputs_first, model_type_);
    if (made.empty()) {
      after.push_back(entry);
      continue;
    }
    for (Weight& single : made) {
      after.push_back({&single_experts_.emplace_back(std::move(single)),
                       LinearLayer{.is_expert = true}, entry.is_chosen});
    }
    modules.insert(loaded_experts_module(entry.weight->name()));
    entry.weight->parts.clear();
  }
  entries_ = std::move(after);
  for (const std::string& module : modules)
    draft.changed.push_back(
        {module, "the experts are stored one by one, as loaders of the scheme take them"});
}

void Quantizer::leave_what_no_loader_takes() {
  const Loader loader = writer_->loader;
  const bool has_loose_list = loader == Loader::fp8 || loader == Loader::bitsandbytes;
  const bool takes_experts = loader != Loader::bitsandbytes ||
                             single_experts_of(model_type_) == SingleExperts::when_quantized;
  const char* advice = model_type_ == "gpt_oss" ? ". Use mxfp4 for them" : "";
  if (has_experts_for_vllm()) advice = ". To quantize them for vLLM alone, add --quantize-only '*'";
  for (Entry& entry : entries_) {
    if (!entry.is_chosen) continue;
    const Tensor& floats = floats_in(*entry.weight);
    const bool is_fused = floats.shape().size() > 2;
    if (loader == Loader::gpt_oss) {
      entry.is_chosen = is_fused;
    } else if (is_fused || (entry.layer->is_expert && !takes_experts)) {
      leave_in_floats(entry, fmt::format("Transformers does not load this model's experts in {}{}",
                                         writer_->name, advice));
    } else if (has_loose_list && model_type_.ends_with("t5") &&
               entry.weight->name().ends_with(".wo.weight")) {
      leave_in_floats(entry, "Transformers keeps this layer in floats");
    } else if (model_type_ == "t5" && !named_.has_globs() &&
               (writer_ == &quant::mxfp4_writer || writer_ == &quant::nvfp4_writer)) {
      fail(ErrorCode::unsupported,
           "Transformers 5.27 fails to load T5 in {}. Use fp8 or nf4 or, to write the model for "
           "another program, add --quantize-only '*'",
           writer_->name);
    } else if (entry.layer->has_inputs_first && loader != Loader::bitsandbytes) {
      throw make_error(ErrorCode::unsupported,
                       "no loader takes {} in GPT-2's Conv1D layers. Use nf4, or GGUF",
                       writer_->name)
          .in_tensor(entry.weight->name());
    }
    if (entry.is_chosen && !is_wide_float(floats.dtype()) && !is_float8(floats.dtype())) {
      throw make_error(ErrorCode::unsupported, "it is {}, and only floats can be quantized",
                       dtype_name(floats.dtype()))
          .in_tensor(entry.weight->name());
    }
  }
  if (loader == Loader::fp8) leave_misfits();
  if (has_loose_list) leave_exempted();
}

/// A few narrow layers, as in latent or linear attention, should not decide the size of all blocks.
void Quantizer::leave_misfits() {
  const std::vector<quant::Matrix> matrices = chosen_matrices();
  const std::uint64_t size = quant::fp8_block_size(matrices);
  // What a server joins has one type, and so do the experts of a layer.
  const auto unit_of = [](const quant::Matrix& matrix) {
    const std::string_view experts = quant::experts_module(matrix.name);
    if (!experts.empty()) return std::string(experts);
    return matrix.fused_group.empty() ? matrix.name : matrix.fused_group;
  };
  std::set<std::string> misfits;
  for (const quant::Matrix& matrix : matrices) {
    if (matrix.tensor.shape()[0] % size != 0 || matrix.tensor.shape()[1] % size != 0)
      misfits.insert(unit_of(matrix));
  }
  for (Entry& entry : entries_) {
    if (!entry.is_chosen || !misfits.contains(unit_of(matrix_of(entry)))) continue;
    leave_in_floats(entry, fmt::format("its shape, or that of a weight that servers join it with, "
                                       "is not made of {0}x{0} blocks",
                                       size));
  }
}

void Quantizer::leave_exempted() {
  // A name that starts with the wrapper of the whole model is part of no other.
  std::set<std::string> loose = float_modules();
  std::erase_if(loose, [](const std::string& module) {
    return module.starts_with("model.") || module.starts_with("language_model.");
  });
  for (Entry& entry : entries_) {
    if (!entry.is_chosen) continue;
    const std::string_view module = split_module(own_name(entry)).first;
    const auto found = std::ranges::find_if(
        loose, [&](const std::string& each) { return is_exempted_by(module, each); });
    if (found == loose.end()) continue;
    leave_in_floats(entry, fmt::format("the config must exempt {}, and loaders would take that "
                                       "for this layer too",
                                       quote(*found)));
  }
}

void Quantizer::check_experts(Draft& draft) const {
  if (writer_->loader == Loader::comfyui) return;
  std::map<std::string, const Entry*> layers;
  for (const Entry& entry : entries_) {
    if (!entry.layer || !entry.layer->is_expert) continue;
    const Entry* first =
        layers.emplace(loaded_experts_module(entry.weight->name()), &entry).first->second;
    if (first->is_chosen == entry.is_chosen) continue;
    throw make_error(ErrorCode::invalid_argument,
                     "it would stay in floats while {} is quantized, and loaders need all the "
                     "experts of a layer in one type. Choose all of them, or none",
                     quote((entry.is_chosen ? entry : *first).weight->name()))
        .in_tensor((entry.is_chosen ? *first : entry).weight->name());
  }
  if (has_experts_for_vllm()) {
    const auto single = std::ranges::find_if(layers, [](const auto& layer) {
      return floats_in(*layer.second->weight).shape().size() == 2;
    });
    if (single == layers.end()) return;
    draft.left_alone.push_back({single->first,
                                "the model is for vLLM alone: Transformers 5.27 takes this "
                                "family's experts only fused, and would use random ones"});
    return;
  }
  const bool is_nvfp4 = writer_ == &quant::nvfp4_writer;
  if ((!is_nvfp4 && writer_ != &quant::mxfp4_writer) ||
      single_experts_of(model_type_) == SingleExperts::when_quantized)
    return;
  for (const auto& [module, entry] : layers) {
    if (floats_in(*entry->weight).shape().size() != 2 || (entry->is_chosen && !is_nvfp4)) continue;
    const char* fault = entry->is_chosen ? "Transformers 5.27 ignores the global scales of NVFP4 "
                                           "experts, and computes wrong values with no error"
                                         : "Transformers 5.27 fails to load float experts beside "
                                           "4-bit layers of compressed-tensors";
    if (entry->is_chosen && !named_.has_globs()) {
      throw make_error(ErrorCode::unsupported,
                       "{}. Use fp8 or mxfp4 or, to write the model for vLLM alone, add "
                       "--quantize-only '*'",
                       fault)
          .in_tensor(module);
    }
    draft.left_alone.push_back({module, fmt::format("the model is for vLLM alone: {}", fault)});
    return;
  }
}

void Quantizer::check_fused_groups(Draft& draft) const {
  if (writer_->loader == Loader::bitsandbytes || writer_->loader == Loader::comfyui) return;
  std::map<std::string, const Entry*> groups;
  for (const Entry& entry : entries_) {
    std::string group = entry.layer ? fused_group_of(entry) : "";
    if (group.empty()) continue;
    const Entry* first = groups.emplace(std::move(group), &entry).first->second;
    if (first->is_chosen == entry.is_chosen) continue;
    draft.left_alone.push_back(
        {(entry.is_chosen ? *first : entry).weight->name(),
         fmt::format("it stays in floats and {} does not, so vLLM, which joins the two, will "
                     "refuse the model",
                     quote((entry.is_chosen ? entry : *first).weight->name()))});
    return;
  }
}

EditableJson Quantizer::run(Draft& draft, std::vector<Weight>& added) {
  if (model_type_.empty() && config_ && JsonDocument::find(config_->root(), "_class_name") &&
      writer_->loader != Loader::bitsandbytes && writer_->loader != Loader::comfyui) {
    fail(ErrorCode::unsupported,
         "{} is a model of Diffusers, which does not load {}. Use nf4 or, for ComfyUI, fp8-comfy",
         quote(config_->file()), writer_->name);
  }
  split_fused_experts(draft);
  leave_what_no_loader_takes();
  for (const auto& [reason, names] : left_) {
    const std::string who = names.size() == 1
                                ? "it stays"
                                : fmt::format("it and {} more stay", with_commas(names.size() - 1));
    if (!has_work()) {
      throw make_error(ErrorCode::unsupported, "nothing would be quantized: {} in floats, as {}",
                       who, reason)
          .in_tensor(names.front());
    }
    draft.left_alone.push_back({names.front(), fmt::format("{} in floats, as {}", who, reason)});
  }
  if (!has_work())
    fail(ErrorCode::not_found, "gpt-oss takes mxfp4 only in its experts, and none is chosen");
  check_experts(draft);
  check_fused_groups(draft);

  const std::vector<quant::Matrix> matrices = chosen_matrices();
  std::vector<std::string> modules;
  modules.reserve(matrices.size());
  for (const quant::Matrix& matrix : matrices)
    modules.emplace_back(split_module(std::string_view(matrix.name).substr(prefix_.size())).first);
  const quant::Encoder encoder =
      writer_->start(matrices, quant::describe_float_modules(float_modules(), modules));
  const DType dtype = config_ ? config_->dtype().value_or(DType::f32) : DType::f32;
  const DType loaded = config_ ? config_->dtype().value_or(matrices.front().tensor.dtype()) : dtype;
  const bool has_fp4 = writer_ == &quant::nvfp4_writer || writer_ == &quant::mxfp4_writer;
  if (has_fp4 && loaded != DType::bf16) {
    draft.left_alone.push_back(
        {prefix_ + "dtype", fmt::format("the model is {}, and Transformers runs {} only in BF16. "
                                        "Load it in that dtype, or convert it with --dtype bf16",
                                        dtype_name(loaded), writer_->name)});
  }
  if (writer_ == &quant::nf4_writer) warn_of_blocks_across_rows(matrices, draft);
  const EditableJson config{{"model_type", model_type_},
                            {"dtype", framework_name(dtype)},
                            {"quantization_config", encoder.settings}};
  const quant::Settings settings =
      quant::settings_in(std::make_unique<ModelConfig>(json_text(config), config_name));

  auto matrix = matrices.begin();
  for (const Entry& entry : entries_) {
    if (entry.is_chosen) {
      with_tensor(matrix->name, [&] { encode_weight(*entry.weight, *matrix, encoder, settings); });
      ++matrix;
    } else {
      // Gemma 4's towers clip at these bounds, and an infinite one clips nothing.
      Part& part = entry.weight->parts.front();
      const bool is_bound =
          Words("input_min input_max output_min output_max").has_end_of(part.name());
      part.tensor = is_bound ? floats_in(*entry.weight) : finite_only(floats_in(*entry.weight));
    }
  }
  std::ranges::move(single_experts_, std::back_inserter(added));
  return encoder.settings;
}

}  // namespace tensorkeep
