"""Show an image to a model through llama.cpp's libmtmd, which has no program that prints numbers.

    python see_image.py MODEL PROJECTOR RGB_FILE WIDTH HEIGHT

Prints JSON: the prompt's tokens with null for the image's, its embeddings, and the last logits.
This is a process of its own, since llama.cpp aborts on a bad file and brings its own OpenMP.
The structures are those of b9222, up to the last field that is set.
"""

import ctypes as c
import json
import os
import sys
from pathlib import Path

POINTER, INT, SIZE, FLAG = c.c_void_p, c.c_int32, c.c_size_t, c.c_bool
FLOATS = c.POINTER(c.c_float)
IMAGE_CHUNK, F32, OFF = 1, 0, 0
REST = ("rest", c.c_byte * 256)
LIBRARIES = Path(os.environ["LLAMA_CPP"]).parent / "lib"
# It links to libllama, whose functions are found through it.
MTMD = c.CDLL(str(LIBRARIES / "libmtmd.so"))


class ModelOptions(c.Structure):
    _fields_ = (("devices", POINTER), ("overrides", POINTER), ("gpu_layers", INT), REST)


class ContextOptions(c.Structure):
    _fields_ = (
        ("length", INT),
        ("batches", INT * 4),
        ("threads", INT * 2),
        ("kinds", INT * 4),
        ("flash_attention", INT),
        ("rope", INT * 8),
        ("callback", POINTER * 2),
        ("cache_types", INT * 2),
        REST,
    )


class VisionOptions(c.Structure):
    _fields_ = (
        ("use_gpu", FLAG),
        ("print_timings", FLAG),
        ("threads", INT),
        ("markers", POINTER * 2),
        ("flash_attention", INT),
        ("warmup", FLAG),
        REST,
    )


class Text(c.Structure):
    _fields_ = (("text", c.c_char_p), ("add_special", FLAG), ("parse_special", FLAG))


def call(name, result_type, *arguments):
    function = getattr(MTMD, name)
    function.restype = result_type
    return function(*arguments)


def made_by(name, *arguments):
    address = call(name, POINTER, *arguments)
    assert address, f"{name} failed"
    return POINTER(address)


def load(model_path, projector_path):
    call("llama_backend_init", None)
    options = call("llama_model_default_params", ModelOptions)
    options.gpu_layers = 0
    model = made_by("llama_model_load_from_file", os.fsencode(model_path), options)

    options = call("llama_context_default_params", ContextOptions)
    options.length, options.flash_attention = 256, OFF
    options.threads[:], options.cache_types[:] = (1, 1), (F32, F32)
    context = made_by("llama_init_from_model", model, options)

    options = call("mtmd_context_params_default", VisionOptions)
    options.use_gpu = options.warmup = False
    options.threads, options.flash_attention = 1, OFF
    vision = made_by("mtmd_init_from_file", os.fsencode(projector_path), model, options)
    return model, context, vision


def see(model_path, projector_path, image_path, width, height):
    model, context, vision = load(model_path, projector_path)
    image = made_by("mtmd_bitmap_init", int(width), int(height), Path(image_path).read_bytes())
    text = Text(b"Look: " + call("mtmd_default_marker", c.c_char_p) + b" is", False, True)
    chunks = made_by("mtmd_input_chunks_init")
    assert call("mtmd_tokenize", INT, vision, chunks, c.byref(text), c.byref(image), SIZE(1)) == 0
    end = INT()
    evaluation = (vision, context, chunks, 0, 0, 256, FLAG(True), c.byref(end))
    assert call("mtmd_helper_eval_chunks", INT, *evaluation) == 0

    tokens = []
    for index in range(call("mtmd_input_chunks_size", SIZE, chunks)):
        chunk = made_by("mtmd_input_chunks_get", chunks, SIZE(index))
        count = SIZE(call("mtmd_input_chunk_get_n_tokens", SIZE, chunk))
        if call("mtmd_input_chunk_get_type", INT, chunk) == IMAGE_CHUNK:
            tokens += [None] * count.value
        else:
            ids = call("mtmd_input_chunk_get_tokens_text", c.POINTER(INT), chunk, c.byref(count))
            tokens += ids[: count.value]
    values = tokens.count(None) * call("llama_model_n_embd_inp", INT, model)
    words = call("llama_vocab_n_tokens", INT, made_by("llama_model_get_vocab", model))
    return {
        "tokens": tokens,
        "embeddings": call("mtmd_get_output_embd", FLOATS, vision)[:values],
        "logits": call("llama_get_logits_ith", FLOATS, context, -1)[:words],
    }


if __name__ == "__main__":
    print(json.dumps(see(*sys.argv[1:])))
