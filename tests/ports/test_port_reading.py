"""Files that other programs wrote give their values, and the same output as on this machine."""

import hashlib
import json

import pytest
import safetensors

from support import FORMAT_FIXTURES, SHARED

CORPUS = SHARED / "corpus"
FIXTURES = FORMAT_FIXTURES.parent
OUT = "out.safetensors"

REAL = json.loads((CORPUS / "expected.json").read_text()) if CORPUS.exists() else {}
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason=f"{CORPUS} is absent"))
MADE = {
    f"{listing.parent.name}/{key}": rows
    for listing in sorted(FORMAT_FIXTURES.glob("*/expected.json"))
    for key, rows in json.loads(listing.read_text()).items()
}
SCHEMES = json.loads((FIXTURES / "quantized/expected.json").read_text())


def rows_in(pair):
    return [
        [name, each["dtype"], each["shape"], hashlib.sha256(each["data"]).hexdigest()[:16]]
        for name, each in safetensors.deserialize((pair.port.folder / OUT).read_bytes())
    ]


@pytest.mark.parametrize("name", REAL or [ABSENT])
def test_a_file_of_the_corpus_gives_the_expected_tensors(name, pair):
    if pair.refuses_for_lack_of_hdf5(CORPUS / name):
        return
    pair.assert_same_files("convert", CORPUS / name, OUT)
    start = 0 if REAL[name]["names"] == "exact" else 1
    found = [row[start:] for row in rows_in(pair)]
    # A bare tensor has no name.
    expected = [[key or "tensor", *rest][start:] for key, *rest in REAL[name]["tensors"]]
    assert [row for row in expected if row not in found] == []


@pytest.mark.parametrize("key", MADE)
def test_a_fixture_gives_its_librarys_values(key, pair):
    name, *options = key.split()
    if pair.refuses_for_lack_of_hdf5(FORMAT_FIXTURES / name, *options):
        return
    pair.assert_same_files("convert", FORMAT_FIXTURES / name, OUT, *options)
    found = {name: f"{dtype} {shape} {digest}" for name, dtype, shape, digest in rows_in(pair)}
    assert found == MADE[key]


@pytest.mark.parametrize("name", SCHEMES)
def test_a_quantized_weight_is_decoded_alike(name, pair):
    pair.assert_same_files("convert", FIXTURES / "quantized" / name, OUT, "--dequantize")


@pytest.mark.parametrize(
    "job",
    [
        "deepspeed/stage2-round-robin",
        "deepspeed/stage3-bf16",
        "dtensors/placements",
        "stored/distributed-1",
        "stored/ranks-2",
        "dtensors/placements.pt --keep-structure",
        "layouts/linen.msgpack --layout torch",
        "layouts/keras2_saved_model --layout torch",
    ],
)
def test_a_checkpoint_is_joined_or_laid_out_alike(job, pair):
    name, *options = job.split()
    pair.assert_same_files("convert", FIXTURES / name, OUT, *options)
