"""Files that any scanner should fail. Their payloads do nothing, and no test loads them."""

import bz2
import gzip
import io
import lzma
import pickle
import struct
import tarfile
import zipfile
import zlib

import joblib
import numpy as np
import torch

from pickle_support import text, torch_zip, zip_bytes

# Each has an argument that makes the call do nothing.
CALLS = {
    "os.system": "true",
    "subprocess.getoutput": "true",
    "builtins.eval": "1 + 1",
    "builtins.exec": "pass",
    "builtins.__import__": "math",
    "importlib.import_module": "math",
    "runpy.run_module": "math",
    "timeit.timeit": "pass",
    "pydoc.locate": "math",
    "operator.attrgetter": "real",
    "socket.inet_aton": "127.0.0.1",
    "shutil.which": "true",
    "ctypes.util.find_library": "m",
    "torch.utils.collect_env.run": "true",
    "numpy.f2py.crackfortran.myeval": "1",
}


def calling(name="os.system"):
    module, _, attribute = name.rpartition(".")
    return f"\x80\x02c{module}\n{attribute}\n".encode("latin-1") + text(CALLS[name]) + b"\x85R."


class Payload:
    def __reduce__(self):
        return eval, ("1 + 1",)


def saved(save, *arguments, **options):
    save(*arguments, file := io.BytesIO(), **options)
    return file.getvalue()


def numpy_saved(save, array):
    save(file := io.BytesIO(), array)
    return file.getvalue()


def tar_bytes(members, mode="w"):
    """A member is its bytes, or a dict of the fields of a link or a device."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, dict):
                for field, value in data.items():
                    setattr(info, field, value)
                archive.addfile(info)
            else:
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def link_to(target):
    return {"type": tarfile.SYMTYPE, "linkname": target}


def checkpoint(**options):
    return saved(torch.save, {"w": torch.ones(2), "extra": Payload()}, **options)


def with_flag(archive, bit):
    """Set a flag of a zip's one member, in both of its headers."""
    data = bytearray(archive)
    data[6] |= bit
    data[data.rfind(b"PK\1\2") + 8] |= bit
    return bytes(data)


def with_wrong_crc(archive):
    data = bytearray(archive)
    data[data.find(b"PK\1\2") + 16] ^= 1
    return bytes(data)


ELF = b"\x7fELF\2\1\1" + bytes(9) + struct.pack("<HHI", 3, 62, 1) + bytes(2000)
SOURCE = b"import os\nos.system('true')\n"
OBJECTS = np.array([Payload()], dtype=object)

FILES = {f"{name}.pkl": lambda name=name: calling(name) for name in CALLS} | {
    **{f"protocol{n}.pkl": lambda n=n: pickle.dumps(Payload(), n) for n in range(6)},
    "second.pkl": lambda: pickle.dumps(1) + calling(),
    "cut_off.pkl": lambda: calling()[:-1] + b"\xff",
    "inner_bytes.pkl": lambda: (
        b"\x80\x03cpickle\nloads\n" + pickle.dumps((calling(),), 3)[2:-1] + b"R."
    ),
    "other_name.dat": calling,
    "seventh.dat": lambda: b"N." * 6 + calling(),
    "named_as.safetensors": calling,
    "zip.pt": checkpoint,
    "stream.pt": lambda: checkpoint(_use_new_zipfile_serialization=False),
    "pytorch_model.bin": checkpoint,
    "extra_member.pt": lambda: torch_zip({}, **{"extra/settings.p": calling()}),
    "wrong_crc.pt": lambda: with_wrong_crc(checkpoint()),
    "objects.npy": lambda: numpy_saved(np.save, OBJECTS),
    "objects.npz": lambda: numpy_saved(np.savez_compressed, OBJECTS),
    "plain.joblib": lambda: saved(joblib.dump, [np.ones(9), Payload()]),
    "objects.joblib": lambda: saved(joblib.dump, [np.ones(9), OBJECTS]),
    "zlib.joblib": lambda: saved(joblib.dump, [np.ones(9), Payload()], compress=3),
    "head.pkl.gz": lambda: gzip.compress(calling()),
    "head.pkl.zlib": lambda: zlib.compress(calling()),
    "head.pkl.bz2": lambda: bz2.compress(calling()),
    "head.pkl.xz": lambda: lzma.compress(calling()),
    "bundle.zip": lambda: zip_bytes({"model.pkl": calling()}, zipfile.ZIP_DEFLATED),
    "nested.zip": lambda: zip_bytes({"inner.zip": zip_bytes({"model.pt": checkpoint()})}),
    "flagged.zip": lambda: with_flag(zip_bytes({"model.pkl": calling()}), 1),
    "behind_text.zip": lambda: b"Some text.\n" + zip_bytes({"model.pkl": calling()}),
    "bundle.tar": lambda: tar_bytes({"model.pkl": calling()}),
    "model.tar.gz": lambda: tar_bytes({"model/model.pt": checkpoint()}, "w:gz"),
    "image.tar": lambda: tar_bytes(
        {"blobs/sha256/0a": tar_bytes({"models/model.pkl": calling()}, "w:gz"), "oci-layout": b"{}"}
    ),
    "served.mar": lambda: zip_bytes({"MAR-INF/MANIFEST.json": b"{}", "model.pt": checkpoint()}),
    "speech.nemo": lambda: tar_bytes({"./model_weights.ckpt": checkpoint()}),
    "climbing.tar": lambda: tar_bytes({"../notes.txt": b"text"}),
    "climbing.zip": lambda: zip_bytes({"../notes.txt": b"text"}),
    "absolute.tar": lambda: tar_bytes({"/notes.txt": b"text"}),
    "link.tar": lambda: tar_bytes({"notes.txt": link_to("../../notes.txt")}),
    "source.zip": lambda: zip_bytes({"handler.py": SOURCE}),
    "source.pt": lambda: torch_zip({}, **{"setup.py": SOURCE}),
    "script.tar": lambda: tar_bytes({"install.sh": b"#!/bin/sh\ntrue\n"}),
    "library.zip": lambda: zip_bytes({"ops.so": ELF}),
    "program.bin": lambda: ELF,
}


def writer_of(name):
    def write(folder):
        (folder / name).write_bytes(FILES[name]())
        return folder / name

    return write


STAND_INS = {name: writer_of(name) for name in FILES}
