"""A small model of each family. Each module here has `CASES`, and the tests take them all."""

from collections.abc import Callable
from dataclasses import dataclass, field

from quantized_support import train_bpe

SIZES = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
TOKENS = {"vocab_size": 640, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 500.0,
    "factor": 4.0,
    "original_max_position_embeddings": 64,
}


@dataclass(frozen=True)
class Case:
    model_type: str
    #: All of the config that is not its class's default.
    settings: dict
    auto: str = "AutoModelForCausalLM"
    #: For `save_pretrained`.
    saving: dict = field(default_factory=dict)
    #: Writes the tokenizer, and any other files, into a folder.
    write_tokenizer: Callable = train_bpe
    #: Parts of the names in the report of a GGUF export. It must have no others.
    remarks: tuple = ()
    #: Whether llama.cpp gives logits for it as a causal model.
    is_causal: bool = True
    #: How far those may be from Transformers', as a share of their norm.
    tolerance: float = 2e-3
    has_gguf: bool = True
    #: Whether `--layout transformers` gives a model with the same logits.
    comes_back: bool = True
    #: The endings of the keys that it may then report as left out.
    left_on_return: tuple = ()
    #: Parts of the names of the matrices that each rank has whole.
    replicated: tuple = ()
    #: Changes the random model before it is saved.
    adjust: Callable = lambda model: None


def decoder(model_type, settings=None, **options):
    return Case(model_type, SIZES | TOKENS | (settings or {}), **options)
