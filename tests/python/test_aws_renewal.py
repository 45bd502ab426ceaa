"""Keys that expire during a transfer."""

import time

import numpy as np
import pytest
import safetensors.numpy
from moto.server import ThreadedMotoServer

import tensorkeep
from aws_support import machine_with, secret_of, write_program
from remote_support import error_xml, signed_by
from support import assert_same, run_cli
from tensorkeep import SafetensorError
from tensorkeep.numpy import load_file, save_file

SMALL = {"a": np.arange(6.0)}
LARGE = {f"w{at}": np.random.default_rng(at).random(1_200_001) for at in range(3)}
URL = "s3://bucket/m.safetensors"
RENEWABLE = ["web_identity", "role", "container", "pod_identity", "instance"]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    with machine_with(monkeypatch, tmp_path, safetensors.numpy.save(SMALL)) as made:
        made.issuer.numbers_keys = True
        yield made


def expire_all(s3):
    for key, (secret, token, expiry) in list(s3.keys.items()):
        s3.keys[key] = (secret, token, expiry and 1)


def at_second_part(s3, act):
    once = [act]

    def fault(request):
        if request.query.get("partNumber") == "2" and once:
            once.pop()()

    s3.fault = fault


@pytest.mark.parametrize("source", RENEWABLE)
def test_keys_are_renewed_before_the_server_would_refuse_them(machine, source):
    getattr(machine, source)()
    s3, machine.issuer.lifetime = machine.issuer.s3, 0.6
    s3.fault = lambda _: time.sleep(0.35) if len(s3.log) == 1 else None
    # The server goes on taking them, so only the clock can have caused a renewal.
    s3.is_public, s3.refusal = True, lambda _: None
    save_file(LARGE, URL)
    assert signed_by(s3.log[0]) == machine.issuer.issued[0] != signed_by(s3.log[-1])
    assert s3.files["bucket/m.safetensors"] == safetensors.numpy.save(LARGE)


@pytest.mark.parametrize("source", RENEWABLE)
def test_keys_that_are_refused_in_the_middle_are_replaced_once(machine, source):
    getattr(machine, source)()
    s3 = machine.issuer.s3
    at_second_part(s3, lambda: expire_all(s3))
    save_file(LARGE, URL)
    assert len(machine.issuer.issued) == 2
    model = tensorkeep.open(URL)
    expire_all(s3)
    assert_same(model.load(), LARGE)
    assert len(machine.issuer.issued) == 3


@pytest.mark.parametrize(("source", "file"), [("web_identity", "token"), ("pod_identity", "pod")])
def test_a_rotated_token_is_read_again(machine, source, file):
    getattr(machine, source)()
    load_file(URL)
    machine.file(file, "rotated")
    expire_all(machine.issuer.s3)
    load_file(URL)
    assert "rotated" in signed_by(machine.issuer.s3.log[-1])


def test_keys_that_another_program_rotates_in_the_file_are_followed(machine):
    machine.credentials_file()
    s3 = machine.issuer.s3

    def rotate():
        machine.profile(file="credentials", **machine.lasting("rotated"))
        del s3.keys["credentials-default"]

    at_second_part(s3, rotate)
    save_file(LARGE, URL)
    assert signed_by(s3.log[-1]) == "rotated"


@pytest.mark.parametrize(
    ("zone", "hours"), [("Z", 0), ("UTC", 0), ("+00:00", 0), ("+05:30", 5.5), ("-0800", -8)]
)
def test_a_programs_expiry_is_read_in_its_time_zone(machine, zone, hours):
    machine.lasting("process")
    runs = machine.home / "runs"
    code = f"""import datetime, json, time
open({str(runs)!r}, "a").write("x")
seconds = time.time() + {hours} * 3600 + float(sys.argv[1])
expiry = datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc).isoformat()[:-6]
keys = dict(AccessKeyId="process", SecretAccessKey={secret_of("process")!r})
print(json.dumps(keys | dict(Version=1, Expiration=expiry + {zone!r})))"""
    program = write_program(machine.home / "keys", code)
    for lifetime, count in ((1000, 1), (1, 3)):
        machine.profile(credential_process=f"{program} {lifetime}")
        load_file(URL)
        time.sleep(0.55)
        load_file(URL)
        assert len(runs.read_text()) == count


@pytest.mark.parametrize("source", ["container", "instance"])
def test_a_failed_renewal_does_no_harm_while_the_keys_are_good(machine, source):
    getattr(machine, source)()
    machine.issuer.lifetime = 6
    load_file(URL)
    machine.issuer.fault = lambda request: request.reply(403)
    machine.issuer.s3.refusal = lambda _: None
    asked = len(machine.issuer.log)
    time.sleep(3.05)
    assert_same(load_file(URL), SMALL)
    assert len(machine.issuer.log) > asked
    assert signed_by(machine.issuer.s3.log[-1]) == machine.issuer.issued[0]


@pytest.mark.parametrize("fault", [lambda each: each.reply(503), lambda _: time.sleep(1)])
def test_an_instance_that_has_given_keys_is_waited_for(machine, fault):
    machine.instance()
    load_file(URL)
    asked = len(machine.issuer.log)
    machine.issuer.fault = lambda each: len(machine.issuer.log) <= asked + 2 and fault(each)
    expire_all(machine.issuer.s3)
    assert_same(load_file(URL), SMALL)


@pytest.mark.parametrize("source", ["web_identity", "container"])
def test_keys_that_cannot_be_renewed_leave_the_earlier_checkpoint_whole(machine, source):
    getattr(machine, source)()
    s3 = machine.issuer.s3

    def revoke():
        machine.issuer.fault = lambda request: request.reply(403, error_xml("AccessDenied"))
        expire_all(s3)

    at_second_part(s3, revoke)
    with pytest.raises(SafetensorError, match=r"m\.safetensors: .*cannot be renewed") as caught:
        save_file(LARGE, URL)
    assert "hidden" not in str(caught.value)
    machine.issuer.fault = lambda _: False
    assert_same(load_file(URL), SMALL)


def test_keys_that_are_always_refused_end_in_the_servers_answer(machine):
    machine.container()
    machine.issuer.lifetime = -1
    with pytest.raises(SafetensorError, match=r"400 ExpiredToken.*the container's role"):
        load_file(URL)
    assert len(machine.issuer.issued) <= 4


@pytest.mark.parametrize("source", ["web_identity", "role"])
def test_a_role_from_motos_sts_converts_in_motos_s3(machine, source):
    import boto3

    getattr(machine, source)()
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        for service in ("S3", "STS"):
            machine.set(
                f"AWS_ENDPOINT_URL_{service}", "http://{}:{}".format(*server.get_host_and_port())
            )
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket=source.replace("_", "-"), ObjectLockEnabledForBucket=True)
        bucket = source.replace("_", "-")
        client.put_object(Bucket=bucket, Key="in.safetensors", Body=safetensors.numpy.save(LARGE))
        done = run_cli("convert", f"s3://{bucket}/in.safetensors", f"s3://{bucket}/out.safetensors")
        assert done.returncode == 0, done.stderr
        written = client.get_object(Bucket=bucket, Key="out.safetensors")["Body"].read()
        assert_same(safetensors.numpy.load(written), LARGE)
    finally:
        server.stop()
