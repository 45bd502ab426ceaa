#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "formats/code/known_names.hpp"
#include "formats/code/searches.hpp"
#include "formats/containers/archive.hpp"

// The settings by which a config makes a loader import something.
namespace tensorkeep::code {
namespace {

constexpr std::string_view remote_code_loader =
    "from_pretrained of Transformers or Diffusers, with trust_remote_code=True";
constexpr std::string_view sentence_loader =
    "Sentence Transformers with trust_remote_code=True, and its older releases without";
constexpr std::string_view nemo_loader = "NeMo's restore_from, if its allowlist has the name";

/// Hydra follows attributes, so a name inside a library can lead to any module that the library
/// imports. Only what is named as a part of a model passes.
bool is_model_part(std::string_view name) {
  static const Words libraries(
      "nemo.collections nemo.core.optim ldm.models ldm.modules ldm.lr_scheduler sgm.models "
      "sgm.modules taming.models taming.modules cldm.cldm");
  constexpr auto endings = std::to_array<std::string_view>({"Model",
                                                            "ModelBPE",
                                                            "Encoder",
                                                            "Decoder",
                                                            "DecoderClassification",
                                                            "Preprocessor",
                                                            "Augmentation",
                                                            "Augmentor",
                                                            "Joint",
                                                            "Loss",
                                                            "Tokenizer",
                                                            "Predictor",
                                                            "Generator",
                                                            "Discriminator",
                                                            "Classifier",
                                                            "Head",
                                                            "Quantizer",
                                                            "Adapter",
                                                            "AdapterConfig",
                                                            "G2p",
                                                            "Module",
                                                            "Modules",
                                                            "Diffusion",
                                                            "DiffusionEngine",
                                                            "Embedder",
                                                            "Embedder2",
                                                            "EmbedderND",
                                                            "AutoencoderKL",
                                                            "AutoencoderKLInferenceWrapper",
                                                            "Scheduler",
                                                            "Denoiser",
                                                            "Scaling",
                                                            "Weighting",
                                                            "Discretization",
                                                            "Conditioner",
                                                            "Sampler",
                                                            "ControlNet",
                                                            "ControlLDM"});
  static const Words torch_modules(
      "torch.nn torch.nn.modules.activation torch.nn.modules.linear torch.nn.modules.loss "
      "torch.optim torch.optim.lr_scheduler");
  if (!is_class_name(name)) return false;
  if (torch_modules.has(name.substr(0, name.rfind('.')))) return true;
  return libraries.has_package_of(name) &&
         std::ranges::any_of(endings, [&](std::string_view end) { return name.ends_with(end); });
}

class ConfigSearch {
 public:
  ConfigSearch(std::string_view file_name, Findings& out) : file_name_(file_name), out_(out) {}

  void search(const Node& root) {
    if (file_name_.ends_with("model_index.json")) search_pipeline(root);
    if (file_name_ == "modules.json") {
      for (const Node& module : root.items) {
        judge_sentence_module(module["type"]);
        if (const Node& path = module["path"]; leaves_archive(path.text) || is_in_git(path.text))
          add("outside_file", path, "Sentence Transformers, which loads a module from there");
      }
    }
    if (file_name_ == "manifest.json") search_served_model(root["model"]);
    if (file_name_ == "config.json" && root["model_file"].is_text())
      add("model_file", root["model_file"], "mlx_lm.load with trust_remote_code=True");
    if (file_name_.ends_with("model_config.yaml")) judge_target(root["target"], nemo_loader);
    if (root.has("structure") || file_name_ == "router_config.json") {
      for (const Node& type : root["types"].items) judge_sentence_module(type);
    }
    for_each_node(root, [&](const Node& node) {
      if (node.is_text() && file_name_.ends_with("ml")) search_interpolations(node);
      if (!node.is_map() || node.is_alias) return;
      for (const Node& member : node.items) search_member(member);
      search_operation(node);
      if (node.has("params") || node.has("<<"))
        judge_target(node["target"], "instantiate_from_config of Stable Diffusion's own code");
    });
  }

 private:
  void add(std::string_view kind, std::string_view name, std::string_view loader,
           std::string_view key) {
    out_.add({std::string(kind), std::string(name), std::string(loader),
              key.empty() ? "" : fmt::format("the setting '{}'", key)});
  }
  void add(std::string_view kind, const Node& node, std::string_view loader) {
    add(kind, node.text, loader, node.key);
  }

  void search_member(const Node& member) {
    static const Words kernel_keys(
        "attn_implementation _attn_implementation _attn_implementation_internal "
        "experts_implementation _experts_implementation _experts_implementation_internal");
    static const Words activation_keys(
        "activation_function activation_fn sbert_ce_default_activation_function");
    const std::string_view key = member.key;
    if (key == "trust_remote_code" && member.is_set() && !is_token_number(member)) {
      add("trust_remote_code", key, "loaders that pass their config's arguments to Transformers",
          key);
    }
    if (member.kind == Node::Kind::word) return;
    if (key == "auto_map") {
      for_each_text(member, [&](auto name) { add("auto_map", name, remote_code_loader, key); });
    } else if (key == "custom_pipelines") {
      for (const Node& task : member.items) {
        if (task["impl"].is_text())
          add("custom_pipeline", task["impl"], "transformers.pipeline with trust_remote_code=True");
      }
    } else if (kernel_keys.has(key)) {
      for_each_text(member, [&](std::string_view name) {
        if (name.find('/') != std::string_view::npos)
          add("hub_kernel", name,
              key.starts_with('_')
                  ? "from_pretrained of older releases of Transformers, with `kernels` installed"
                  : "Transformers' from_pretrained, with `kernels` installed",
              key);
      });
    } else if (activation_keys.has(key)) {
      judge_activation(member);
    } else if (key == "tokenizer_class" && member.text.find('.') != std::string_view::npos) {
      judge_sentence_module(member);
    } else if (key == "auto_mapping") {
      search_auto_mapping(member);
    } else if (key == "megatron_core" && member.is_text() && member.text != "megatron.core") {
      add("peft_import", member,
          "PeftModel.from_pretrained of older releases, if megatron_config is set");
    } else if (key == "_target_") {
      judge_target(member, "hydra.utils.instantiate; NeMo's restore_from, if its allowlist has it");
    } else if (key == "cls" && file_name_.ends_with("model_config.yaml")) {
      judge_target(member, nemo_loader);
    } else if (key == "class_path" || key == "_class_path") {
      judge_target(member, "LightningCLI, or Lightning's load_from_checkpoint");
    } else if (key == "_instantiator" &&
               member.text != "lightning.pytorch.cli.instantiate_module" &&
               member.text != "pytorch_lightning.cli.instantiate_module") {
      judge_target(member, "load_from_checkpoint of older releases of Lightning");
    } else if (key == "flavors" && file_name_ == "mlmodel") {
      search_flavors(member);
    } else if (key.find("chat_template") != std::string_view::npos) {
      const std::string place = fmt::format("the setting '{}'", key.substr(0, 200));
      for_each_text(member, [&](std::string_view text) { find_in_template(text, place, out_); });
    }
  }

  /// A step of MXNet's or Paddle's graph, or a codec of zarr.
  void search_operation(const Node& node) {
    if (node.text_of("op") == "Custom" && node.has("inputs")) {
      std::string_view type;
      for (const char* key : {"param", "attr", "attrs"}) {
        if (node[key].has("op_type")) type = node[key].text_of("op_type");
      }
      add("mxnet_operator", fmt::format("mxnet.{}", type),
          "MXNet, once the program has registered the operator", "op_type");
    }
    if (const std::string_view name = node.text_of("#"); !name.empty())
      judge_paddle_operation(last_part(name), out_);
    if ((file_name_ == ".zarray" || file_name_ == ".zmetadata" || file_name_ == "zarr.json") &&
        (node.text_of("id") == "pickle" || node.text_of("name") == "numcodecs.pickle"))
      add("zarr_pickle", "numcodecs.Pickle", "zarr, which unpickles each chunk that it reads", "");
  }

  /// A handler need not be in the archive: "module:function" names any that is installed.
  void search_served_model(const Node& model) {
    static const Words handlers(
        "base_handler image_classifier image_segmenter object_detector text_classifier "
        "vision_handler text_handler dali_image_classifier vllm_handler trt_llm_handler");
    if (const Node& handler = model["handler"]; handler.is_text() && !handlers.has(handler.text))
      add("torchserve_code", handler, "TorchServe, which imports the handler and calls it");
    if (const Node& file = model["requirementsFile"]; file.is_text())
      add("torchserve_code", file, "TorchServe with install_py_dep_per_model, which runs pip");
  }

  /// A vocabulary maps any word to a number.
  bool is_token_number(const Node& member) const {
    return member.kind == Node::Kind::word && is_digit(member.text[0]) &&
           (file_name_.find("vocab") != std::string_view::npos ||
            file_name_ == "added_tokens.json" || file_name_ == "encoder.json");
  }

  void judge_target(const Node& target, std::string_view loader) {
    if (target.is_text() && !is_model_part(target.text)) add("config_target", target, loader);
  }

  /// These of OmegaConf's resolvers run Python, or make a config out of a string.
  void search_interpolations(const Node& node) {
    static const Words active("eval oc.create oc.decode");
    const std::string_view text = node.text;
    for (std::size_t at = 0; (at = text.find("${", at)) != std::string_view::npos;) {
      at = std::min(text.find_first_not_of(" \t", at + 2), text.size());
      const std::size_t end = std::min(text.find_first_of(":}$ \t", at), text.size());
      const std::size_t next = std::min(text.find_first_not_of(" \t", end), text.size());
      if (text.substr(next, 1) == ":" && active.has(text.substr(at, end - at))) {
        add("config_resolver", text, "OmegaConf, when the setting is read", node.key);
        return;
      }
    }
  }

  void judge_sentence_module(const Node& type) {
    if (type.is_text() &&
        !(type.text.starts_with("sentence_transformers.") && is_class_name(type.text)))
      add("sentence_module", type, sentence_loader);
  }

  void judge_activation(const Node& activation) {
    static const Words modules("torch.nn torch.nn.modules.activation torch.nn.modules.linear");
    const std::string_view name = activation.text;
    const std::size_t dot = name.rfind('.');
    if (dot == std::string_view::npos || (modules.has(name.substr(0, dot)) && is_class_name(name)))
      return;
    add("sentence_module", activation,
        name.starts_with("torch.") ? "Sentence Transformers, with no argument" : sentence_loader);
  }

  void search_auto_mapping(const Node& mapping) {
    static const Words libraries("transformers diffusers");
    if (!mapping["parent_library"].is_text()) return;
    const std::string name = fmt::format("{}.{}", mapping.text_of("parent_library"),
                                         mapping.text_of("base_model_class"));
    if (libraries.has_package_of(name) && is_class_name(name)) return;
    add("peft_import", name, "AutoPeftModel.from_pretrained, if import_allowlist has the library",
        mapping.key);
  }

  void search_pipeline(const Node& index) {
    static const Words libraries("diffusers transformers onnxruntime.training");
    const auto judge = [&](const Node& pair, std::string_view key) {
      if (!pair.is_list() || pair.items.size() < 2 || !pair.items[0].is_text()) return;
      const std::string_view library = pair.items[0].text;
      const std::string name = fmt::format("{}.{}", library, pair.items[1].text);
      const bool is_known = libraries.has(library) || diffusers_pipelines().has(library);
      if (key != "_class_name" && is_known && is_class_name(name)) return;
      add(key == "_class_name" ? "custom_pipeline" : "pipeline_component", name,
          "DiffusionPipeline.from_pretrained with trust_remote_code=True, and its older releases "
          "without",
          key);
    };
    for (const Node& component : index.items) {
      if (component.key.starts_with('_') && component.key != "_class_name") continue;
      judge(component, component.key);
      for (const Node& details : component.items) judge(details["type_hint"], component.key);
    }
  }

  void search_flavors(const Node& flavors) {
    constexpr std::string_view loader = "mlflow.pyfunc.load_model";
    static const Words own("mlflow");
    static const Words code_keys("code model_code_path");
    for_each_node(flavors, [&](const Node& node) {
      if (!node.is_text()) return;
      if ((node.key == "loader_module" && !own.has_package_of(node.text)) ||
          code_keys.has(node.key))
        add("mlflow_code", node, loader);
    });
  }

  std::string_view file_name_;
  Findings& out_;
};

}  // namespace

void find_in_config(const Node& root, std::string_view file_name, Findings& out) {
  out.checked("code that a config names");
  ConfigSearch(file_name, out).search(root);
}

void find_in_yaml_tag(std::string_view tag, Findings& out) {
  constexpr std::string_view standard = "tag:yaml.org,2002:";
  static const Words plain(R"(
      null bool int float binary timestamp omap pairs set str seq map merge value python/none
      python/bool python/str python/unicode python/bytes python/int python/long python/float
      python/complex python/list python/tuple python/dict python/object:argparse.Namespace
      python/object/apply:collections.OrderedDict python/object/apply:pathlib.PosixPath
      python/object/apply:pathlib.WindowsPath python/object/apply:pathlib.Path)");
  static const Words plain_local("! !ref !copy !tuple !PLACEHOLDER");
  static const Words hyper("!new !name !module !apply !applyref");
  if (plain_local.has(tag)) return;
  const bool is_standard = tag.starts_with(standard);
  if (is_standard) tag.remove_prefix(standard.size());
  if (is_standard && plain.has(tag)) return;
  const std::size_t colon = tag.find(':');
  const bool is_python = is_standard && tag.starts_with("python/");
  const bool is_hyper = hyper.has(tag.substr(0, colon));
  out.add({"yaml_tag", std::string(is_python || is_hyper ? tag.substr(colon + 1) : tag),
           is_python  ? "yaml.unsafe_load, or yaml.load with Loader=yaml.Loader"
           : is_hyper ? "load_hyperpyyaml, as in SpeechBrain's from_hparams"
                      : "a YAML loader that has a constructor for the tag",
           fmt::format("the tag '{}'", tag.substr(0, colon))});
}

}  // namespace tensorkeep::code
