"""Seeds for the formats with no fixtures, written by their own libraries where there is one."""

import argparse
import io
import json
import pickle
import struct
import sys
import tarfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
import sentencepiece
import tokenizers
import torch
import torch.distributed.checkpoint as dcp

import tensorkeep
from seeds import FIXTURES, bundle, files_in, remote, rezipped
from tensorkeep.torch import _save_load, save, save_file, save_sharded

sys.path.insert(0, str(FIXTURES.parent / "python"))

import pickle_stand_ins
from code_stand_ins import STAND_INS
from quantized_support import tiny_model, train_bpe, train_sentencepiece
from state_objects import OBJECTS, VALUES
from support import header_of, run_cli

GRID = torch.arange(12.0).reshape(3, 4)
SMALL = {"a.weight": GRID, "b": torch.ones(2, dtype=torch.bfloat16), "none": torch.ones(0, 2)}


def written(write: Callable[[Any], object]) -> bytes:
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def torch_tar(file: io.BytesIO) -> None:
    def dumps(*values: object) -> bytes:
        return b"".join(pickle.dumps(value, 2) for value in values)

    members = {
        "sys_info": dumps({}),
        "pickle": b"\x80\x02}(U\x01aU\x0220Qu.",
        "tensors": dumps(1, (20, 11, torch.FloatTensor)) + struct.pack("<4q", 1, 2, 1, 1),
        "storages": dumps(1, (10, "cpu", torch.FloatStorage))
        + struct.pack("<q6f", 6, *range(6))
        + dumps([(11, 10, 2, 4)]),
    }
    with tarfile.open(fileobj=file, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 1.5 if name == "pickle" else 0
            archive.addfile(info, io.BytesIO(data))


def without_crcs(data: bytes) -> bytes:
    """A CRC of 0 is not checked, so a changed pickle still reaches its reader."""
    data = rezipped(data, {})
    for member in zipfile.ZipFile(io.BytesIO(data)).infolist():
        data = data.replace(struct.pack("<I", member.CRC), bytes(4))
    return data


def encoded_seeds() -> Iterator[bytes]:
    """Sparse and quantized tensors, quantized modules, and torchao's subclasses."""
    blocks = torch.ones(2, 2, 4, 2)
    sparse = [
        torch.sparse_coo_tensor([[1, 0, 1]], GRID.half(), (2, 4)),
        GRID.to_sparse_csr(),
        blocks.to_sparse(layout=torch.sparse_bsc, blocksize=(1, 2), dense_dim=1),
    ]
    quantized = [
        torch.quantize_per_tensor(GRID, 0.1, 1, torch.qint32).t(),
        torch.quantize_per_channel(GRID, GRID[1], GRID[0], 1, torch.quint4x2),
    ]
    layers = torch.nn.Sequential(
        torch.nn.Linear(2, 2), torch.nn.GRU(2, 1, 2), torch.nn.GRUCell(1, 1)
    )
    modules = torch.ao.quantization.quantize_dynamic(layers)
    line = torch.ao.nn.quantized.Conv1d(1, 1, 1)
    for value in (sparse, quantized, modules[0], modules[1], modules.state_dict(), line):
        yield written(partial(torch.save, value, _use_new_zipfile_serialization=False))
    example = torch.quantize_per_tensor(torch.ones(1, 1, 1), 1, 0, torch.quint8)
    yield without_crcs(written(partial(torch.jit.save, torch.jit.trace(line, example))))
    for file in sorted((FIXTURES / "formats" / "torchao").glob("*.pt")):
        yield without_crcs(file.read_bytes())


def torch_seeds(folder: Path) -> Iterator[bytes]:
    yield from encoded_seeds()
    views = {"t": GRID.T, "part": GRID[1:, ::2], 7: [GRID[0], (torch.ones(2).half(),)]}
    odd = {
        "conj": torch.ones(2, dtype=torch.complex64).conj(),
        "fp8": torch.ones(2).to(torch.float8_e4m3fn),
        "sparse": torch.eye(2).to_sparse(),
        "quantized": torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
        "meta": torch.ones(2, device="meta"),
        "other": [argparse.Namespace(a=np.ones(2)), {1.5, b"x"}, 1 << 70, np.float32(1)],
    }
    for value in (views, odd, torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 2).state_dict()):
        for protocol, is_zip in ((2, True), (5, True), (2, False)):
            options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": is_zip}
            torch.save(value, folder / "a", **options)
            yield (folder / "a").read_bytes()
    plain = written(lambda file: torch.save(views, file))
    yield rezipped(plain, {"archive/byteorder": b"big"}, zipfile.ZIP_DEFLATED)
    yield written(lambda file: torch.jit.save(torch.jit.script(torch.nn.Linear(2, 2)), file))
    yield written(torch_tar)
    index = json.dumps({"weight_map": {"t": "a.bin"}}).encode()
    yield bundle("", {"pytorch_model.bin.index.json": index, "a.bin": plain})
    dcp.save({"w": GRID, "step": 3}, checkpoint_id=folder / "dcp", no_dist=True)
    yield bundle("", files_in(folder / "dcp"))


def numpy_seeds(_folder: Path) -> Iterator[bytes]:
    arrays = {
        "f": np.asfortranarray(GRID.numpy()),
        "big": np.arange(3, dtype=">i2"),
        "c": np.ones((), "c8"),
        "record": np.zeros(1, "i1,f4"),
        "objects": np.array([{"w": np.ones(2)}, "x"], object),
    }
    for array in arrays.values():
        yield written(lambda file, array=array: np.save(file, array))
    yield written(lambda file: np.lib.format.write_array(file, arrays["f"], (3, 0)))
    yield written(lambda file: np.savez(file, **arrays))
    yield written(lambda file: np.savez_compressed(file, **arrays))
    yield b"(dp0\nS'a\\x41\\n\\101'\np1\nI01\ns."
    value = {"a": arrays, "é\n": [1.5, -(1 << 70), None, True, frozenset("a"), bytearray(2)]}
    for protocol in range(6):
        yield pickle.dumps({"t": GRID, "bf16": np.ones(2, ml_dtypes.bfloat16)}, protocol)
        yield pickle.dumps(value, protocol) + pickle.dumps(np.ones(300 * (protocol % 2)), protocol)


def state_seeds(folder: Path) -> Iterator[bytes]:
    yield from (each for each in torch_seeds(folder) if not each.startswith(b"@open"))
    yield from (each for each in numpy_seeds(folder) if not each.startswith((b"PK", b"\x93")))
    noted = torch.nn.Parameter(GRID)
    noted.owner = parent = argparse.Namespace(size=GRID.shape, number=1j, text="\udc80")
    parent.children = [argparse.Namespace(parent=parent), noted, noted, GRID.storage()]
    for protocol in (1, 2, 4):
        yield written(lambda file, given=protocol: torch.save(parent, file, pickle_protocol=given))


def structure_seeds(_folder: Path) -> Iterator[bytes]:
    turned = GRID.T.clone()
    views = [GRID, GRID, GRID[1:, ::2], turned, turned[1], torch.nn.Parameter(GRID)]
    unusual = [GRID.to_sparse(), GRID.to(torch.complex128), np.int8(-1), 1 << 70, "\udc80"]
    for value in (views, unusual, *OBJECTS.values(), *VALUES.values()):
        file = written(lambda target, state=value: _save_load.save(state, target))
        yield header_of(file)["__metadata__"]["tensorkeep.state"].encode() + b"\x1f" + file


def ggml_seeds(folder: Path) -> Iterator[bytes]:
    def write(kinds: list[Any], **options: Any) -> None:
        writer = gguf.GGUFWriter(folder / "a.gguf", "llama", **options)
        writer.add_custom_alignment(8)
        writer.add_float32("real", 0.1)
        writer.add_bool("flag", True)
        for width in ("int8", "int16", "uint64", "float64"):
            getattr(writer, f"add_{width}")(width, 1)
        writer.add_array("nested", [[-1, 2], ["a"]])
        for kind in kinds:
            blocks = np.random.default_rng(0).integers(0, 256, (2, gguf.GGML_QUANT_SIZES[kind][1]))
            writer.add_tensor(kind.name, blocks.astype(np.uint8), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    kinds = list(gguf.GGMLQuantizationType)
    for start in range(0, len(kinds), 4):
        write(kinds[start : start + 4])
        yield (folder / "a.gguf").read_bytes()
    write(kinds[:3], endianess=gguf.GGUFEndian.BIG)
    yield (folder / "a.gguf").read_bytes()
    (folder / "a.gguf").unlink()
    write(kinds[:2], split_max_tensors=1)
    yield bundle("a-00001-of-00002.gguf", files_in(folder))

    tensor = struct.pack("<5I", 2, 4, 0, 3, 2) + b"norm"
    llama = [3, 64, 256, 4, 1, 16, 2]
    for magic, numbers, score in (
        (b"lmgg", llama, b""),
        (b"fmgg", [1, *llama], bytes(4)),
        (b"tjgg", [3, *llama], bytes(4)),
        (b"lmgg", [3, 1024, 64, 4, 1, 2001, 3], b""),
        (b"lmgg", [3, 1500, 64, 4, 1, 448, 64, 4, 1, 80, 1, 1, 1, 0, 3], b""),
        (b"fmgg", [101, 3, 64, 1, 0], None),
    ):
        start = magic + struct.pack(f"<{len(numbers)}I", *numbers)
        start += (b"" if score is None else (b"\2\0\0\0hi" + score) * 3) + tensor
        yield start + bytes(-len(start) % 32 if magic == b"tjgg" else 0) + bytes(24)


def safetensors_seeds(folder: Path) -> Iterator[bytes]:
    yield (FIXTURES / "formats" / "torchao" / "flat.safetensors").read_bytes()
    yield save(SMALL, {"a": "b"}, checksum=True)
    save_sharded(SMALL, folder / "shards", 40, checksum=True)
    yield bundle("", files_in(folder / "shards"))
    sections = [{"size": 2, "heads": 2}, {"size": 1, "kv_heads": 1}, 1]
    for rule in (0, {"dim": -1, "split": "chunk"}, {"dim": 1, "sections": sections}):
        plan = json.dumps({"*weight": rule, "b": {"stage": "ends", "optional": True}}).encode()
        yield bundle("model.safetensors", {"model.safetensors": save(SMALL), "plan.json": plan})
    layers = {f"h.{at}.experts.{at}.w": torch.ones(2) for at in range(2)}
    plan = b'{"*.experts.{}.*": "experts", "h.{}.*": "layers"}'
    yield bundle("", {"model.safetensors": save(layers), "plan.json": plan, "x": b""})
    for scheme in sorted((FIXTURES / "quantized").glob("*/")):
        for dimension in (0, 1):
            files = files_in(scheme) | {"plan.json": b'{"*": %d}' % dimension}
            # An odd number of files asks for two stages, which this plan does not have.
            yield bundle("", files | ({"x": b""} if len(files) % 2 else {}))
    (folder / "plan.json").write_text('{"*weight": 1}')
    for at, model in enumerate((folder / "shards", FIXTURES / "quantized" / "nf4")):
        run_cli("split", model, folder / str(at), "--tp", 2, "--plan", folder / "plan.json")
        yield bundle("", files_in(folder / str(at)))
    pieces = {
        f"shard-0000{at + 1}-model-00001-of-00001.safetensors": save(
            {"w": GRID}, {"DCP_SHARDING_INFO": json.dumps({"w": {"saved_offsets": [3 * at, 0]}})}
        )
        for at in range(2)
    }
    yield bundle("", pieces)
    tiny_model(folder / "llama", dtype=torch.float16, **TINY)
    yield bundle("", files_in(folder / "llama"))


TINY = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 340}


def converted_tokenizer(model: Path) -> dict[str, bytes]:
    """SentencePiece's vocabulary as a tokenizer.json, with several chat templates."""
    pieces = sentencepiece.SentencePieceProcessor(str(model / "tokenizer.model"))
    vocabulary = {pieces.id_to_piece(at): at for at in range(len(pieces))}
    merges = [(a, b) for a in vocabulary for b in vocabulary if a + b in vocabulary]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, byte_fallback=True))
    tokenizer.add_tokens(["<z>"])
    tokenizer.normalizer = tokenizers.normalizers.Replace(" ", "\u2581")
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", None, [("<s>", 1)]
    )
    templates = [{"name": name, "template": "{{ x }}"} for name in ("default", "tools")]
    return {
        "tokenizer.json": tokenizer.to_str().encode(),
        "tokenizer_config.json": json.dumps({"chat_template": templates}).encode(),
    }


def export_seeds(folder: Path) -> Iterator[bytes]:
    yarn = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 8}
    llama3 = yarn | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    narrow = {"intermediate_size": 4, "num_key_value_heads": 1, "tie_word_embeddings": True}
    for kind, settings in (
        ("llama", narrow | {"rope_scaling": llama3}),
        ("mistral", narrow),
        ("qwen2", narrow | {"rope_scaling": yarn}),
        ("qwen3", narrow | {"head_dim": 32}),
        ("gpt2", {"n_positions": 4}),
    ):
        model = folder / kind
        tiny_model(model, kind, torch.float16, **TINY | settings)
        if kind == "mistral":
            train_sentencepiece(model, vocab_size=335)
        else:
            train_bpe(model, size=265)
        config = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "chat_template": "{{ x }}"}
        config |= {"add_bos_token": True, "added_tokens_decoder": {"339": {"content": "<x>"}}}
        (model / "tokenizer_config.json").write_text(json.dumps(config))
        files = files_in(model)
        compact = {
            name: json.dumps(json.loads(data), separators=(",", ":")).encode()
            for name, data in files.items()
            if name.endswith(".json")
        }
        yield bundle("", files | compact)
    vocabulary = json.loads(files["tokenizer.json"])["model"]
    older = {name: data for name, data in files.items() if name != "tokenizer.json"}
    older["vocab.json"] = json.dumps(vocabulary["vocab"]).encode()
    older["merges.txt"] = "\n".join(" ".join(pair) for pair in vocabulary["merges"]).encode()
    yield bundle("", older | {"added_tokens.json": b'{"<y>": 338}'})
    converted = files_in(folder / "mistral") | converted_tokenizer(folder / "mistral")
    yield bundle("", converted)
    yield bundle("", {name: data for name, data in converted.items() if name != "tokenizer.model"})
    tensorkeep.convert(folder / "gpt2", folder / "a.gguf")
    yield bundle("a.gguf", {"a.gguf": (folder / "a.gguf").read_bytes()})


def reference_seeds(folder: Path) -> Iterator[bytes]:
    for tensors, metadata in (
        (SMALL, None),
        ({"é\n\U0001f600": GRID[0, 0]}, {"a": "\\"}),
        ({}, {}),
    ):
        save_file(tensors, folder / "a", metadata)
        data = (folder / "a").read_bytes()
        end = 8 + struct.unpack_from("<Q", data)[0]
        yield data[8:end] + b"\x1f" + data[end:]
    yield b'{"\\ud83d\\ude00": {"dtype": "F4", "shape": [2], "data_offsets": [0, 1]}}\x1fa'
    yield b'{"a":{"x":[{"y":-1.5e3},null,true],"dtype":"U8","shape":[0],"data_offsets":[0,0]}}'
    yield b' {"__metadata__": null, "a": ["F6_E2M3", [4], [0, 3]]}\t\r\n\x1fabc'
    yield b'{"a":{"dtype":{"U8":null},"shape":[18446744073709551615,0],"data_offsets":[0,0]}}'


def rank_seeds(kind: str) -> Iterator[bytes]:
    for folder in sorted((FIXTURES / kind).iterdir()):
        if folder.is_dir():
            yield bundle(
                "ranks", {f"ranks/{name}": data for name, data in files_in(folder).items()}
            )


def code_seeds(folder: Path) -> Iterator[bytes]:
    for name, write in STAND_INS.items():
        (folder / name).mkdir()
        path = write(folder / name)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                programs = [each for each in archive.namelist() if "/models/" in each]
                yield b"a.json\n" + archive.read(min(programs or archive.namelist()))
        elif path.is_file() and b"\0" not in (data := path.read_bytes()):
            yield path.name.encode() + b"\n" + data
    yield b"%s\n%s" % (
        b"a.yaml",
        b"%TAG !a! b\n---\na: &b [1, {c: 'd'}]\n? *b\n: >-\n  e\n\n  f\ng:\n- !a!h \"\\x41\"\n",
    )
    yield (
        b"a.jinja\n{% macro m(a, b=1) %}{{ a[b ~ 'c'][1:] | map('int') }}{% endmacro %}{# d #}"
        b"{% set n = namespace(e=[]) %}{% for f in g if f is h %}{% set n.e = m({'i': f}) %}"
    )


def scan_seeds(folder: Path) -> Iterator[bytes]:
    for name, write in (STAND_INS | pickle_stand_ins.STAND_INS).items():
        (folder / name).mkdir()
        write(folder / name)
        yield bundle("", files_in(folder / name))
    yield bundle("", files_in(FIXTURES / "code" / "ordinary" / "vocabulary"))
    dcp.save(dict(SMALL), checkpoint_id=folder / "step", no_dist=True)
    index = json.dumps({"weight_map": {"b": "a"}}).encode()
    shards = {"model.safetensors.index.json": index, "a": save(SMALL)}
    for files in (files_in(folder / "step"), shards):
        for what in ("", min(files), max(files)):
            yield bundle(what, files)
        links = {"b/c.json": pickle_stand_ins.link_to(f"../{min(files)}")}
        yield pickle_stand_ins.tar_bytes(files | links)


MAKERS: dict[str, Callable[[Path], Iterator[bytes]]] = {
    "scan": scan_seeds,
    "code": code_seeds,
    "torch": torch_seeds,
    "numpy": numpy_seeds,
    "onnx": lambda _folder: map(Path.read_bytes, FIXTURES.glob("formats/onnx_quantized/*.onnx")),
    "state": state_seeds,
    "to_torch": structure_seeds,
    "deepspeed": lambda _folder: rank_seeds("deepspeed"),
    "dtensor": lambda _folder: rank_seeds("dtensors"),
    "ggml": ggml_seeds,
    "safetensors": safetensors_seeds,
    "export": export_seeds,
    "reference": reference_seeds,
    "remote": lambda _folder: remote(save(SMALL)),
}
warnings.simplefilter("ignore")
