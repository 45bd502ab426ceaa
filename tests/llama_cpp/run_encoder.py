"""Prints what libllama computes from tokens, as JSON.

No program of llama.cpp gives T5's logits, and llama-embedding often loses the end of its output.
The arguments are the GGUF file, the tokens, and for T5 the decoder's tokens after its first.
"""

import ctypes
import json
import os
import sys
from ctypes import POINTER, c_char_p, c_float, c_int32, c_void_p
from pathlib import Path

LIBRARIES = Path(os.environ["LLAMA_CPP"]).parent / "lib"
LLAMA = ctypes.CDLL(str(LIBRARIES / "libllama.so"))
FLOATS = POINTER(c_float)
RANK = 4


class Defaults(ctypes.Structure):
    """Larger than either struct of parameters, which are only passed on, as last arguments."""

    _fields_ = (("opaque", c_void_p * 64),)


class Batch(ctypes.Structure):
    _fields_ = (("count", c_int32), ("arrays", c_void_p * 6))


def call(name, result, *arguments):
    function = getattr(LLAMA, name)
    function.restype = result
    value = function(*arguments)
    assert result is not c_void_p or value, f"{name} failed"
    return c_void_p(value) if result is c_void_p else value


def feed(name, context, tokens):
    array = (c_int32 * len(tokens))(*tokens)
    batch = call("llama_batch_get_one", Batch, array, len(tokens))
    assert call(name, c_int32, context, batch) == 0, f"{name} failed"


def load(path):
    call("ggml_backend_load_all_from_path", None, c_char_p(os.fsencode(os.environ["LLAMA_CPP"])))
    defaults = call("llama_model_default_params", Defaults)
    model = call("llama_model_load_from_file", c_void_p, c_char_p(os.fsencode(path)), defaults)
    defaults = call("llama_context_default_params", Defaults)
    context = call("llama_init_from_model", c_void_p, model, defaults)
    call("llama_set_n_threads", None, context, 1, 1)
    return model, context


def logits_of(model, context, inputs, outputs):
    feed("llama_encode", context, inputs)
    first = call("llama_model_decoder_start_token", c_int32, model)
    feed("llama_decode", context, [first, *outputs])
    count = call("llama_vocab_n_tokens", c_int32, call("llama_model_get_vocab", c_void_p, model))
    return call("llama_get_logits_ith", FLOATS, context, -1)[:count]


def embeddings_of(model, context, tokens):
    """A row for each token, one embedding, or the scores, as the file's pooling says."""
    call("llama_set_embeddings", None, context, 1)
    # llama.cpp's programs call this, and not llama_encode.
    feed("llama_decode", context, tokens)
    pooling = call("llama_pooling_type", c_int32, context)
    width = call(
        "llama_model_n_cls_out" if pooling == RANK else "llama_model_n_embd", c_int32, model
    )
    if pooling:
        return call("llama_get_embeddings_seq", FLOATS, context, 0)[:width]
    return [
        call("llama_get_embeddings_ith", FLOATS, context, at)[:width] for at in range(len(tokens))
    ]


if __name__ == "__main__":
    lists = [json.loads(each) for each in sys.argv[2:]]
    compute = logits_of if len(lists) == 2 else embeddings_of
    print(json.dumps(compute(*load(sys.argv[1]), *lists)))
