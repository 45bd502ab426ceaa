import os
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
_USERS_ENVIRONMENT = dict(os.environ)
sys.path.append(str(HERE.parent / "python"))


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """The ranks use the CPU, keep their caches here, and reach only loopback."""
    from remote_support import isolate

    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, tmp_path_factory.mktemp("home"))
        variables = {
            "VLLM_TARGET_DEVICE": "cpu",
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_NO_USAGE_STATS": "1",
            "SGLANG_USE_CPU_ENGINE": "1",
            "SGLANG_HOST_IP": "127.0.0.1",
            "SGLANG_CPU_OMP_THREADS_BIND": "0|0",
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
        }
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.setenv("PYTHONPATH", str(HERE), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    from tiny_models import write_all

    write_all(root := tmp_path_factory.mktemp("models"))
    return root


@pytest.fixture
def real_hub(monkeypatch):
    """New processes reach the Hub, and its cache, as the user's do."""
    monkeypatch.delenv("HF_ENDPOINT")
    for name, value in _USERS_ENVIRONMENT.items():
        if name.startswith(("HF_", "HOME", "XDG_")) or name.lower().endswith("_proxy"):
            monkeypatch.setenv(name, value)


@pytest.fixture
def web(models):
    from remote_support import Web

    with Web() as server:
        server.add_folder("models", models)
        yield server
