"""Small tokenizers with the steps of real ones, each saved beside a tiny Llama."""

import base64
import io
import json

import gguf
import numpy as np
import sentencepiece
import transformers
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer, WordPieceTrainer

import tensorkeep
from quantized_support import TEXT, train_sentencepiece
from tensorkeep.numpy import save_file

SAMPLES = [
    "It's 2024, and I'LL pay $1234567.89!!\n\n  def f(x):\r\n\treturn x**2   \nend",
    "naïve café, 你好世界 こんにちは 🙂 Привет नमस्ते CamelCase/path",
    " ".join(TEXT.split()[20:200]),
]
CORPUS = [*TEXT.splitlines(), *SAMPLES[:2] * 20]
ROWS = 1024

SHORTS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CASED = [f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*"]
LLAMA3 = SHORTS + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
TEKKEN = "|".join(CASED) + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
O200K = "".join(f"{each}{SHORTS}?|" for each in CASED)
O200K += r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
# Its file has the line breaks themselves, and not their escapes.
DEEPSEEK3 = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*" + SPACES
).replace(r"\r\n", "\r\n")


def write_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def add_weights(folder, rows=ROWS):
    """The least that makes the folder a model."""
    shapes = {"model.embed_tokens": (rows, 32), "model.norm": (32,)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        shapes[f"model.layers.0.{name}"] = (32,)
    for name in [*(f"self_attn.{each}" for each in "qkvo"), "mlp.up", "mlp.down", "mlp.gate"]:
        shapes[f"model.layers.0.{name}_proj"] = (32, 32)
    folder.mkdir(exist_ok=True)
    weights = {f"{name}.weight": np.ones(shape, np.float16) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    sizes = {"vocab_size": rows, "hidden_size": 32, "intermediate_size": 32}
    layers = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    write_json(
        folder / "config.json", model_type="llama", tie_word_embeddings=True, **sizes, **layers
    )
    return folder


def export(folder, **options):
    """The path, and what the report names."""
    path = folder.with_suffix(".gguf")
    return path, tensorkeep.convert(folder, path, force=True, durable=False, **options).skipped


def keys_of(path):
    fields = gguf.GGUFReader(path).fields
    return {key.removeprefix("tokenizer.ggml."): each.contents() for key, each in fields.items()}


def restore(path):
    """The folder for Transformers, and what the report names."""
    folder = path.with_name("restored")
    report = tensorkeep.convert(path, folder, layout="transformers", force=True, durable=False)
    return folder, report.skipped


def load(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


def save(folder, raw, **tokens):
    transformers.PreTrainedTokenizerFast(tokenizer_object=raw, **tokens).save_pretrained(folder)


def framed(raw, single):
    tokens = [(word, raw.token_to_id(word)) for word in single.split() if word != "$A"]
    raw.post_processor = processors.TemplateProcessing(single=single, special_tokens=tokens)


def train_bytes(*steps, whole_words=False):
    raw = Tokenizer(models.BPE(ignore_merges=whole_words))
    steps = [
        pre.Split(Regex(each), "isolated") if isinstance(each, str) else each for each in steps
    ]
    raw.pre_tokenizer = pre.Sequence([*steps, pre.ByteLevel(False, use_regex=not steps)])
    raw.decoder = decoders.ByteLevel()
    trainer = BpeTrainer(
        vocab_size=900,
        special_tokens=["<s>", "<pad>", "</s>"],
        initial_alphabet=pre.ByteLevel.alphabet(),
        show_progress=False,
    )
    raw.train_from_iterator(CORPUS, trainer)
    raw.add_tokens(["<think>"])
    return raw


def byte_level(*steps, single="$A", **options):
    def make(folder):
        raw = train_bytes(*steps, **options)
        framed(raw, single)
        save(folder, raw, bos_token="<s>", eos_token="</s>")

    return make


def roberta_files(folder):
    raw = train_bytes()
    raw.model.save(str(folder))
    ids = json.loads((folder / "vocab.json").read_text())
    write_json(folder / "vocab.json", **{"<unk>": len(ids), "<mask>": len(ids) + 1})
    write_json(folder / "tokenizer_config.json", tokenizer_class="RobertaTokenizer")


def tekken_file(folder):
    raw = train_bytes(TEKKEN)
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    byte_of = {chr(byte): byte for byte in shown} | {chr(256 + i): b for i, b in enumerate(hidden)}
    words = [bytes(map(byte_of.get, raw.id_to_token(at))) for at in range(259, 900)]
    vocab = [
        {"rank": rank, "token_bytes": base64.b64encode(word).decode(), "token_str": None}
        for rank, word in enumerate([*(bytes([byte]) for byte in range(256)), *words])
    ]
    specials = [
        {"rank": rank, "token_str": text, "is_control": True}
        for rank, text in enumerate(["<unk>", "<s>", "</s>", "<pad>"])
    ]
    config = {"pattern": TEKKEN, "default_vocab_size": 800, "default_num_special_tokens": 10}
    write_json(folder / "tekken.json", config=config, vocab=vocab, special_tokens=specials)


def pieces_bpe(folder, prefix):
    """The vocabulary and merges that Transformers makes of a SentencePiece model."""
    train_sentencepiece(folder)
    raw = transformers.LlamaTokenizer.from_pretrained(folder).backend_tokenizer
    marks = normalizers.Replace(" ", "▁")
    raw.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), marks]) if prefix else marks
    raw.pre_tokenizer = None if prefix else pre.Split(" ", "merged_with_previous")
    if not prefix:
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        raw.decoder = decoders.Sequence(steps)
    framed(raw, "<s> $A")
    return raw


def llama2(folder):
    save(folder, pieces_bpe(folder, prefix=True), bos_token="<s>", eos_token="</s>")


def phi3(folder):
    raw = pieces_bpe(folder, prefix=True)
    raw.add_special_tokens(["<|endoftext|>"])
    raw.add_special_tokens([AddedToken(each, rstrip=True) for each in ("</s>", "<|user|>")])
    save(folder, raw, bos_token="<s>", eos_token="<|endoftext|>")


def gemma(*specials):
    def make(folder):
        raw = pieces_bpe(folder, prefix=False)
        raw.add_special_tokens(list(specials))
        save(folder, raw, bos_token="<s>", eos_token="</s>")
        (folder / "tokenizer.model").unlink()

    return make


def word_list(folder):
    raw = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    raw.normalizer, raw.pre_tokenizer = normalizers.BertNormalizer(), pre.BertPreTokenizer()
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    trainer = WordPieceTrainer(vocab_size=500, special_tokens=specials, show_progress=False)
    raw.train_from_iterator(TEXT.splitlines(), trainer)
    raw.model.save(str(folder))
    write_json(folder / "tokenizer_config.json", tokenizer_class="BertTokenizer")


def unigram(file, tokenizer_class, **ids):
    def make(folder):
        # The usual rules, those of NFKC, take seconds to compile.
        rules = folder.with_name("rules.tsv")
        rules.write_text("9\t20\nA\t20\nD\t20\nEF\t69\n")
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXT.splitlines()),
            model_writer=(model := io.BytesIO()),
            vocab_size=400,
            minloglevel=2,
            num_threads=1,
            normalization_rule_tsv=str(rules),
            **ids,
        )
        (folder / file).write_bytes(model.getvalue())
        write_json(folder / "tokenizer_config.json", tokenizer_class=tokenizer_class)

    return make


def saved_again(make):
    """As tokenizer.json, where `make` writes older files."""

    def again(folder):
        make(folder)
        load(folder).save_pretrained(folder)
        assert (folder / "tokenizer.json").exists()

    return again


t5_file = unigram("spiece.model", "T5Tokenizer", pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
xlm_file = unigram("sentencepiece.bpe.model", "XLMRobertaTokenizer")
HANGUL = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"

# What makes each, and GGUF's names for its model and its pre-tokenizer.
KINDS = {
    "gpt2": (byte_level(), "gpt2", "gpt-2"),
    "llama3": (byte_level(LLAMA3, single="<s> $A", whole_words=True), "gpt2", "llama-bpe"),
    "olmo2": (byte_level(pre.Split(Regex(LLAMA3), "removed", invert=True)), "gpt2", "dbrx"),
    "qwen2": (byte_level(QWEN2), "gpt2", "qwen2"),
    "qwen3_5": (byte_level(QWEN35), "gpt2", "qwen35"),
    "tekken": (byte_level(TEKKEN, single="<s> $A", whole_words=True), "gpt2", "tekken"),
    "gpt_oss": (byte_level(O200K, whole_words=True), "gpt2", "gpt-4o"),
    "deepseek_v3": (
        byte_level(r"\p{N}{1,3}", "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+", DEEPSEEK3),
        "gpt2",
        "deepseek-v3",
    ),
    "deepseek_coder": (
        byte_level("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", HANGUL, pre.Digits(True)),
        "gpt2",
        "deepseek-coder",
    ),
    "roberta": (saved_again(roberta_files), "gpt2", "gpt-2"),
    "roberta_files": (roberta_files, "gpt2", "gpt-2"),
    "llama2": (llama2, "llama", "default"),
    "phi3": (phi3, "llama", "default"),
    "gemma3": (gemma("<end_of_turn>"), "llama", "default"),
    "gemma4": (gemma("<turn|>", "<|channel>"), "gemma4", "gemma4"),
    "bert": (saved_again(word_list), "bert", "default"),
    "bert_files": (word_list, "bert", "default"),
    "t5": (saved_again(t5_file), "t5", "default"),
    "t5_files": (t5_file, "t5", "default"),
    "xlm_roberta": (saved_again(xlm_file), "t5", "default"),
    "xlm_roberta_files": (xlm_file, "t5", "default"),
}


def make_kind(folder, kind):
    KINDS[kind][0](add_weights(folder))
    return folder


def texts_for(tokenizer):
    """The samples, and a text with its added tokens."""
    added = [token.content for token in tokenizer.added_tokens_decoder.values()]
    return [*SAMPLES, "".join(f"the{each}work {each} of" for each in added[:3] + added[-2:])]
