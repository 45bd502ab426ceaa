"""Run every command, option and choice that the installed program's help lists, and print JSON."""

import json
import re
import tempfile
from pathlib import Path

from cli_runs import make_inputs, run, types_in

# With which each command succeeds.
OPERANDS = {
    "inspect": "a.safetensors",
    "verify": "summed.safetensors",
    "hash": "a.safetensors",
    "convert": "model out/",
    "split": "model out/ --plan plan.json",
    "scan": "harmless.pt",
    "diff": "a.safetensors a.safetensors",
    "metadata": "own.safetensors",
    "formats": "",
    "completions": "bash",
}
# For each option that takes a value and whose help lists no choices.
VALUES = {
    "--atol": "1e-3",
    "--decimal": "point",
    "--dtype": "bf16",
    "--exclude": "'*.norm.*'",
    "--get": "author",
    "--header": "yes",
    "--include": "'model.*'",
    "--index": "no",
    "--keep-float": "'*.norm.*' --quantize fp8",
    "--limit": "tensors=100",
    "--max-bytes": "1GB",
    "--max-shard-size": "1KB",
    "--metadata": "key=value",
    "--pp": "1",
    "--quantize": "fp8",
    "--remove": "author",
    "--rename": "^model.=",
    "--root": "model",
    "--rtol": "1e-3",
    "--separator": "comma",
    "--set": "key=value",
    "--stages": "1",
    "--threads": "2",
    "--tp": "2",
    "--world-size": "2",
}
DTYPES = """f64 f32 f16 bf16 fp64 fp32 fp16 F16 BF16 float64 float32 float16 bfloat16 f8_e4m3
    f8_e5m2 f8_e4m3fnuz f8_e5m2fnuz f8_e8m0 fp8_e4m3 float8_e4m3fn float8_e5m2"""
GGUF_TYPES = "F32 F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q4_K_S Q4_K_M Q5_K_S Q5_K_M Q6_K q8_0"
LIMITS = "header_bytes=999 tensors=9 rank=9 nesting=9 pickle_steps=9 expansion=9 line_bytes=9"
# Values that the help does not list as choices.
UNLISTED_CHOICES = {
    "convert model out/ --dtype {}": DTYPES.split(),
    "convert model out/ --quantize {}": ["fp8", "fp8-block", "mxfp4", "nf4"],
    "convert a.gguf out.gguf --quantize {}": GGUF_TYPES.split(),
    "convert model out/ --max-shard-size {}": ["1024", "500M", "5GB", "'1.5 GiB'"],
    "inspect a.safetensors --limit {}": LIMITS.split(),
    "inspect a.safetensors --separator {}": ["tab", "space", "comma", "semicolon", "'|'"],
    "inspect a.safetensors --decimal {}": ["point", "comma", ".", ","],
    "inspect table.csv --header yes --index {}": ["yes", "no"],
    "inspect a.safetensors --header {}": ["yes", "no"],
    "completions {}": ["bash", "zsh", "fish"],
}
# Together, these print every JSON field, and every null that stands for one.
REPORTS = """\
inspect --json --stats a.safetensors
inspect --json --stats nan.safetensors
inspect --json harmless.pt
inspect --json fp8
convert --json unsafe.pt out.safetensors
convert --json model out/ --quantize nf4
diff --json a.safetensors b.safetensors
diff --json a.safetensors row.safetensors
diff --json a.safetensors nan.safetensors
scan --json unsafe.pt
scan --json cut.pkl
scan --json unknown.dat
metadata --json a.safetensors --get author
metadata --json b.safetensors"""
# Scripts read all that these print.
TEXTS = """\
hash a.safetensors harmless.pt
metadata a.safetensors --get author"""
OUTCOMES = """\

--help
-h
--version
unknown-command
inspect --unknown-option a.safetensors
inspect absent.safetensors
inspect cut.safetensors
inspect a.safetensors --threads 0
inspect a.safetensors --limit tensors=1
inspect a.safetensors --max-bytes many
inspect a.safetensors --format unknown
verify a.safetensors summed.safetensors
verify cut.safetensors a.safetensors
verify a.safetensors --require-checksums
hash absent.safetensors
convert a.safetensors own.safetensors
convert a.safetensors own.safetensors --force
convert a.safetensors out.safetensors --include absent
convert a.safetensors out.safetensors --dtype unknown
convert model out/ --include '*.mlp.*' --include '*.norm.*' --metadata a=1 --metadata b=2
convert model out/ --exclude '*.norm.*' --exclude '*.norm.weight' --rename mlp=a --rename up=b
convert model out/ --quantize fp8 --keep-float '*.norm.*' --keep-float '*.norm.weight'
convert ranks out.safetensors
split model ranks/ --plan plan.json
split model ranks/ --plan plan.json --force
split model out/ --plan plan.json --tp 3
split model out/ --plan plan.json --tp 0
scan harmless.pt unsafe.pt
diff a.safetensors b.safetensors
diff a.safetensors b.safetensors --atol=-1
diff a.safetensors fp8 --dequantize --atol 0.1
metadata a.safetensors --get absent
metadata own.safetensors --set a=1 --set b=2 --remove author --remove format
completions unknown-shell"""


def lines_for(command, usage):
    operands = OPERANDS[command]
    yield from dict.fromkeys([command, f"{command} {operands}".strip()])
    for names, value in re.findall(r"^  (-\S+)(?: (\S+))?", usage, re.MULTILINE):
        listed = re.search(r"\{(.*)\}", value)
        for name in names.split(","):
            # Before the operands, an option that took one value more would swallow a file.
            if not value:
                yield f"{command} {name} {operands}".strip()
                continue
            yield f"{command} {operands} {name}"
            if name not in operands:
                for each in listed[1].split(",") if listed else [VALUES[name]]:
                    yield f"{command} {name} {each} {operands}"


def all_lines(folder):
    listing = run("--help", folder).stdout.partition("Subcommands:")[2]
    for command in re.findall(r"^  (\w+)", listing, re.MULTILINE):
        yield from lines_for(command, run(f"{command} --help", folder).stdout)
    for line, choices in UNLISTED_CHOICES.items():
        yield from map(line.format, choices)
    yield from f"{OUTCOMES}\n{REPORTS}\n{TEXTS}".splitlines()


def describe(folder):
    runs = {line: run(line, folder) for line in all_lines(folder)}
    reports = {line: types_in(done.stdout) for line, done in runs.items() if "--json" in line}
    # A fraction that happens to be whole is printed as an integer.
    fractions = {path for types in reports.values() for path in types if "float" in types[path]}
    for line, done in runs.items():
        entry = {"status": done.returncode}
        if line in TEXTS.splitlines():
            entry["text"] = done.stdout
        for path, kinds in reports.get(line, {}).items():
            is_fraction = path in fractions and kinds & {"int", "float"}
            entry.setdefault("json", {})[path] = sorted(
                kinds | {"int", "float"} if is_fraction else kinds
            )
        yield line, entry


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make_inputs(Path(scratch))
        rows = [f"{json.dumps(line)}: {json.dumps(each)}" for line, each in describe(Path(scratch))]
    print("{\n" + ",\n".join(rows) + "\n}")
