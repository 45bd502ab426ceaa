"""Archives for the tests, written by Python's own tarfile and zipfile."""

import io
import tarfile

import safetensors.torch
import torch

WEIGHTS = {"bias": torch.arange(2.0), "weight": torch.arange(8.0).reshape(2, 4)}
SAFETENSORS = safetensors.torch.save(WEIGHTS)


def saved(value, **options):
    torch.save(value, file := io.BytesIO(), **options)
    return file.getvalue()


def link(name, target, kind=tarfile.SYMTYPE):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info


def tar_bytes(members, *more, mode="w", **options):
    """Pack a dict of contents, and then any pairs or entries without content."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode, **options) as archive:
        for member in [*members.items(), *more]:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size = len(member[1])
                archive.addfile(info, io.BytesIO(member[1]))
    return file.getvalue()


def contents_of(folder, prefix=""):
    files = sorted(each for each in folder.rglob("*") if each.is_file())
    return {prefix + str(each.relative_to(folder)): each.read_bytes() for each in files}


def written(path, data):
    path.write_bytes(data)
    return path


def below(prefix, tensors):
    return {f"{prefix}.{name}": each for name, each in tensors.items()}
