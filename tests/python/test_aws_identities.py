"""Which AWS keys are chosen, beside botocore's choice, and what is said if there are none."""

import itertools
import json
import signal
import subprocess
import threading
import time

import botocore.exceptions
import botocore.session
import numpy as np
import pytest
import safetensors.numpy

import tensorkeep
from aws_support import ROLE, Machine, json_of, machine_with, write_program
from remote_support import Web, error_xml, signed_by
from support import CLI, assert_same, run_cli
from tensorkeep import SafetensorError
from tensorkeep.numpy import load_file

SMALL = {"a": np.arange(6.0)}
URL = "s3://bucket/m.safetensors"
SOURCES = [
    *["variables", "role", "web_identity", "web_identity_in_profile", "single_sign_on"],
    *["credentials_file", "login", "process", "config_file", "ec2_tools_file", "boto_file"],
    *["container", "pod_identity", "instance"],
]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    with machine_with(monkeypatch, tmp_path, safetensors.numpy.save(SMALL)) as made:
        yield made


def our_key(machine):
    try:
        assert_same(load_file(URL), SMALL)
    except SafetensorError as error:
        return None if "No credentials were found" in str(error) else "an error"
    return signed_by(machine.issuer.s3.log[-1])


def botocores_key():
    try:
        found = botocore.session.Session().get_credentials()
        if found and found.method == "sso":
            return "aws-program"
        return found and found.get_frozen_credentials().access_key
    except botocore.exceptions.BotoCoreError as error:
        return "aws-program" if "login" in str(error).lower() else "an error"


def failure():
    with pytest.raises(SafetensorError) as caught:
        load_file(URL)
    assert "hidden" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    "sources", [(), *zip(SOURCES), *itertools.combinations(SOURCES, 2)], ids="+".join
)
def test_of_any_two_sources_botocores_is_chosen(machine, sources):
    for source in sources:
        getattr(machine, source)()
    key = our_key(machine)
    assert key == botocores_key()
    assert (key not in (None, "an error")) == bool(sources)


def role(**settings):
    return lambda machine: machine.profile(role_arn=ROLE + "top", **settings)


def profile(name, **settings):
    return lambda machine: machine.profile(name, **settings)


def variable(name, value):
    return lambda machine: machine.set(name, value)


def in_profile(source, name):
    return lambda machine: getattr(machine, source)(name)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([in_profile("process", "work"), variable("AWS_PROFILE", "work")], "process"),
        ([in_profile("single_sign_on", "work"), variable("AWS_PROFILE", "work")], "aws-program"),
        ([in_profile("process", "work"), Machine.instance], "instance"),
        (
            [Machine.variables, in_profile("process", "w"), variable("AWS_PROFILE", "w")],
            "variables",
        ),
        ([variable("AWS_PROFILE", "absent")], "an error"),
        ([variable("AWS_ACCESS_KEY_ID", "alone"), Machine.instance], "an error"),
        ([variable("AWS_SECRET_ACCESS_KEY", "alone"), Machine.instance], "instance"),
        ([Machine.instance, variable("AWS_EC2_METADATA_DISABLED", "true")], None),
        ([Machine.web_identity, variable("AWS_ROLE_SESSION_NAME", "job")], "web.hidden-pod.job"),
        ([variable("AWS_WEB_IDENTITY_TOKEN_FILE", "/dev/null")], "an error"),
        ([variable("AWS_ROLE_ARN", ROLE + "alone"), Machine.instance], "instance"),
        ([profile("default", aws_access_key_id="alone"), Machine.instance], "an error"),
        ([role(source_profile="b"), in_profile("process", "b")], "top.process"),
        ([role(source_profile="b"), in_profile("config_file", "b")], "top.config-b"),
        (
            [role(source_profile="b"), in_profile("web_identity_in_profile", "b")],
            "top.profile-web.hidden-job",
        ),
        ([role(source_profile="default"), Machine.credentials_file], "top.credentials-default"),
        (
            [
                role(source_profile="b", external_id="id", duration_seconds=900),
                profile("b", role_arn=ROLE + "mid", source_profile="c", role_session_name="me"),
                in_profile("credentials_file", "c"),
                Machine.web_identity,
            ],
            "top.mid.credentials-c.me.id.900",
        ),
        (
            [
                role(source_profile="b"),
                profile("b", role_arn=ROLE + "unused", source_profile="default"),
                in_profile("config_file", "b"),
            ],
            "top.config-b",
        ),
        ([role(credential_source="Ec2InstanceMetadata"), Machine.instance], "top.instance"),
        ([role(credential_source="EcsContainer"), Machine.container], "top.container.hidden-task"),
        ([role(credential_source="Ec2InstanceMetadata")], "an error"),
        ([role(credential_source="Environment")], "an error"),
        ([role(credential_source="Elsewhere")], "an error"),
        ([role(credential_source="EcsContainer", source_profile="default")], "an error"),
        ([role()], "an error"),
        ([role(source_profile="absent")], "an error"),
        ([role(source_profile="default")], "an error"),
        ([role(source_profile="b"), profile("b", region="us-east-1")], "an error"),
        (
            [role(source_profile="b"), profile("b", role_arn=ROLE + "b", source_profile="default")],
            "an error",
        ),
    ],
)
def test_profiles_are_followed_as_botocore_follows_them(machine, steps, expected):
    for step in steps:
        step(machine)
    assert our_key(machine) == botocores_key() == expected


def test_a_role_with_mfa_or_on_top_of_single_sign_on_asks_the_aws_program(machine):
    machine.single_sign_on("portal")
    role(source_profile="portal")(machine)
    assert our_key(machine) == "top.aws-program"
    machine.install_aws()
    machine.profile(mfa_serial="arn:aws:iam::123456789012:mfa/someone")
    assert our_key(machine) == "aws-program"


@pytest.mark.parametrize("source", ["web_identity", "role", "container", "instance"])
def test_keys_are_fetched_once_for_all_calls_and_threads(machine, source):
    getattr(machine, source)()
    threads = [threading.Thread(target=load_file, args=[URL]) for _ in range(8)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert (len(machine.issuer.issued), len(machine.issuer.s3.log)) == (1, 8)


def test_with_no_keys_the_error_says_where_it_looked_and_the_look_up_is_made_once(machine):
    message = failure()
    for place in (
        "AWS_ACCESS_KEY_ID",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        f"'default' in {machine.home}/.aws/credentials and {machine.home}/.aws/config",
        "AWS_CONTAINER_CREDENTIALS",
        "EC2 instance",
    ):
        assert place in message
    asked = len(machine.issuer.log)
    failure()
    machine.issuer.s3.is_public = True
    assert_same(load_file(URL), SMALL)
    assert len(machine.issuer.log) == asked == 2


def test_a_metadata_service_that_never_answers_is_given_up_once(machine):
    never = threading.Event()
    machine.issuer.fault = lambda _: never.wait(60)
    machine.issuer.s3.is_public = True
    for _ in range(3):
        assert_same(load_file(URL), SMALL)
    assert [each.method for each in machine.issuer.log] == ["PUT", "GET"]
    never.set()


def test_no_sign_request_looks_nothing_up(machine):
    machine.instance()
    machine.set("AWS_NO_SIGN_REQUEST", "1")
    assert "Unset AWS_NO_SIGN_REQUEST" in failure()
    assert machine.issuer.log == []


@pytest.mark.parametrize(("is_allowed", "expected"), [("false", "instance"), ("true", None)])
def test_an_instance_that_gives_no_session_is_asked_without_one(machine, is_allowed, expected):
    machine.instance()
    machine.issuer.needs_session = False
    machine.issuer.fault = lambda request: request.command == "PUT" and request.reply(403)
    machine.set("AWS_EC2_METADATA_V1_DISABLED", is_allowed)
    assert our_key(machine) == expected


@pytest.mark.parametrize(
    ("source", "status", "body"),
    [
        ("instance", 429, ""),
        ("instance", 503, ""),
        ("container", 503, ""),
        ("web_identity", 400, error_xml("Throttling")),
    ],
)
def test_a_busy_service_is_asked_again(machine, source, status, body):
    getattr(machine, source)()
    machine.issuer.fault = lambda each: len(machine.issuer.log) == 1 and each.reply(status, body)
    assert our_key(machine) == machine.issuer.issued[0]


@pytest.mark.parametrize("source", ["instance", "container"])
def test_a_proxy_does_not_see_the_machines_own_services(machine, source):
    getattr(machine, source)()
    with Web() as proxy:
        machine.set("http_proxy", proxy.url)
        failure()
    assert len(machine.issuer.issued) == 1
    assert {each.path.partition("/bucket")[0] for each in proxy.log} == {machine.issuer.s3.url}


@pytest.mark.parametrize("source", ["web_identity", "container", "instance"])
def test_a_redirect_from_a_source_of_keys_is_not_followed(machine, source):
    getattr(machine, source)()
    with Web() as other:
        machine.issuer.fault = lambda each: each.reply(307, headers={"Location": other.url})
        failure()
    assert other.log == []


def test_a_refusal_by_sts_has_its_words_and_not_the_token(machine):
    machine.web_identity()
    words = error_xml("AccessDenied", "Not authorized with hidden-pod.")
    machine.issuer.fault = lambda request: request.reply(403, words)
    assert f"""'{ROLE}web': it answered 403 AccessDenied: "Not authorized with ***".""" in failure()
    (machine.home / "token").unlink()
    assert "token', is missing or empty" in failure()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("print('hidden'); sys.exit(1)", "failed, and its reason is on standard error"),
        ("print('hidden')", "did not give AWS keys as JSON"),
        ("""print('{"AccessKeyId": ["hidden"]}')""", "did not give AWS keys as JSON"),
        ("""print('{"Version": 2}')""", "JSON of version 1"),
        ("""print('{"AccessKeyId": "hidden"}')""", "lack the secret access key"),
        (f"print({json_of('a' + chr(10) + 'hidden')!r})", "have a line break"),
        (f'print({json_of("a")[:-1]!r}, \', "Expiration": "hidden"}}\')', "not a time in ISO"),
        ("while True: print('hidden' * 999)", "failed"),
    ],
)
def test_a_program_that_gives_no_keys_is_named_and_its_output_is_not(machine, code, message):
    program = write_program(machine.home / "keys", code)
    machine.profile(credential_process=f"{program} --password hidden")
    assert message in failure()
    assert "keys' of the AWS profile 'default'" in failure()


def test_single_sign_on_says_what_to_install_or_to_run(machine):
    machine.single_sign_on()
    write_program(machine.home / "bin/aws", "sys.exit('Token has expired')")
    said = run_cli("inspect", URL).stderr
    assert "Token has expired" in said
    assert "Run `aws sso login --profile default`" in said
    (machine.home / "bin/aws").unlink()
    assert "AWS's CLI on the PATH" in failure()


def test_a_program_that_leaves_an_agent_running_is_not_waited_for(machine):
    machine.lasting("process")
    agent = f"while os.path.exists({str(machine.home / 'keys')!r}): time.sleep(0.05)"
    code = f"import os, time\nif os.fork(): print({json_of('process')!r}); sys.exit()\n{agent}"
    machine.profile(credential_process=write_program(machine.home / "keys", code))
    assert our_key(machine) == "process"
    (machine.home / "keys").unlink()


def test_ctrl_c_ends_the_wait_for_a_program(machine):
    started = machine.home / "started"
    code = f"import time\nopen({str(started)!r}, 'w')\ntime.sleep(100)"
    machine.profile(credential_process=write_program(machine.home / "keys", code))
    with subprocess.Popen(
        [CLI, "convert", URL, machine.home / "out"], stderr=subprocess.PIPE
    ) as cli:
        while not started.exists() and cli.poll() is None:
            time.sleep(0.01)
        cli.send_signal(signal.SIGINT)
        cli.communicate(timeout=20)  # which also waits for the program, as it holds the pipe
    assert cli.returncode == -signal.SIGINT


def test_a_models_files_choose_no_program_keys_or_endpoint(machine, monkeypatch):
    machine.variables()
    model = machine.home / "model"
    ran = machine.home / "ran"
    program = write_program(machine.home / "planted", f"open({str(ran)!r}, 'w')")
    with Web() as other:
        settings = {"endpoint_url": other.url, "credential_process": str(program)}
        (model / ".aws").mkdir(parents=True)
        (model / ".aws/config").write_text(
            "\n".join(["[default]", *map("=".join, settings.items())])
        )
        (model / "config.json").write_text(json.dumps(settings | {"storage_options": settings}))
        safetensors.numpy.save_file(SMALL, model / "model.safetensors", settings)
        machine.issuer.s3.add_folder("bucket/in", model)
        monkeypatch.chdir(model)
        tensorkeep.convert("s3://bucket/in/", "s3://bucket/out/")
        for shard in ("s3://bucket/m.safetensors", f"{other.url}/m.safetensors"):
            index = json.dumps({"weight_map": {"a": shard}}).encode()
            machine.issuer.s3.files["bucket/set/model.safetensors.index.json"] = index
            with pytest.raises(SafetensorError, match="inside its folder"):
                tensorkeep.open("s3://bucket/set/")
    assert (other.log, ran.exists()) == ([], False)
