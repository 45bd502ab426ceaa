"""Tiny Stable Diffusion, SDXL and FLUX models, in Diffusers' layout and in their original ones.

Diffusers' single-file converters are the judge of which name in one layout is which in the other.
"""

import copy
import inspect
import re
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from unittest import mock

import diffusers
import torch
import transformers

WIDTH = 16
LDM = "model.diffusion_model."


@cache
def narrowed(function):
    """A function of Diffusers that has FLUX's widths written into it, with ours in their place."""
    source = inspect.getsource(function)
    source = source.replace("3072", str(WIDTH)).replace("12288", str(4 * WIDTH))
    scope = dict(function.__globals__)
    exec(source, scope)
    return scope[function.__name__]


def tiny_unet(kind, *, real_depth):
    plain, attends = "{}Block2D", "CrossAttn{}Block2D"
    levels = [attends] * (3 if real_depth else 1) + [plain]
    settings = {"cross_attention_dim": WIDTH, "use_linear_projection": kind != "sd1"}
    if kind == "sdxl":
        levels = [plain] + [attends] * (2 if real_depth else 1)
        settings |= {
            "transformer_layers_per_block": (1, 2, 10) if real_depth else (1, 2),
            "addition_embed_type": "text_time",
            "addition_time_embed_dim": 4,
            "projection_class_embeddings_input_dim": 6 * 4 + WIDTH,
        }
    return diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8, 16, 16, 16)[: len(levels)],
        norm_num_groups=4,
        layers_per_block=2 if real_depth else 1,
        attention_head_dim=2,
        down_block_types=[each.format("Down") for each in levels],
        up_block_types=[each.format("Up") for each in reversed(levels)],
        **settings,
    )


def tiny_clip(layers, *, projects=False):
    config = transformers.CLIPTextConfig(
        vocab_size=8,
        hidden_size=WIDTH,
        intermediate_size=24,
        projection_dim=WIDTH,
        num_hidden_layers=layers,
        bos_token_id=0,
        eos_token_id=1,
    )
    if projects:
        return transformers.CLIPTextModelWithProjection(config)
    return transformers.CLIPTextModel(config)


def tiny_networks(kind, *, real_depth):
    networks = {"text_encoder": tiny_clip(12 if real_depth else 2)}
    if kind == "sdxl":
        networks["text_encoder_2"] = tiny_clip(32 if real_depth else 2, projects=True)
    if kind != "flux":
        return networks | {"unet": tiny_unet(kind, real_depth=real_depth)}
    t5 = transformers.T5Config(
        vocab_size=8,
        d_model=WIDTH,
        d_kv=4,
        d_ff=24,
        num_heads=2,
        num_layers=24 if real_depth else 1,
        feed_forward_proj="gated-gelu",
    )
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=4,
        num_layers=19 if real_depth else 2,
        num_single_layers=38 if real_depth else 2,
        attention_head_dim=WIDTH // 2,
        num_attention_heads=2,
        joint_attention_dim=WIDTH,
        pooled_projection_dim=WIDTH,
        guidance_embeds=True,
        axes_dims_rope=(2, 2, 4),
    )
    return networks | {
        "text_encoder_2": transformers.T5EncoderModel(t5),
        "transformer": transformer,
    }


def pipeline_of(kind, networks):
    words = ["<|startoftext|>", "<|endoftext|>", "a</w>", "a"]
    tokenizer = transformers.CLIPTokenizer(dict(map(reversed, enumerate(words))), [])
    vae = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4, layers_per_block=1)
    parts = networks | {"vae": vae, "tokenizer": tokenizer}
    if kind == "flux":
        scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
        return diffusers.FluxPipeline(scheduler=scheduler, tokenizer_2=tokenizer, **parts)
    parts["scheduler"] = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    if kind == "sdxl":
        return diffusers.StableDiffusionXLPipeline(tokenizer_2=tokenizer, **parts)
    return diffusers.StableDiffusionPipeline(
        safety_checker=None, feature_extractor=None, requires_safety_checker=False, **parts
    )


def below(tensors, prefix):
    return {n.removeprefix(prefix): each for n, each in tensors.items() if n.startswith(prefix)}


def prefixed(prefix, tensors):
    return {prefix + name: each for name, each in tensors.items()}


def canonical(tensors):
    """Without what only some releases of Transformers save."""
    return {
        name.replace("text_model.", ""): each
        for name, each in tensors.items()
        if "embed_tokens" not in name
    }


def state_of(networks):
    state = {}
    for name, network in networks.items():
        state |= prefixed(f"{name}.", network.state_dict())
    return {name: each.clone() for name, each in canonical(state).items()}


def renamed(name, *changes):
    for old, new in changes:
        name = re.sub(old, new, name)
    return name


def ldm_unet(state, config):
    steps = config.layers_per_block + 1

    def block(match):
        way, level, kind, layer = match[1], int(match[2]), match[3], int(match[4])
        step = level * steps + (steps - 1 if "samplers" in kind else layer)
        place = int(kind == "attentions")
        if kind == "upsamplers":
            place = 2 if "CrossAttn" in config.up_block_types[level] else 1
        return (
            f"input_blocks.{step + 1}.{place}" if way == "down" else f"output_blocks.{step}.{place}"
        )

    changes = [
        (r"(downsamplers.0).conv", r"\1.op"),
        (r"(resnets.\d+).norm1", r"\1.in_layers.0"),
        (r"(resnets.\d+).norm2", r"\1.out_layers.0"),
        ("conv1", "in_layers.2"),
        ("conv2", "out_layers.3"),
        ("time_emb_proj", "emb_layers.1"),
        ("conv_shortcut", "skip_connection"),
        (r"^(down|up)_blocks.(\d+).(\w+).(\d+)", block),
        (r"^mid_block.resnets.(\d)", lambda match: f"middle_block.{2 * int(match[1])}"),
        ("^mid_block.attentions.0", "middle_block.1"),
        (r"^time_embedding.linear_(\d)", lambda match: f"time_embed.{2 * int(match[1]) - 2}"),
        (r"^add_embedding.linear_(\d)", lambda match: f"label_emb.0.{2 * int(match[1]) - 2}"),
        ("^conv_in", "input_blocks.0.0"),
        ("^conv_norm_out", "out.0"),
        ("^conv_out", "out.2"),
    ]
    return {renamed(name, *changes): each for name, each in state.items()}


def random_linears(shapes):
    tensors = {}
    for name, (outputs, inputs) in shapes.items():
        tensors[f"{name}.weight"] = torch.randn(outputs, inputs)
        tensors[f"{name}.bias"] = torch.randn(outputs)
    return tensors


def random_bfl(config):
    w = WIDTH
    shapes = {"img_in": (w, 4), "txt_in": (w, w), "final_layer.linear": (4, w)}
    shapes["final_layer.adaLN_modulation.1"] = (2 * w, w)
    for name, inputs in (("time_in", 256), ("guidance_in", 256), ("vector_in", w)):
        shapes |= {f"{name}.in_layer": (w, inputs), f"{name}.out_layer": (w, w)}
    norms = []
    stream = {"mod.lin": (6 * w, w), "attn.qkv": (3 * w, w), "attn.proj": (w, w)}
    stream |= {"mlp.0": (4 * w, w), "mlp.2": (w, 4 * w)}
    for number in range(config.num_layers):
        for start in (f"double_blocks.{number}.img_", f"double_blocks.{number}.txt_"):
            shapes |= prefixed(start, stream)
            norms.append(f"{start}attn.norm")
    single = {"modulation.lin": (3 * w, w), "linear1": (7 * w, w), "linear2": (w, 5 * w)}
    for number in range(config.num_single_layers):
        shapes |= prefixed(f"single_blocks.{number}.", single)
        norms.append(f"single_blocks.{number}.norm")
    scales = [f"{norm}.{of}_norm.scale" for norm in norms for of in ("query", "key")]
    return random_linears(shapes) | {name: torch.randn(w // 2) for name in scales}


def random_open_clip(network):
    w, config = WIDTH, network.config
    tensors = {
        "positional_embedding": torch.randn(config.max_position_embeddings, w),
        "token_embedding.weight": torch.randn(config.vocab_size, w),
    }
    if hasattr(network, "text_projection"):
        tensors["text_projection"] = torch.randn(w, w)
    norms = ["ln_final"]
    block = {"attn.in_proj": (3 * w, w), "attn.out_proj": (w, w)}
    block |= {"mlp.c_fc": (24, w), "mlp.c_proj": (w, 24)}
    for number in range(config.num_hidden_layers):
        tensors |= random_linears(prefixed(start := f"transformer.resblocks.{number}.", block))
        norms += [f"{start}ln_1", f"{start}ln_2"]
    tensors |= {f"{norm}.{end}": torch.randn(w) for norm in norms for end in ("weight", "bias")}
    return {name.replace("in_proj.", "in_proj_"): each for name, each in tensors.items()}


# Where a single file has each component, and whether a CLIP is in OpenCLIP's layout.
PREFIXES = {
    "sd1": {"unet": LDM, "text_encoder": "cond_stage_model.transformer."},
    "sd2": {"unet": LDM, "text_encoder": "cond_stage_model.model."},
    "sdxl": {
        "unet": LDM,
        "text_encoder": "conditioner.embedders.0.transformer.",
        "text_encoder_2": "conditioner.embedders.1.model.",
    },
    "flux": {
        "transformer": LDM,
        "text_encoder": "text_encoders.clip_l.transformer.",
        "text_encoder_2": "text_encoders.t5xxl.transformer.",
    },
}


@dataclass
class Tiny:
    """One model in both layouts. Its values are F32, and exact in BF16."""

    kind: str
    networks: dict
    single_file: dict

    @property
    def denoiser(self):
        return "transformer" if self.kind == "flux" else "unet"

    def in_diffusers_layout(self, tensors):
        """What Diffusers makes of a single file, under the names that a pipeline has."""
        from diffusers.loaders import single_file_utils

        state = {}
        for name, prefix in PREFIXES[self.kind].items():
            if not (own := below(tensors, prefix)):
                continue
            network = self.networks[name]
            if name == "unet":
                own = single_file_utils.convert_ldm_unet_checkpoint(tensors, network.config)
            elif name == "transformer":
                own = narrowed(single_file_utils.convert_flux_transformer_checkpoint_to_diffusers)(
                    own
                )
            elif prefix.endswith(".model."):
                own = single_file_utils.convert_open_clip_checkpoint(network, tensors, prefix)
            state |= prefixed(f"{name}.", own)
        return canonical(state)

    def pipeline(self):
        return pipeline_of(self.kind, copy.deepcopy(self.networks))

    def fused_by_diffusers(self, adapter, scale=1.0):
        """`adapter` is its tensors or its path."""
        from diffusers.loaders import lora_pipeline

        pipeline, converter = self.pipeline(), "_convert_kohya_flux_lora_to_diffusers"
        with mock.patch.object(
            lora_pipeline, converter, narrowed(getattr(lora_pipeline, converter))
        ):
            # It scales some tensors in place.
            pipeline.load_lora_weights(copy.deepcopy(adapter))
        pipeline.fuse_lora(components=list(pipeline._lora_loadable_modules), lora_scale=scale)
        pipeline.unload_lora_weights()
        return state_of({name: getattr(pipeline, name) for name in self.networks})


@cache
def tiny(kind, *, real_depth=False):
    torch.manual_seed(0)
    networks, tensors = tiny_networks(kind, real_depth=real_depth), {}
    for name, prefix in PREFIXES[kind].items():
        network = networks[name]
        own = canonical(network.state_dict())
        if name == "unet":
            own = ldm_unet(own, network.config)
        elif name == "transformer":
            own = random_bfl(network.config)
        elif prefix.endswith(".model."):
            own = random_open_clip(network)
        elif "t5" not in prefix:
            own = prefixed("text_model.", own)
        tensors |= prefixed(prefix, own)
    tensors = {n: (torch.randn(t.shape) / 8).bfloat16().float() for n, t in tensors.items()}

    model = Tiny(kind, networks, tensors)
    state = model.in_diffusers_layout(tensors)
    assert state.keys() == state_of(networks).keys()
    for name, network in networks.items():
        for key, each in canonical(network.state_dict()).items():
            each.copy_(state[f"{name}.{key}"])
    return model


def random_lora(weights, rank=2):
    """One for each matrix and convolution. As in kohya's, 3x3 kernels have another alpha."""
    generator, lora = torch.Generator().manual_seed(1), {}
    for name, weight in weights.items():
        if weight.ndim < 2 or re.search("token_embedding|position|shared|relative_attention", name):
            continue
        outputs, inputs, *kernel = weight.shape
        down = torch.randn(rank, inputs, *kernel, generator=generator) / 4
        up = torch.randn(outputs, rank, *[1] * len(kernel), generator=generator) / 4
        alpha = 3.0 if kernel == [3, 3] else 0.5
        lora[name.removesuffix(".weight")] = SimpleNamespace(down=down, up=up, alpha=alpha)
    return lora


def added_by_hand(weights, lora):
    added = dict(weights)
    for module, each in lora.items():
        weight = weights[name := f"{module}.weight"]
        product = each.up.flatten(1) @ each.down.flatten(1) * (each.alpha / len(each.down))
        added[name] = weight + product.reshape(weight.shape)
    return added
