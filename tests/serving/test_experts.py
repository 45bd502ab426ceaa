"""With expert parallelism, a rank does not read the experts of other ranks."""

import json
import re

from comparing import OURS, default, ours_with, parameters_of
from ranks import SERVER, load
from tiny_models import EXPERTS, weights

from remote_support import Web

PARALLEL = {"vllm": ("--enable-expert-parallel",), "sglang": ("--ep-size", "2")}[SERVER]
SKIPPING = {"vllm": (*OURS, "--enable-ep-weight-filter"), "sglang": OURS}[SERVER]
# Opening a file at a URL fetches this much, with the header.
FIRST_REQUEST = 64 << 10


def is_foreign(name, rank):
    expert = re.search(r"experts\.(\d+)", name)
    return bool(expert) and int(expert[1]) // (EXPERTS // 2) != rank


def spans_in(file):
    content = file.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    del header["__metadata__"]
    return {name: [start + at for at in entry["data_offsets"]] for name, entry in header.items()}


def test_from_a_folder_a_rank_reads_only_its_own_experts(models):
    loaded = load(models / "moe", *PARALLEL, *SKIPPING, ranks=2)
    assert parameters_of(loaded) == default(models / "moe", *PARALLEL, ranks=2)
    stored = weights(moe=True)
    one_matrix = stored["model.layers.0.mlp.experts.0.up_proj.weight"].nbytes
    for number, rank in enumerate(loaded):
        own = sum(each.nbytes for name, each in stored.items() if not is_foreign(name, number))
        assert own <= rank.bytes_read < own + one_matrix


def test_from_a_url_a_rank_requests_only_its_own_experts(models):
    with Web() as web:
        for rank in range(2):
            web.add_folder(f"rank{rank}", models / "moe")
        loaded = load(web.url + "/rank{rank}/", *PARALLEL, *SKIPPING, ranks=2)
    assert parameters_of(loaded) == default(models / "moe", *PARALLEL, ranks=2)
    for rank in range(2):
        for file in (models / "moe").glob("model-*"):
            requested = [
                [int(at) for at in entry.headers["Range"].removeprefix("bytes=").split("-")]
                for entry in web.log
                if entry.path == f"/rank{rank}/{file.name}" and entry.method == "GET"
            ]
            for name, (start, end) in spans_in(file).items():
                if end > FIRST_REQUEST:
                    first = max(start, FIRST_REQUEST)
                    is_read = any(low < end and high >= first for low, high in requested)
                    assert is_read != is_foreign(name, rank), name


def test_without_the_filter_every_expert_is_read(models):
    flags = {"vllm": OURS, "sglang": ours_with(skip_experts=False)}[SERVER]
    loaded = load(models / "moe", *PARALLEL, *flags, ranks=2)
    assert parameters_of(loaded) == default(models / "moe", *PARALLEL, ranks=2)
    assert [rank.devices for rank in loaded] == [["cpu"], ["cpu"]]


def test_each_kept_tensor_comes_once(models):
    from tensorkeep._serving import reader

    files = [str(file) for file in (models / "moe").glob("model-*")]
    read = list(reader.read_weights(files, "cpu", [lambda name: is_foreign(name, 0)]))
    stored = weights(moe=True)
    assert sorted(name for name, _ in read) == sorted(n for n in stored if not is_foreign(n, 0))
    assert all(tensor.equal(stored[name]) for name, tensor in read)
