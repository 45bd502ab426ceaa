"""A model of `count` vectors of `size` F32 ones in each format, without the formats' frameworks."""

import io
import json
import pickle
import struct
import tarfile
import zipfile

import numpy as np

from pickle_support import literal, text
from wire_support import field, varint


def ones(size):
    return np.ones(size, "f4").tobytes()


def write_safetensors(path, count, size):
    from safetensors.numpy import save_file

    save_file(dict.fromkeys((f"t{n}" for n in range(count)), np.ones(size, "f4")), path)


def write_torch(path, count, size):
    def opcodes(n):
        storage = b"(" + text("storage") + b"h\x01" + text(str(n)) + text("cpu") + literal(size)
        return text(f"t{n}") + b"h\x00(" + storage + b"tQK\x00" + shape + b"K\x01\x85\x89}tR"

    shape = b"J" + struct.pack("<i", size) + b"\x85"
    imports = b"ctorch._utils\n_rebuild_tensor_v2\nq\x000ctorch\nFloatStorage\nq\x010"
    with zipfile.ZipFile(path, "w") as archive:
        items = b"".join(map(opcodes, range(count)))
        archive.writestr("a/data.pkl", b"\x80\x02" + imports + b"}(" + items + b"u.")
        for n in range(count):
            archive.writestr(f"a/data/{n}", ones(size))


def write_archive(path, count, size):
    write_torch(inner := path.with_name("model_weights.ckpt"), count, size)
    with tarfile.open(path, "w") as archive:
        archive.add(inner, inner.name)
    inner.unlink()


def stored_vector(key, size):
    storage = text("storage") + b"ctorch\nFloatStorage\n" + text(key) + text("cpu") + literal(size)
    view = b"K\x00" + literal((size,)) + b"K\x01\x85\x89}"
    return b"ctorch._utils\n_rebuild_tensor_v2\n((" + storage + b"tQ" + view + b"tR"


def dict_of(entries):
    return b"}(" + b"".join(text(key) + value for key, value in entries.items()) + b"u"


def save_rank(path, opcodes, storages=()):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a/data.pkl", b"\x80\x02" + opcodes + b".")
        for key, size in enumerate(storages):
            archive.writestr(f"a/data/{key}", ones(size))


def write_deepspeed(path, count, size):
    flat = count * -(-size // 2)
    zero = {"zero_stage": literal(3), "partition_count": literal(2)}
    zero["fp32_flat_groups"] = b"]" + stored_vector("0", flat) + b"a"
    shapes = dict_of({f"t{n}": literal((size,)) for n in range(count)})
    model = {"module": b"}", "param_shapes": b"]" + shapes + b"a", "frozen_param_shapes": b"}"}
    for start in ("zero_pp_rank_0_mp_rank_00", "zero_pp_rank_1_mp_rank_00"):
        optimizer = dict_of({"optimizer_state_dict": dict_of(zero)})
        save_rank(path / f"{start}_optim_states.pt", optimizer, [flat])
        save_rank(path / f"{start}_model_states.pt", dict_of(model))


def write_dtensor(path, count, size):
    def instance(name, arguments=b")", **state):
        return b"ctorch.distributed.tensor\n%s\n%s\x81%sb" % (name, arguments, dict_of(state))

    for rank, own in enumerate((size - size // 2, size // 2)):
        layout = instance(b"_MeshLayout", shape=literal((2,)))
        spec = instance(
            b"DTensorSpec",
            mesh=instance(b"DeviceMesh", _layout=layout, _coordinate_on_dim=literal((rank,))),
            placements=instance(b"Shard", dim=literal(0)) + b"\x85",
            tensor_meta=instance(b"TensorMeta", literal((size,)) + b"\x85"),
        )
        tensors = {
            f"t{n}": instance(b"DTensor", _local_tensor=stored_vector(str(n), own), _spec=b"h\xff")
            for n in range(count)
        }
        save_rank(path / f"rank{rank}.pt", spec + b"q\xff0" + dict_of(tensors), [own] * count)


def write_npy(path, count, size):
    with path.open("wb") as file:
        np.save(file, np.ones((count, size), "f4"))


def write_npz(path, count, size):
    member = io.BytesIO()
    np.save(member, np.ones(size, "f4"))
    with zipfile.ZipFile(path, "w") as archive:
        for n in range(count):
            archive.writestr(f"t{n}.npy", member.getvalue())


def write_pickle(path, count, size):
    path.write_bytes(pickle.dumps({f"t{n}": np.ones(size, "f4") for n in range(count)}, 4))


def write_gguf(path, count, size):
    stride = 4 * size + -4 * size % 32
    header = struct.pack("<4sIQQ", b"GGUF", 3, count, 0) + b"".join(
        struct.pack("<Q8sIQIQ", 8, b"t%07d" % n, 1, size, 0, n * stride) for n in range(count)
    )
    path.write_bytes(header + bytes(-len(header) % 32) + ones(size).ljust(stride, b"\0") * count)


def write_ggml(path, count, size):
    start = b"lmgg" + struct.pack("<7I", 1, 64, 256, 4, 1, 16, 0) + b"\2\0\0\0hi"
    tensors = (struct.pack("<4I8s", 1, 8, 0, size, b"t%07d" % n) + ones(size) for n in range(count))
    path.write_bytes(start + b"".join(tensors))


def write_keras(path, count, size):
    import h5py

    with h5py.File(path, "w") as file:
        for n in range(count):
            file[f"t{n}"] = np.ones(size, "f4")


def write_matlab(path, count, size):
    start = b"MATLAB 5.0 MAT-file".ljust(116) + bytes(8) + b"\0\1IM"
    values = struct.pack("<2I", 7, 4 * size) + ones(size) + bytes(4 * size % 8)
    head = struct.pack("<10I", 6, 8, 7, 0, 5, 8, size, 1, 1, 8)
    tag = struct.pack("<2I", 14, len(head) + 8 + len(values))
    path.write_bytes(start + b"".join(tag + head + b"t%07d" % n + values for n in range(count)))


def write_flax(path, count, size):
    array = struct.pack(">3sI9sI", b"\x93\x91\xce", size, b"\xa7float32\xc6", 4 * size) + ones(size)
    value = struct.pack(">cIc", b"\xc9", len(array), b"\x01") + array
    items = b"".join(b"\xa8t%07d" % n + value for n in range(count))
    path.write_bytes(struct.pack(">cI", b"\xdf", count) + items)


def write_orbax(path, count, size):
    array = {"chunks": [size], "shape": [size], "dtype": "<f4", "order": "C", "zarr_format": 2}
    array |= {"compressor": None, "fill_value": None, "filters": None}
    tree = {}
    for name in (f"t{n}" for n in range(count)):
        (path / name).mkdir(parents=True)
        (path / name / ".zarray").write_text(json.dumps(array))
        (path / name / "0").write_bytes(ones(size))
        tree[f"('{name}',)"] = {
            "key_metadata": [{"key": name, "key_type": 2}],
            "value_metadata": {"value_type": "np.ndarray", "skip_deserialize": False},
        }
    (path / "_METADATA").write_text(json.dumps({"tree_metadata": tree}))
    (path / "_CHECKPOINT_METADATA").write_text("{}")


def write_onnx(path, count, size):
    values = field(1, size) + field(2, 1) + field(9, ones(size))
    graph = b"".join(field(5, field(8, f"t{n}"), values) for n in range(count))
    path.write_bytes(field(1, 8) + field(7, graph))


def write_caffe(path, count, size):
    blob = field(7, field(7, field(1, varint(size))), field(5, ones(size)))
    layers = (field(100, field(1, f"t{n}"), field(2, "Scale"), blob) for n in range(count))
    path.write_bytes(field(1, "net") + b"".join(layers))


def write_paddle(path, count, size):
    description = field(1, 5) + field(2, size)
    path.write_bytes((struct.pack("<16xI", len(description)) + description + ones(size)) * count)


def write_coreml(path, count, size):
    product = field(140, field(1, size), field(2, 1), field(20, field(1, ones(size))))
    layers = b"".join(field(1, field(1, f"t{n}"), product) for n in range(count))
    path.write_bytes(field(1, 4) + field(500, layers))


def write_tensorflow(path, count, size):
    tensor = field(8, field(1, 1), field(2, field(2, field(1, size))), field(4, ones(size)))
    rest = field(2, "Const") + field(5, field(1, "value"), field(2, tensor))
    path.write_bytes(b"".join(field(1, field(1, f"t{n}"), rest) for n in range(count)))


def flatbuffer(root, identifier):
    """A table is a dict by slots. Integers are 4 bytes, a `(byte,)` is 1, and arrays are as is."""
    import flatbuffers

    builder = flatbuffers.Builder()

    def build(value):
        if isinstance(value, str):
            return builder.CreateString(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        if isinstance(value, list):
            items = [build(each) for each in value]
            builder.StartVector(4, len(items), 4)
            for each in reversed(items):
                builder.PrependUOffsetTRelative(each)
            return builder.EndVector()
        built = {
            slot: build(each) for slot, each in value.items() if not isinstance(each, int | tuple)
        }
        builder.StartObject(max(value, default=0) + 1)
        for slot, each in value.items():
            if slot in built:
                builder.PrependUOffsetTRelativeSlot(slot, built[slot], 0)
            elif isinstance(each, tuple):
                builder.PrependUint8Slot(slot, each[0], 0)
            else:
                builder.PrependUint32Slot(slot, each, 0)
        return builder.EndObject()

    builder.Finish(build(root), identifier)
    return builder.Output()


def buffers(count, size):
    return [{}, *[{0: np.ones(size, "f4").view("u1")}] * count]


def write_tflite(path, count, size):
    tensors = [{0: np.array([size], "i4"), 2: n + 1, 3: f"t{n}"} for n in range(count)]
    path.write_bytes(flatbuffer({0: 3, 2: [{0: tensors}], 4: buffers(count, size)}, b"TFL3"))


def write_executorch(path, count, size):
    layout = {0: (6,), 2: np.array([size], "i4"), 3: np.zeros(1, "u1")}
    values = [{0: (5,), 1: layout | {5: n + 1}} for n in range(count)]
    path.write_bytes(flatbuffer({1: [{0: "forward", 2: values}], 2: buffers(count, size)}, b"ET12"))


def write_text(path, count, size):
    path.write_bytes((b",".join([b"1.0"] * size) + b"\n") * count)


WRITERS = {name[6:]: each for name, each in dict(globals()).items() if name.startswith("write_")}
# These have `count` rows instead.
ONE_TENSOR = {"npy", "text"}
