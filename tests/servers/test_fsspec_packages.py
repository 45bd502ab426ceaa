"""s3fs, gcsfs and adlfs themselves, against SeaweedFS and mocks on loopback.

gcsfs asks for no credentials with `token="anon"`, uses no gRPC with an `http://` endpoint, and
sends its look-up of the metadata server where tests/no_cloud.txt says. adlfs goes only where its
connection string says.
"""

import gc
import json
import os
import uuid
from types import SimpleNamespace

import adlfs
import fsspec
import gcsfs
import pytest
import s3fs
import torch
import torch.distributed.checkpoint as dcp
from cloud_mocks import Amazon, Azure, Google
from test_servers import s3, settings  # noqa: F401

import tensorkeep
import tensorkeep.torch as tt
from fsspec_support import added
from remote_support import KEY, SECRET
from support import assert_same, run_python
from tensorkeep import SafetensorError
from tensorkeep.lightning import CheckpointIO
from tensorkeep.torch.dcp import LoadPlanner, SavePlanner, StorageReader, StorageWriter

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

torch.manual_seed(0)
OLD = {name: torch.randn(2500, 2000) for name in "ab"}
NEW = {name: values + 1 for name, values in OLD.items()}
AZURE_KEY = "aHVudGVyMmh1bnRlcjI="
HERE = os.pathsep.join([os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")])


def options_for(package, url):
    if package == "s3fs":
        return {"endpoint_url": url, "key": KEY, "secret": SECRET}
    if package == "gcsfs":
        return {"endpoint_url": url, "token": "anon"}
    settings_text = f"AccountName=account;AccountKey={AZURE_KEY};BlobEndpoint={url}/account"
    return {"connection_string": f"DefaultEndpointsProtocol=http;{settings_text}"}


PACKAGES = {
    "s3fs": (Amazon, s3fs.S3FileSystem, "s3a"),
    "gcsfs": (Google, gcsfs.GCSFileSystem, "gcs"),
    "adlfs": (Azure, adlfs.AzureBlobFileSystem, "az"),
}


@pytest.fixture(params=PACKAGES)
def mock(request, monkeypatch):
    """The package is found by its scheme, and set up from fsspec's configuration."""
    make_server, kind, scheme = PACKAGES[request.param]
    with make_server() as server:
        options = options_for(request.param, server.url)
        protocol = kind.protocol if isinstance(kind.protocol, str) else kind.protocol[0]
        monkeypatch.setitem(fsspec.config.conf, protocol, options)
        variables = {f"FSSPEC_{protocol.upper()}": json.dumps(options), "PYTHONPATH": HERE}
        yield SimpleNamespace(
            server=server, url=f"{scheme}://bucket", variables=variables, package=request.param
        )


def exercise(folder, tmp_path):
    url = f"{folder}/a b/model.safetensors"
    tt.save_file(OLD, url)
    assert_same(tensorkeep.open(f"{folder}/a b", "pt").load(), OLD)
    tt.save_file(NEW, url, checksum=True)
    assert_same(tt.load_file(url, verify=True), NEW)
    assert_same(tt.load_rank(url, {"a": 0}, 1, 2), NEW | {"a": NEW["a"][1250:]})

    (tmp_path / "empty.txt").touch()
    (tmp_path / "config.json").write_text("{}")
    for tensors in OLD, NEW:
        tt.save_file(tensors, tmp_path / "model.safetensors")
        tensorkeep.convert(tmp_path, f"{folder}/shards/", max_shard_size="25MB", force=True)
        assert_same(tensorkeep.open(f"{folder}/shards", "pt").load(), tensors)
    names = tensorkeep._native.files_in(f"{folder}/shards")
    assert sum(name.endswith((".safetensors", ".tmp")) for name in names) == 2

    for step in 1, 2:
        state = {"w": torch.full([3], step), "step": step}
        dcp.save(state, storage_writer=StorageWriter(f"{folder}/run"), planner=SavePlanner())
    state = {"w": torch.zeros(3, dtype=torch.int64), "step": 0}
    dcp.load(state, storage_reader=StorageReader(f"{folder}/run"), planner=LoadPlanner())
    assert (state["w"].tolist(), state["step"]) == ([2, 2, 2], 2)
    assert len(tensorkeep._native.files_in(f"{folder}/run")) == 2

    with pytest.raises(SafetensorError, match="no such file"):
        tt.load_file(f"{folder}/absent.safetensors")


def test_saves_loads_shards_and_distributed_checkpoints(mock, tmp_path):
    exercise(mock.url, tmp_path)


def test_the_same_with_s3fs_and_seaweedfs_agrees_with_our_own_store(s3, tmp_path):  # noqa: F811
    name = uuid.uuid4().hex
    fs = s3fs.S3FileSystem(**options_for("s3fs", s3.meta.endpoint_url))
    exercise(folder := f"{added(fs)}/{name}", tmp_path)
    assert_same(tensorkeep.open(f"s3://bucket/{name}/shards", "pt").load(), NEW)
    with tensorkeep.safe_open(f"{folder}/a b/model.safetensors", "pt") as file:
        tt.save_file(OLD, f"s3://bucket/{name}/a b/model.safetensors")
        with pytest.raises(SafetensorError, match="changed on the server"):
            file.get_tensor("b")


def test_lightnings_plugin_saves_to_s3(s3):  # noqa: F811
    url, plugin = f"s3://bucket/{uuid.uuid4().hex}/last.ckpt", CheckpointIO()
    plugin.save_checkpoint({"state_dict": OLD}, url, {"background": True})
    assert_same(plugin.load_checkpoint(url)["state_dict"], OLD)
    assert_same(tt.load_state(url)["state_dict"], OLD)


def test_a_replaced_file_is_noticed_though_its_folder_was_listed(mock):
    mock.server.files["bucket/in/model.safetensors"] = tt.save(OLD)
    model = tensorkeep.open(f"{mock.url}/in", "pt")
    mock.server.files["bucket/in/model.safetensors"] = tt.save(NEW)
    with pytest.raises(SafetensorError, match="changed on the server"):
        model.load()
    assert_same(tensorkeep.open(f"{mock.url}/in", "pt").load(), NEW)


def test_a_file_of_several_batches_is_whole(mock):
    tensors = {f"w{at}": torch.randn(1_234_567) for at in range(30)}
    tt.save_file(tensors, f"{mock.url}/m")
    assert mock.server.files == {"bucket/m": tt.save(tensors)}


@pytest.mark.parametrize("mock", ["s3fs", "adlfs"], indirect=True)
def test_a_shard_that_another_save_has_just_written_is_not_replaced(mock):
    def take_the_name(request):
        if request.headers["If-None-Match"]:
            mock.server.files[request.name.removeprefix("account/")] = b"theirs"

    mock.server.fault = take_the_name
    with pytest.raises(SafetensorError, match="another save has just written it"):
        tt.save_sharded(OLD, f"{mock.url}/model", max_shard_size="25MB")
    assert list(mock.server.files.values()) == [b"theirs"]
    assert not getattr(mock.server, "uploads", None)


def test_keys_that_stop_working_during_an_upload_leave_the_old_file(mock):
    def deny_the_second_block(request):
        sizes.append(len(request.body))
        if sum(size > 1 << 20 for size in sizes) < 2:
            return False
        echo = {"s3fs": SECRET, "adlfs": AZURE_KEY}.get(mock.package, "?access_token=hunter2")
        return request.reply(
            403, f"<Error><Code>AccessDenied</Code><Message>{echo}</Message></Error>"
        )

    sizes, mock.server.fault = [], deny_the_second_block
    mock.server.files["bucket/m"] = old = tt.save(OLD)
    with pytest.raises(SafetensorError, match="bucket/m: cannot write it") as caught:
        tt.save_file(NEW, f"{mock.url}/m")
    assert not any(secret in str(caught.value) for secret in (SECRET, AZURE_KEY, "hunter2"))
    mock.server.fault = lambda _: False
    del caught
    gc.collect()
    assert mock.server.files == {"bucket/m": old}


@pytest.mark.parametrize("ending", ["del writer", "pass", "os.fork() or sys.exit(); os.wait()"])
def test_an_unfinished_upload_is_never_committed(mock, ending):
    mock.server.files["bucket/m"] = b"old"
    code = f"""
        import os, sys, numpy as np, tensorkeep
        writer = tensorkeep.Writer(sys.argv[1], dict.fromkeys("ab", ("float64", [10_000_000])))
        writer.write("a", np.ones(10_000_000))
        {ending}
    """
    run_python(code, f"{mock.url}/m", env=mock.variables)
    assert any(int(each.headers["Content-Length"] or 0) > 1 << 20 for each in mock.server.log)
    assert mock.server.files == {"bucket/m": b"old"}


def test_a_forked_child_reads_a_file_that_its_parent_opened(mock):
    mock.server.files["bucket/m"] = tt.save(OLD)
    code = """
        import os, sys, tensorkeep
        file = tensorkeep.safe_open(sys.argv[1], "np")
        if (child := os.fork()) == 0:
            print(file.get_tensor("b")[-1, -1].item(), flush=True)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        print(file.get_tensor("b")[-1, -1].item())
    """
    printed = run_python(code, f"{mock.url}/m", env=mock.variables)
    assert printed.split() == [str(OLD["b"][-1, -1].item())] * 2


def test_a_background_save_lands_as_the_program_exits(mock):
    code = """
        import sys, torch, tensorkeep.torch
        tensorkeep.torch.save_state({"w": torch.ones(9_000_000)}, sys.argv[1], blocking=False)
    """
    run_python(code, f"{mock.url}/state", env=mock.variables)
    assert tt.load_state(f"{mock.url}/state")["w"].sum() == 9_000_000


@pytest.mark.parametrize("mock", ["s3fs"], indirect=True)
def test_s3fs_resumes_a_broken_reply_and_refuses_a_wrong_range(mock):
    def cut_once(request):
        if not request.range or request.range[1] - request.range[0] < 3 << 20 or cuts:
            return False
        cuts.append(request.range)
        return request.serve(data, cut=(2 << 20) + 5)

    mock.server.files["bucket/m"] = data = tt.save(OLD)
    cuts, mock.server.fault = [], cut_once
    assert_same(tt.load_file(f"{mock.url}/m"), OLD)
    assert cuts
    mock.server.fault = lambda request: request.range and request.serve(data, most=1 << 20)
    with pytest.raises(SafetensorError, match="wrong Content-Range"):
        tt.load_file(f"{mock.url}/m")


@pytest.mark.parametrize("mock", ["adlfs"], indirect=True)
def test_azures_long_form_names_the_container_before_its_at_sign(mock):
    url = "abfs://{}@account.dfs.core.windows.net/model/"
    mock.server.files["first/model/model.safetensors"] = tt.save(OLD)
    mock.server.files["first/model/config.json"] = b"{}"
    tensorkeep.convert(url.format("first"), url.format("second"))
    copy = tensorkeep.open(url.format("second"), "pt")
    assert copy.files == [url.format("second") + "model.safetensors"]
    assert_same(copy.load(), OLD)
    assert json.loads(mock.server.files["second/model/config.json"]) == {}

    fs = adlfs.AzureBlobFileSystem("account", **options_for("adlfs", mock.server.url))
    tensorkeep.add_store("abfss", fs)
    assert_same(tensorkeep.open(url.format("first").replace("abfs", "abfss"), "pt").load(), OLD)
    with pytest.raises(SafetensorError, match="is that of 'account'"):
        tensorkeep.open("abfss://first@other.dfs.core.windows.net/model/")
