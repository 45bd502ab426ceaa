"""Tar, zip and compressed files: what is read, and what is refused."""

import bz2
import gzip
import io
import lzma
import pickle
import struct
import subprocess
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
import safetensors.numpy
import torch

import tensorkeep
from archive_support import SAFETENSORS, WEIGHTS, below, link, saved, tar_bytes, written
from pickle_support import refusal, zip_bytes
from support import FORMAT_FIXTURES, assert_same, run_cli

FIXTURES = FORMAT_FIXTURES / "archive"
ONE = {"w.safetensors": SAFETENSORS}


def loaded(target, **options):
    return tensorkeep.open(target, "pt", **options).load()


def stored_zstd(data, window_bits=20):
    """A frame of blocks that are not compressed."""
    header = b"\x28\xb5\x2f\xfd\x00" + bytes([window_bits - 10 << 3])
    return header + (len(data) << 3 | 1).to_bytes(3, "little") + data


def zip_with(method, data, packed, flags=0):
    """A zip of one member, whose bytes are given as they are stored."""
    whole = bytearray(zip_bytes({"w.safetensors": packed}))
    for start in (6, whole.rindex(b"PK\x01\x02") + 8):
        struct.pack_into("<HH", whole, start, flags, method)
        struct.pack_into("<III", whole, start + 8, zlib.crc32(data), len(packed), len(data))
    return bytes(whole)


WRAPPERS = {
    "tar": tar_bytes,
    "tar.gz": lambda members: tar_bytes(members, mode="w:gz"),
    "tar.zst": lambda members: stored_zstd(tar_bytes(members)),
    "zip": zip_bytes,
    "deflated zip": lambda members: zip_bytes(members, zipfile.ZIP_DEFLATED),
    "zip.gz": lambda members: gzip.compress(zip_bytes(members)),
}
MEMBERS = {
    "w.safetensors": SAFETENSORS,
    "w.pt": saved(WEIGHTS),
    "old.pth": saved(WEIGHTS, _use_new_zipfile_serialization=False),
    "w.pkl": pickle.dumps({name: each.numpy() for name, each in WEIGHTS.items()}),
    "best": saved(WEIGHTS),
}


@pytest.mark.parametrize("member", MEMBERS)
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_one_model_keeps_its_names(wrap, member, tmp_path):
    data = wrap({"README": b"Hello\n", f"run/{member}": MEMBERS[member]})
    assert_same(loaded(written(tmp_path / "download", data)), WEIGHTS)
    assert_same(loaded(io.BytesIO(data)), WEIGHTS)


@pytest.mark.parametrize("member", MEMBERS)
@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, stored_zstd])
def test_a_compressed_file_opens_as_itself(compress, member, tmp_path):
    assert_same(loaded(written(tmp_path / f"{member}.z", compress(MEMBERS[member]))), WEIGHTS)


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, stored_zstd])
@pytest.mark.parametrize("cut", [0, 1, 9, 100])
def test_frames_may_follow_each_other_and_zeros_the_last(compress, cut, tmp_path):
    data = compress(SAFETENSORS[:cut]) + compress(SAFETENSORS[cut:])
    for zeros in (0, 1, 5, 600):
        assert_same(loaded(written(tmp_path / "a", data + bytes(zeros))), WEIGHTS)
    assert "compressed data" in refusal(written(tmp_path / "a", data + b"more bytes"))


def test_every_optional_field_of_gzip_is_passed_over(tmp_path):
    header = b"\x1f\x8b\x08\x1e\0\0\0\0\0\x03" + b"\x00\x01" + bytes(256) + b"n" * 300 + b"\0c\0"
    header += struct.pack("<H", zlib.crc32(header) & 0xFFFF)
    data = header + gzip.compress(SAFETENSORS)[10:]
    assert gzip.decompress(data) == SAFETENSORS
    assert_same(loaded(written(tmp_path / "a.gz", data)), WEIGHTS)


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(SAFETENSORS),
        (FIXTURES / "model.safetensors.zst").read_bytes(),
        (FIXTURES / "model.safetensors.lz4").read_bytes(),
    ],
    ids=["gzip", "zstd", "lz4"],
)
def test_a_stream_that_is_cut_or_changed_is_damaged(data, tmp_path):
    for size in (20, len(data) // 2, len(data) - 1):
        assert "cut off" in refusal(written(tmp_path / "a", data[:size]))
    changed = data[:-2] + bytes([data[-2] ^ 1]) + data[-1:]
    assert "Download or save it again" in refusal(written(tmp_path / "a", changed))


def test_a_frame_that_readers_skip_may_come_first(tmp_path):
    data = b"\x50\x2a\x4d\x18\x04\0\0\0size" + stored_zstd(SAFETENSORS)
    assert_same(loaded(written(tmp_path / "a.zst", data)), WEIGHTS)


def test_a_long_window_needs_a_higher_limit(tmp_path):
    file = written(tmp_path / "a.zst", stored_zstd(SAFETENSORS, window_bits=27))
    assert "--limit window_bytes=N" in refusal(file)
    assert run_cli("verify", file, "--limit", f"window_bytes={1 << 27}").returncode == 0


@pytest.mark.parametrize("length", [0x9C78, 0x088B1F])
def test_a_header_whose_length_looks_compressed_is_safetensors(length, tmp_path):
    data = struct.pack("<Q", length) + b"{}".ljust(length)
    assert tensorkeep.open(written(tmp_path / "a", data)).format == "safetensors"


def test_a_compressed_table_goes_by_its_inner_name_and_the_format(tmp_path):
    file = written(tmp_path / "t.csv.gz", gzip.compress(b"1,2,3\n4,5,6\n"))
    for options in ({}, {"format": "text"}):
        assert [each.tolist() for each in loaded(file, **options).values()] == [
            [[1, 2, 3], [4, 5, 6]]
        ]


def test_the_format_that_is_named_binds_what_is_inside(tmp_path):
    file = written(tmp_path / "a.tar", tar_bytes({"a.pt": saved(WEIGHTS)}))
    assert_same(loaded(file, format="torch"), WEIGHTS)
    assert "not safetensors" in refusal(file, "--format", "safetensors")


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_are_those_that_python_sees(format, tmp_path):
    folder = "é" * 40 + "/" + "d" * 60
    members = {f"./{folder}/a.pt": saved(WEIGHTS), "./b.pt": saved(WEIGHTS)}
    file = written(tmp_path / "a.tar", tar_bytes(members, format=format))
    assert_same(loaded(file), below(f"{folder}/a", WEIGHTS) | below("b", WEIGHTS))


def with_checksum(header):
    header = header[:148] + b" " * 8 + header[156:]
    return header[:148] + b"%06o\0 " % sum(header) + header[156:]


@pytest.mark.parametrize("way", ["pax", "base 256"])
def test_the_sizes_of_large_members_are_read(way, tmp_path):
    info = tarfile.TarInfo("w.safetensors")
    if way == "pax":
        info.pax_headers = {"size": str(len(SAFETENSORS))}
    header = info.tobuf(tarfile.PAX_FORMAT)
    if way == "base 256":
        size = b"\x80" + len(SAFETENSORS).to_bytes(11, "big")
        header = with_checksum(header[:124] + size + header[136:])
    file = written(tmp_path / "a.tar", header + SAFETENSORS.ljust(2048, b"\0"))
    with tarfile.open(file) as archive:
        assert archive.extractfile("w.safetensors").read() == SAFETENSORS
    assert_same(loaded(file), WEIGHTS)


def test_headers_that_readers_would_take_differently_are_refused(tmp_path):
    first = tarfile.TarInfo("a" * 200).tobuf(tarfile.GNU_FORMAT)[:-512]
    data = first + tar_bytes({"b" * 200 + ".pt": saved(WEIGHTS)})
    assert "two names" in refusal(written(tmp_path / "a.tar", data))


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_a_link_is_the_member_that_it_leads_to(kind, tmp_path):
    target = "../blobs/0a1b" if kind == tarfile.SYMTYPE else "./blobs/0a1b"
    data = tar_bytes({"blobs/0a1b": SAFETENSORS}, link("main/w.safetensors", target, kind))
    model = tensorkeep.open(written(tmp_path / "a.tar", data), "pt")
    assert_same(model.load(), WEIGHTS)
    assert not model.skipped


@pytest.mark.parametrize("target", ["../outside.safetensors", "{}", "w.safetensors", "gone"])
def test_a_link_never_leads_out_of_its_archive(target, tmp_path):
    outside = written(tmp_path / "outside.safetensors", SAFETENSORS)
    data = tar_bytes({}, link("w.safetensors", target.format(outside)))
    assert "is not a file of the archive" in refusal(written(tmp_path / "a.tar", data))


def test_a_link_to_another_file_is_reported_and_not_followed(tmp_path):
    secret = written(tmp_path / "secret", b"text")
    file = written(tmp_path / "a.tar", tar_bytes(ONE, link("vocab.txt", str(secret))))
    report = tensorkeep.convert(file, tmp_path / "out")
    assert "vocab.txt" in report.skipped
    assert [each.name for each in (tmp_path / "out").iterdir()] == ["model.safetensors"]


@pytest.mark.parametrize("name", ["../x.txt", "/x.txt", "a/../../x", "..\\x", "C:\\x"])
@pytest.mark.parametrize("wrap", [tar_bytes, zip_bytes])
def test_a_name_that_leaves_the_archive_is_refused(wrap, name, tmp_path):
    assert "leads outside" in refusal(written(tmp_path / "a", wrap(ONE | {name: b"x"})))


def test_of_two_members_with_one_name_the_last_counts(tmp_path):
    data = tar_bytes({"./w.pt": saved({"old": torch.ones(1)})}, ("w.pt", saved(WEIGHTS)))
    done = run_cli("convert", written(tmp_path / "a.tar", data), tmp_path / "out.safetensors")
    assert "several members have this name" in done.stderr
    assert_same(loaded(tmp_path / "out.safetensors"), WEIGHTS)


@pytest.mark.parametrize("dialect", ["gnu", "pax"])
def test_a_sparse_member_is_refused_by_name(dialect, tmp_path):
    with (tmp_path / "holes.pt").open("wb") as file:
        for at in range(40):
            file.seek(at << 16)
            file.write(b"x")
    written(tmp_path / "w.safetensors", SAFETENSORS)
    for name in ("holes.pt", "holes.txt"):
        (tmp_path / "holes.pt").rename(tmp_path / name)
        command = ["tar", f"--format={dialect}", "-Scf", f"{name}.tar", name, "w.safetensors"]
        subprocess.run(command, cwd=tmp_path, check=True)
    with tarfile.open(tmp_path / "holes.pt.tar") as archive:
        if not archive.next().issparse():
            pytest.skip("this file system has no holes")
    assert "'holes.pt': this member is stored as a sparse" in refusal(tmp_path / "holes.pt.tar")
    assert_same(loaded(tmp_path / "holes.txt.tar"), WEIGHTS)


def test_bytes_that_only_add_up_like_a_header_are_no_tar(tmp_path):
    values = np.full(2048, -1, "i1")
    data = bytearray(gzip.compress(safetensors.numpy.save({"a": values}), 0))
    # Outside the field of the checksum, which counts as spaces, the signed bytes add up to 0.
    start = np.frombuffer(data, "i1", 512).astype(int)
    missing, at = -(start.sum() - start[148:156].sum() + 8 * 32), 300 - data.index(b"\xff" * 9)
    while missing:
        step = max(-127, min(128, missing))
        values[at], missing, at = step - 1, missing - step, at + 1
    file = written(tmp_path / "a.gz", gzip.compress(safetensors.numpy.save({"a": values}), 0))
    assert loaded(file)["a"].tolist() == values.tolist()


def test_a_cut_tar_names_the_member(tmp_path):
    message = refusal(written(tmp_path / "a.tar", tar_bytes(ONE)[:600]))
    assert "'w.safetensors'" in message
    assert "cut off" in message


def test_a_zip_member_may_be_compressed_with_zstd(tmp_path):
    file = written(tmp_path / "a.zip", zip_with(93, SAFETENSORS, stored_zstd(SAFETENSORS)))
    assert_same(loaded(file), WEIGHTS)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("size", [10, 100_000])
def test_the_crc_of_a_zip_member_is_checked(compression, size, tmp_path):
    member = safetensors.numpy.save({"a": np.zeros(size, "u1")})
    data = zip_bytes({"w.safetensors": member}, compression)
    data = data.replace(struct.pack("<I", zlib.crc32(member)), b"nope")
    assert "CRC" in refusal(written(tmp_path / "a.zip", data))


def test_members_of_a_zip_cannot_share_their_bytes(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.safetensors", SAFETENSORS)
        archive.writestr("b.safetensors", SAFETENSORS)
        archive.filelist[1].header_offset = 0
    assert "overlap" in refusal(tmp_path / "a.zip")


def test_backslashes_in_a_zip_separate_folders(tmp_path):
    file = written(tmp_path / "a.zip", zip_bytes({"m\\": b"", "m\\w.pt": saved(WEIGHTS)}))
    assert_same(loaded(file), WEIGHTS)


def test_arrays_beside_a_model_do_not_make_a_zip_an_npz(tmp_path):
    np.save(mean := io.BytesIO(), np.ones(2, "f4"))
    data = zip_bytes({"mean.npy": mean.getvalue(), "net.pt": saved(WEIGHTS)})
    assert len(loaded(written(tmp_path / "a.zip", data)).keys() - below("net", WEIGHTS)) == 1


SOUND = {
    "bzip2": bz2.compress(SAFETENSORS),
    "xz": lzma.compress(SAFETENSORS),
    "lzma": lzma.compress(SAFETENSORS, lzma.FORMAT_ALONE),
    "7z": b"7z\xbc\xaf\x27\x1c\0\x04" + bytes(range(40)),
    "RAR": b"Rar!\x1a\x07\x01\0" + bytes(range(40)),
    "encrypted": zip_with(0, SAFETENSORS, SAFETENSORS, flags=1),
    "compressed with bzip2": zip_bytes(ONE, zipfile.ZIP_BZIP2),
    "compressed with LZMA": zip_bytes(ONE, zipfile.ZIP_LZMA),
    "no weights": tar_bytes({"notes.txt": b"Hello", "vocab.bin": bytes(range(99))}),
    "only one level": tar_bytes({"inner.tar.gz": tar_bytes(ONE, mode="w:gz")}),
    "not opened inside another": gzip.compress(gzip.compress(SAFETENSORS)),
    "PNG image": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(40)),
    "XGBoost": b"{L\0\0\0\0\0\0\0\x07learner{" + bytes(range(40)),
    "Parquet": gzip.compress(b"PAR1" + bytes(range(40))),
}


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_file_that_is_not_read_is_named_and_not_called_damaged(kind, tmp_path):
    message = refusal(written(tmp_path / "download", SOUND[kind])).replace(str(tmp_path), "")
    assert kind in message
    assert not any(word in message for word in ("damaged", "corrupt", "Download or"))


def test_expansion_is_limited(tmp_path):
    member = {"w.safetensors": safetensors.numpy.save({"a": np.zeros(1 << 20, "u1")})}
    for name in ("tar.gz", "deflated zip"):
        file = written(tmp_path / "a", WRAPPERS[name](member))
        assert "--max-bytes" in refusal(file, "--max-bytes", "500kB")
        assert run_cli("verify", file, "--max-bytes", "2MB").returncode == 0
    links = [link(f"{n}.safetensors", "w.safetensors") for n in range(5)]
    assert "--max-bytes" in refusal(written(file, tar_bytes(member, *links)), "--max-bytes", "2MB")


@pytest.mark.parametrize("wrap", [tar_bytes, zip_bytes])
def test_members_and_their_depth_are_limited(wrap, tmp_path):
    many = written(tmp_path / "a", wrap(ONE | {f"{n}.txt": b"" for n in range(30)}))
    assert "--limit tensors=N" in refusal(many, "--limit", "tensors=10")
    deep = written(tmp_path / "a", wrap({"d/" * 300 + "w.safetensors": SAFETENSORS}))
    assert "--limit nesting=N" in refusal(deep)
