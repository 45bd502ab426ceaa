"""The set-up that keeps every test away from metadata addresses and cloud hosts."""

import json
import os
import subprocess
import sys
from pathlib import Path

import no_cloud
from remote_support import isolate
from support import run_python

ROOT = Path(__file__).parents[2]
PRINT_ENVIRONMENT = "import json, os; print(json.dumps(dict(os.environ)))"


def test_a_process_that_a_test_starts_has_the_settings(monkeypatch, tmp_path):
    assert json.loads(run_python(PRINT_ENVIRONMENT)).items() >= no_cloud.SETTINGS.items()
    isolate(monkeypatch, tmp_path)
    isolated = json.loads(run_python(PRINT_ENVIRONMENT))
    assert {name for name in no_cloud.SETTINGS if name not in isolated} == {
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
    }


def test_the_role_of_a_container_that_runs_the_tests_is_hidden():
    done = subprocess.run(
        [sys.executable, "-c", f"import conftest; {PRINT_ENVIRONMENT}"],
        cwd=ROOT,
        env=os.environ | {"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": "/v2/credentials"},
        capture_output=True,
        check=True,
    )
    assert "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI" not in json.loads(done.stdout)
