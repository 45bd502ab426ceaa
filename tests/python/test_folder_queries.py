"""A folder's URL with a query, as Azure's shared access signatures have."""

import json

import pytest
import torch

import tensorkeep
from adapter_support import train_adapter
from quantized_support import tiny_model
from remote_support import Web, isolate
from support import assert_same, run_cli
from tensorkeep.torch import load_rank, save_file, save_sharded

TENSORS = {f"w{at}": torch.full((4, 4), float(at)) for at in range(3)}
SIGNATURE = "?sv=2024-11-04&sr=c&sp=r&sig=hidden%2Fmore%3D"


@pytest.fixture(params=[SIGNATURE, "?token=hidden/more"])
def web(monkeypatch, tmp_path, request):
    isolate(monkeypatch, tmp_path)
    with Web() as server:
        server.query = request.param
        server.fault = lambda each: (
            not each.path.endswith(server.query)
            and each.reply(403, each.path, {"x-ms-error-code": "AuthenticationFailed"})
        )
        yield server


def published(web, folder):
    web.add_folder(f"container/{folder.name}", folder)
    return f"{web.url}/container/{folder.name}/{web.query}"


def files_in(folder):
    return {each.relative_to(folder): each.read_bytes() for each in folder.rglob("*.*")}


def assert_converts_as_from_disk(web, folder, *options):
    outputs = [folder.with_name("from-disk"), folder.with_name("from-url")]
    for source, output in zip([folder, published(web, folder)], outputs, strict=True):
        done = run_cli("convert", source, f"{output}/", "--dtype", "f16", "--json", *options)
        assert done.returncode == 0, done.stderr
        assert "hidden" not in done.stdout + done.stderr
    assert files_in(outputs[0]) == files_in(outputs[1])
    assert all(each.path.endswith(web.query) for each in web.log)


def test_shards_configs_and_an_adapter_inherit_it(web, tmp_path):
    tiny_model(tmp_path / "whole")
    tensorkeep.convert(tmp_path / "whole", tmp_path / "a b", max_shard_size="200kB")
    train_adapter(tmp_path / "whole", tmp_path / "lora", target_modules=["q_proj"])
    url = published(web, tmp_path / "a b").replace(" ", "%20")
    assert_same(load_rank(url, None, 1, 2), load_rank(tmp_path / "a b", None, 1, 2))
    assert_converts_as_from_disk(
        web, tmp_path / "whole", "--adapter", published(web, tmp_path / "lora")
    )


def test_a_pipelines_components_inherit_it(web, tmp_path):
    for component in ("unet", "vae"):
        (inner := tmp_path / "pipeline" / component).mkdir(parents=True)
        (inner / "config.json").write_text('{"_diffusers_version": "0.43.0"}')
        save_file(TENSORS, inner / "diffusion_pytorch_model.safetensors")
    index = {"unet": ["diffusers", "UNet2DModel"], "vae": ["diffusers", "AutoencoderKL"]}
    (tmp_path / "pipeline/model_index.json").write_text(json.dumps(index))
    assert_converts_as_from_disk(web, tmp_path / "pipeline")


def test_no_command_repeats_it(web, tmp_path):
    save_sharded(TENSORS, tmp_path / "one")
    save_sharded({"w0": torch.ones(2), "extra": torch.ones(2)}, tmp_path / "two")
    one, two = (published(web, tmp_path / name) for name in ("one", "two"))
    (tmp_path / "plan.json").write_text('{"*": 0}')
    for at, command in enumerate(
        [
            ["inspect", one],
            ["diff", one, two],
            ["scan", one],
            ["merge", one, two, "--output", "out/"],
            ["convert", one, "out.pt", "--to-torch"],
            ["convert", one, "out.gguf"],
            ["convert", one, "out/", "--adapter", two],
            ["split", one, "out/", "--tp", 2, "--plan", tmp_path / "plan.json"],
        ]
    ):
        (here := tmp_path / str(at)).mkdir()
        done = run_cli(*command, cwd=here)
        assert done.returncode in (0, 1), done.stderr
        assert "denies access" not in done.stderr
        assert "hidden" not in done.stdout + done.stderr + str(files_in(here))


def test_a_file_passes_on_only_a_signature_that_covers_its_folder(web, tmp_path):
    save_sharded(TENSORS, tmp_path / "set", max_shard_size=64)
    index = published(web, tmp_path / "set").replace("/?", "/model.safetensors.index.json?")
    if web.query == SIGNATURE:
        assert_same(tensorkeep.open(index, "pt").load(), TENSORS)
    else:
        with pytest.raises(tensorkeep.SafetensorError, match="denies access"):
            tensorkeep.open(index)


def test_an_expired_signature_is_refused_in_azures_words_and_not_repeated(web, tmp_path):
    save_sharded(TENSORS, tmp_path / "set")
    said = run_cli("inspect", published(web, tmp_path / "set") + "old").stderr
    assert "denies access (403 AuthenticationFailed)" in said
    assert "hidden" not in said


def test_it_does_not_follow_a_redirect_to_another_host(web, tmp_path):
    save_sharded(TENSORS, tmp_path / "set")
    with Web() as other:
        other.add_folder("container/set", tmp_path / "set")
        web.fault = lambda each: each.reply(302, headers={"Location": f"{other.url}/{each.name}"})
        assert_same(tensorkeep.open(published(web, tmp_path / "set"), "pt").load(), TENSORS)
    assert not any("hidden" in each.path + str(each.headers) for each in other.log)
