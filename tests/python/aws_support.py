"""Loopback stand-ins for what gives out AWS keys: STS, a container's agent and EC2's metadata."""

import contextlib
import json
import re
import sys
import time
from datetime import datetime, timezone
from urllib.parse import parse_qsl

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from remote_support import S3, Web, error_xml, isolate, signed_by

ROLE = "arn:aws:iam::123456789012:role/"


def secret_of(key):
    return f"hidden-secret/{key}"


def expiry_text(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds")


def json_of(key, token=None, expiry=None, token_name="SessionToken"):
    keys = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": secret_of(key)}
    keys |= {token_name: token} if token else {}
    return json.dumps(keys | ({"Expiration": expiry_text(expiry)} if expiry else {}))


def write_program(file, code):
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"#!{sys.executable} -S\nimport sys\n{code}\n")
    file.chmod(0o755)
    return file


class Issuer(Web):
    """The ID of each key says how it was got. `s3` takes the keys until they expire."""

    def __init__(self, s3):
        super().__init__()
        self.s3, self.lifetime, self.issued = s3, 3600, []
        #: Whether keys that are got in the same way differ.
        self.numbers_keys = False
        self.has_instance_role, self.needs_session = False, True

    def issue(self, way):
        key = f"{way}~{len(self.issued)}" if self.numbers_keys else way
        self.issued.append(key)
        self.s3.keys[key] = (secret_of(key), f"hidden-token/{key}", time.time() + self.lifetime)
        return key, *self.s3.keys[key][1:]

    def answer(self, request):
        if request.command == "POST":
            return self.assume(request)
        if request.name == "container":
            way = f"container.{request.headers['Authorization']}"
            return request.reply(200, json_of(*self.issue(way), "Token"))
        return self.metadata(request)

    def metadata(self, request):
        if request.command == "PUT":
            has_lifetime = "x-aws-ec2-metadata-token-ttl-seconds" in request.headers
            return request.reply(200 if has_lifetime else 400, "session==")
        if self.needs_session and request.headers["x-aws-ec2-metadata-token"] != "session==":
            return request.reply(401)
        role = request.name.removeprefix("latest/meta-data/iam/security-credentials/")
        if not self.has_instance_role or role not in ("", "node"):
            return request.reply(404)
        return request.reply(200, json_of(*self.issue("instance"), "Token") if role else "node")

    def is_signed_rightly(self, request):
        scope, names, signature = re.findall(r"=([^, ]+)", request.headers["Authorization"])
        key, _, region, service, _ = scope.split("/")
        headers = {name: request.headers[name] for name in names.split(";")}
        signed = AWSRequest("POST", self.url + request.path, headers, request.body)
        signed.context["timestamp"] = request.headers["x-amz-date"]
        signer = SigV4Auth(Credentials(key, secret_of(key)), "sts", region)
        text = signer.string_to_sign(signed, signer.canonical_request(signed))
        return service == "sts" and signature == signer.signature(text, signed)

    def assume(self, request):
        form = dict(parse_qsl(request.body.decode()))
        action = form["Action"]
        if action == "AssumeRole" and not self.is_signed_rightly(request):
            return request.reply(403, error_xml("SignatureDoesNotMatch"))
        session = form["RoleSessionName"]
        way = [
            form["RoleArn"].removeprefix(ROLE),
            signed_by(request) or form["WebIdentityToken"].strip(),
            *[form[name] for name in ("ExternalId", "DurationSeconds") if name in form],
            *([] if session.startswith(("botocore-", "tensorkeep-")) else [session]),
        ]
        key, token, expiry = self.issue(".".join(way))
        return request.reply(
            200,
            f"<{action}Response><{action}Result><Credentials><AccessKeyId>{key}</AccessKeyId>"
            f"<SecretAccessKey>{secret_of(key)}</SecretAccessKey>"
            f"<SessionToken>{token}</SessionToken><Expiration>{expiry_text(expiry)}</Expiration>"
            f"</Credentials></{action}Result></{action}Response>",
        )


class Machine:
    """A home folder and variables, in which each method sets up one source of keys."""

    def __init__(self, monkeypatch, home, issuer):
        self.set, self.home, self.issuer = monkeypatch.setenv, home, issuer
        self.sections = {"config": {}, "credentials": {}}
        (home / ".aws").mkdir()
        self.set("AWS_ENDPOINT_URL_S3", issuer.s3.url)
        self.set("AWS_ENDPOINT_URL_STS", issuer.url)
        self.set("AWS_EC2_METADATA_SERVICE_ENDPOINT", issuer.url)
        self.set("AWS_EC2_METADATA_DISABLED", "false")
        self.set("AWS_DEFAULT_REGION", "us-east-1")
        # The user's own `aws` is never run.
        self.set("PATH", str(home / "bin"))

    def profile(self, name="default", file="config", **settings):
        title = f"profile {name}" if file == "config" and name != "default" else name
        self.sections[file].setdefault(title, {}).update(settings)
        lines = []
        for each, section in self.sections[file].items():
            lines += [f"[{each}]", *[f"{key} = {value}" for key, value in section.items()]]
        (self.home / ".aws" / file).write_text("\n".join(lines))

    def lasting(self, key):
        self.issuer.s3.keys[key] = (secret_of(key), None, None)
        return {"aws_access_key_id": key, "aws_secret_access_key": secret_of(key)}

    def file(self, name, text):
        (self.home / name).write_text(text)
        return str(self.home / name)

    def variables(self):
        for name, value in self.lasting("variables").items():
            self.set(name.upper(), value)

    def web_identity(self):
        self.set("AWS_WEB_IDENTITY_TOKEN_FILE", self.file("token", "hidden-pod\n"))
        self.set("AWS_ROLE_ARN", ROLE + "web")

    def web_identity_in_profile(self, name="default"):
        token = self.file("other token", "hidden-job")
        self.profile(name, web_identity_token_file=token, role_arn=ROLE + "profile-web")

    def role(self):
        self.credentials_file("base")
        self.profile(role_arn=ROLE + "assumed", source_profile="base")

    def credentials_file(self, name="default"):
        self.profile(name, "credentials", **self.lasting(f"credentials-{name}"))

    def config_file(self, name="default"):
        self.profile(name, **self.lasting(f"config-{name}"))

    def process(self, name="default"):
        self.lasting("process")
        code = f"assert sys.argv[1:] == ['a b', '$HOME', 'c\"d']\nprint({json_of('process')!r})"
        program = write_program(self.home / "my tools/keys", code)
        self.profile(name, credential_process=f'"{program}" a\\ b  \'$HOME\' "c\\"d"')

    def install_aws(self, name="default"):
        self.lasting("aws-program")
        wanted = f"configure export-credentials --profile {name} --format process".split()
        code = f"assert sys.argv[1:] == {wanted}\nprint({json_of('aws-program')!r})"
        write_program(self.home / "bin/aws", code)

    def single_sign_on(self, name="default"):
        self.install_aws(name)
        portal = {"sso_start_url": self.issuer.url, "sso_region": "us-east-1"}
        self.profile(name, sso_account_id="1", sso_role_name="Reader", **portal)

    def login(self):
        self.install_aws()
        self.profile(login_session="arn:aws:iam::123456789012:user/someone")

    def boto_file(self):
        lines = [f"{name} = {value}" for name, value in self.lasting("boto").items()]
        self.set("BOTO_CONFIG", self.file("boto", "\n".join(["[Credentials]", *lines])))

    def ec2_tools_file(self):
        key, secret = self.lasting("ec2-tools").values()
        text = f"AWSAccessKeyId={key}\nAWSSecretKey={secret}\n"
        self.set("AWS_CREDENTIAL_FILE", self.file("ec2", text))

    def container(self):
        self.set("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{self.issuer.url}/container")
        self.set("AWS_CONTAINER_AUTHORIZATION_TOKEN", "hidden-task")

    def pod_identity(self):
        self.set("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{self.issuer.url}/container")
        self.set("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", self.file("pod", "hidden-agent"))

    def instance(self):
        self.issuer.has_instance_role = True


@contextlib.contextmanager
def machine_with(monkeypatch, home, model):
    """A machine with no keys yet, whose bucket has `model` as m.safetensors."""
    isolate(monkeypatch, home)
    monkeypatch.setenv("TENSORKEEP_RETRIES", "1")
    with S3() as s3, Issuer(s3) as issuer:
        s3.files["bucket/m.safetensors"] = model
        yield Machine(monkeypatch, home, issuer)
