"""`scan` finds code in graphs and configs, and passes ordinary ones."""

import json
import shutil
from fnmatch import fnmatchcase

import pytest
import scipy.io
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorkeep
from code_stand_ins import (
    EXPECTED,
    FIXTURES,
    PICKLED,
    STAND_INS,
    keras_file,
    keras_layer,
    safetensors_file,
    text_file,
)
from support import FORMAT_FIXTURES


def found_in(path):
    reports = tensorkeep.scan(path)
    assert [report.error for report in reports if report.error] == []
    return {f"{each.kind}:{each.name}" for report in reports for each in report.findings} | {
        f"import:{each.name}" for report in reports for each in report.imports if not each.harmless
    }


def verdicts(path, **options):
    return {report.verdict for report in tensorkeep.scan(path, **options)}


@pytest.mark.parametrize("name", STAND_INS)
def test_a_stand_in_fails_until_its_names_are_allowed(name, tmp_path):
    path = STAND_INS[name](tmp_path)
    found = found_in(path)
    assert any(fnmatchcase(each, EXPECTED[name]) for each in found), found
    assert "failed" in verdicts(path)
    assert all(each.loader for report in tensorkeep.scan(path) for each in report.findings)
    assert "failed" not in verdicts(path, allow=[each.partition(":")[2] for each in found])


@pytest.mark.parametrize("path", sorted((FIXTURES / "ordinary").iterdir()), ids=lambda p: p.name)
def test_an_ordinary_model_passes(path):
    assert found_in(path) == set()
    assert "passed" in verdicts(path)


@pytest.mark.parametrize("name", ["caffe", "executorch", "tensorflow"])
def test_the_fixtures_of_other_tests_have_no_code(name):
    reports = tensorkeep.scan(FORMAT_FIXTURES / name)
    assert [each for report in reports for each in report.findings] == []
    assert any(len(report.checks) > 1 for report in reports)


def test_allowing_one_lambda_allows_no_other(tmp_path):
    def names(**function):
        layer = keras_layer("Lambda", function={"class_name": "__lambda__", "config": function})
        return found_in(keras_file(layer)(tmp_path))

    found = [names(code="AA"), names(code="AB"), names(code="AA", defaults=["x"])]
    assert len(set.union(*found)) == 3
    assert names(code="AA") == found[0]


def function(name, module="builtins", **more):
    return {"class_name": "function", "module": module, "config": name, **more}


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (keras_layer("Dense", activation=function("print")), "keras_import:builtins.print"),
        (keras_layer("Dense", activation=function("relu", "own")), "keras_import:own.relu"),
        (
            keras_layer("Dense", activation=function("relu", registered_name="own")),
            "keras_import:own",
        ),
        (keras_layer("Dense", "own"), "keras_import:own.Dense"),
        (keras_layer("Dense") | {"registered_name": "own>Dense"}, "keras_custom_class:own>Dense"),
        (keras_layer("Lambda", function=function("relu")), "keras_lambda:keras.Lambda.relu"),
        (
            keras_layer("InstanceMethod", attr_name="__init__"),
            "keras_function:tf.RaggedTensor.__init__",
        ),
        (
            keras_layer("TensorFlowOpLayer", node_def={"op": "ReadFile"}),
            "tensorflow_operation:tf.raw_ops.ReadFile",
        ),
        (keras_layer("GemmaBackbone", "keras_hub.src.models.gemma.gemma_backbone"), None),
        (keras_layer("StringLookup", vocabulary=["a", "b"]), None),
    ],
)
def test_keras_objects_are_judged_wherever_they_lie(layer, expected, tmp_path):
    wrapped = keras_layer("TimeDistributed", layer=layer)
    for content in (wrapped, [{"any": wrapped}]):
        assert found_in(text_file("config.json", content)(tmp_path)) == {expected} - {None}


def field(number, *parts):
    payload = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    size, header = len(payload), bytes([number << 3 | 2])
    while size >= 128:
        header, size = header + bytes([size & 127 | 128]), size >> 7
    return header + bytes([size]) + payload


def node(name, operation, *inputs, **attributes):
    entries = [field(5, field(1, key), field(2, value)) for key, value in attributes.items()]
    return field(1, field(1, name), field(2, operation), *(field(3, x) for x in inputs), *entries)


def constant(name, text):
    return node(name, "Const", value=field(8, b"\x08\x07", field(8, text)))


def with_graph(tmp_path, *nodes):
    """A real SavedModel, and a second meta graph with a saver and these nodes."""
    path = shutil.copytree(FIXTURES / "ordinary" / "prints", tmp_path / "model")
    graph = field(2, node("fed", "Placeholder")) + field(2, *nodes)
    with (path / "saved_model.pb").open("ab") as file:
        file.write(field(2, graph, field(3, field(1, "fed:0"))))
    return path / "saved_model.pb"


def saving_function(call_input):
    body = field(3, field(1, "save"), field(2, "SaveV2"), field(3, "prefix"))
    signature = field(1, field(1, "traced_save"), field(2, field(1, "prefix")))
    call = node("call", "StatefulPartitionedCall", call_input, f=field(10, field(1, "traced_save")))
    return [constant("own", "elsewhere"), call, field(2, field(1, signature, body))]


@pytest.mark.parametrize(
    ("nodes", "passes"),
    [
        ([node("save", "SaveV2", "fed")], True),
        ([constant("own", "elsewhere"), node("save/SaveV2", "SaveV2", "own")], False),
        *[
            (
                [
                    constant("end", end),
                    node("path", "StringJoin", "fed", "end", separator=field(2, separator)),
                    node("save", "SaveV2", "path:0"),
                ],
                passes,
            )
            for end, separator, passes in [
                ("_temp/part", "", True),
                ("_temp/../../part", "", False),
                ("_temp/part", "/../", False),
            ]
        ],
        ([node("loop", "Identity", "loop"), node("save", "SaveV2", "loop")], False),
        (saving_function("fed"), True),
        (saving_function("own"), False),
        ([*saving_function("fed"), node("direct", "traced_save", "own")], False),
    ],
)
def test_a_saver_passes_only_at_the_loaders_path(nodes, passes, tmp_path):
    expected = set() if passes else {"tensorflow_operation:tf.raw_ops.SaveV2"}
    assert found_in(with_graph(tmp_path, *nodes)) == expected


@pytest.mark.parametrize("name", ["frozen.pb", "custom.onnx"])
def test_a_group_that_protobuf_skips_hides_nothing(name, tmp_path):
    group = bytes([15 << 3 | 3, 1 << 3, 1, 15 << 3 | 4])
    path = text_file(name, group + (FIXTURES / "found" / name).read_bytes())(tmp_path)
    assert found_in(path) == {EXPECTED[name]}


def test_a_function_cannot_pose_as_an_operation(tmp_path):
    library = field(2, field(1, field(1, field(1, "ReadFile"))))
    path = with_graph(tmp_path, node("read", "ReadFile"), library)
    assert found_in(path) == {"tensorflow_operation:tf.raw_ops.ReadFile"}


def test_a_flex_operator_is_judged_by_its_node_and_not_its_name(tmp_path):
    data = (FIXTURES / "found" / "flex.tflite").read_bytes()
    renamed = data.replace(b"FlexReadFile", b"FlexIdentity")
    assert renamed != data
    path = text_file("a.tflite", renamed)(tmp_path)
    assert found_in(path) == {"tensorflow_operation:tf.raw_ops.ReadFile"}


def test_an_onnx_graph_that_is_given_twice_is_merged(tmp_path):
    parts = [FIXTURES / "found" / "custom.onnx", FIXTURES / "ordinary" / "contrib.onnx"]
    path = text_file("a.onnx", b"".join(part.read_bytes() for part in parts))(tmp_path)
    assert found_in(path) == {"onnx_operator:own.Double"}


def test_executorch_operators_outside_its_libraries_are_found(tmp_path):
    programs = (path.read_bytes() for path in sorted(FORMAT_FIXTURES.glob("executorch/*.pte")))
    data = next(data for data in programs if b"aten::" in data)
    found = found_in(text_file("a.pte", data.replace(b"aten::", b"mine::"))(tmp_path))
    assert found
    assert all(each.startswith("executorch_operator:mine::") for each in found)


def test_an_executorch_delegate_of_another_backend_is_found(tmp_path):
    data = (FORMAT_FIXTURES / "executorch" / "delegated.pte").read_bytes()
    path = text_file("a.pte", data.replace(b"XnnpackBackend", b"UnknownBackend"))(tmp_path)
    assert found_in(path) == {"executorch_delegate:executorch.UnknownBackend"}


def test_tflites_external_data_cannot_leave_its_folder(tmp_path):
    data = (FORMAT_FIXTURES / "tflite" / "external" / "model.tflite").read_bytes()
    path = text_file("a.tflite", data.replace(b"weights.dat", b"../ghts.dat"))(tmp_path)
    assert found_in(path) == {"outside_file:../ghts.dat"}


@pytest.mark.parametrize(
    "text",
    [
        r'{"auto\u005fmap": {"A": "\u006fwn.Own"}}',
        '{"auto_map": {}, "auto_map": {"A": "own.Own"}}',
        '\ufeff{"a": [NaN, -Infinity, 1e999, 99999999999999999999999], "auto_map": ["own.Own"]}',
        r'{"a": "\ud800", "b": "\\", "text_config": {"auto_map": {"A": "own.Own"}}}',
    ],
)
def test_json_is_read_as_python_reads_it(text, tmp_path):
    assert "own.Own" in str(json.loads(text.encode()))
    assert found_in(text_file("config.json", text)(tmp_path)) == {"auto_map:own.Own"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", '{"auto_map": {"A": "own.Own"}}'.encode("utf-16")),
        ("config.json", '{"a": [1, 2'),
        ("config.json", "[" * 100_000),
        ("config.yaml", "_target_: own.Own".encode("utf-16")),
        ("config.yaml", "a: [1, 2"),
        ("config.yaml", "---\n\ufeff_target_: own.Own"),
        ("config.yaml", "- " * 100_000),
        ("config.yaml", "? !!str {=: _target_}\n: own.Own"),
        ("chat_template.jinja", "{{ 'open }}"),
        ("chat_template.jinja", "{{ " + "(" * 100_000 + ")" * 100_000 + " }}"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_fails(name, content, tmp_path):
    [report] = tensorkeep.scan(text_file(name, content)(tmp_path))
    assert report.verdict == "failed"
    assert name in report.error


WORDS = dict.fromkeys(["auto_map", "_target_", "trust_remote_code", "py/object", PICKLED], 7)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("vocab.json", WORDS),
        ("tokenizer.json", {"model": {"vocab": WORDS, "merges": [["a", "b"]]}}),
        ("config.json", {"trust_remote_code": False, "_attn_implementation": "sdpa"}),
        ("config.json", {"activation_function": "torch.nn.modules.activation.Tanh"}),
        ("modules.json", [{"type": "sentence_transformers.models.Pooling"}]),
        (
            "model_index.json",
            {
                "_class_name": "StableDiffusionPipeline",
                "safety_checker": ["stable_diffusion", "StableDiffusionSafetyChecker"],
                "unet": ["diffusers", "UNet2DConditionModel"],
                "image_encoder": [None, None],
            },
        ),
        (
            "adapter_config.json",
            {
                "auto_mapping": {
                    "parent_library": "transformers.models.t5",
                    "base_model_class": "T5",
                },
                "megatron_core": "megatron.core",
            },
        ),
        (
            "model_config.yaml",
            "target: nemo.collections.asr.models.ctc_bpe_models.EncDecCTCModelBPE\n"
            "encoder: {_target_: nemo.collections.asr.modules.ConformerEncoder, d: '${model.d}'}\n",
        ),
        ("hparams.yaml", "size: !!python/tuple [1, 2]\nnote: '!!python/name:os.getcwd' # !new:a\n"),
        ("MLmodel", "flavors:\n  python_function: {loader_module: mlflow.sklearn, code: null}\n"),
        (
            "schema.json",
            {"__class__": "SVC", "__module__": "sklearn.svm", "__loader__": "ObjectNode"},
        ),
        ("results.json", '{"a": 1}\n{"a": 2}\n'),
    ],
)
def test_an_ordinary_config_passes(name, content, tmp_path):
    assert verdicts(text_file(name, content)(tmp_path)) == {"passed"}


def test_ordinary_metadata_passes(tmp_path):
    path = safetensors_file({"format": "pt", "tags": '{"a": 1}', "note": "{not JSON"})(tmp_path)
    assert verdicts(path) == {"passed"}


def test_a_name_inside_nemo_cannot_lead_to_another_module(tmp_path):
    name = "nemo.collections.asr.parts.utils.subprocess.Popen"
    assert found_in(text_file("a.yaml", f"_target_: {name}")(tmp_path)) == {f"config_target:{name}"}


@pytest.mark.parametrize(
    "text",
    [
        r'"\x5ftarget_": "own.\u004fwn"',
        '? "_tar\\\n  get_"\n: own.Own',
        "a: &key _target_\nb: &value own.Own\n*key : *value",
        "{a: 1, ? _target_ : 'own.Own'}",
        "? |-\n  _target_\n: >-\n  own.Own\n",
        "a: 1 # note\u2028_target_: own.Own",
        "a: b\r!!str _target_:\r  own.Own",
        "a: |\n  'text\n_target_: own.Own\nb: it's",
        "%YAML 1.1\n---\n<<: {_target_: own.Own}\n...\n",
    ],
)
def test_yaml_is_read_as_pyyaml_reads_it(text, tmp_path):
    assert yaml.safe_load(text)["_target_"] == "own.Own"
    assert found_in(text_file("a.yaml", text)(tmp_path)) == {"config_target:own.Own"}


@pytest.mark.parametrize(
    "text",
    [
        "!!python/name:builtins.print",
        "!<tag:yaml.org,2002:python/name:builtins.print>",
        "[!!%70ython/name:builtins.print '']",
        "%TAG !a! tag:yaml.org,2002:pyt\n--- !a!hon/name:builtins.print",
    ],
)
def test_a_tag_is_found_however_it_is_spelled(text, tmp_path):
    assert yaml.unsafe_load(text) in (print, [print])
    assert found_in(text_file("a.yaml", text)(tmp_path)) == {"yaml_tag:builtins.print"}


TEXTS = st.text("ab é\n\t:#-?'\"\\[]{},&*!|>%", max_size=12)
TREES = st.recursive(
    TEXTS | st.none() | st.fixed_dictionaries({"_target_": TEXTS}),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
)


def targets_in(tree):
    if isinstance(tree, dict) and "_target_" in tree:
        return {f"config_target:{tree['_target_']}"}
    items = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else []
    return set().union(*map(targets_in, items))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    tree=TREES,
    style=st.sampled_from([None, "'", '"', "|", ">"]),
    flow=st.sampled_from([None, True, False]),
    width=st.sampled_from([8, 80]),
)
def test_whatever_python_writes_is_read_back(tree, style, flow, width, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    text = yaml.dump([tree, tree], default_style=style, default_flow_style=flow, width=width)
    # PyYAML does not always read what it wrote.
    assert found_in(text_file("tree.yaml", text)(folder)) == targets_in(yaml.safe_load(text))
    assert found_in(text_file("tree.json", [tree])(folder)) == targets_in(tree)


def test_a_caffe_python_layer_is_found(tmp_path):
    layer = field(1, "double") + field(2, "Python") + b"\x92\x08\x05" + field(1, "own")
    net = field(1, "net") + b"\xa2\x06" + bytes([len(layer)]) + layer
    assert found_in(text_file("a.caffemodel", net)(tmp_path)) == {"caffe_python:own"}


def test_a_matlab_function_handle_is_found(tmp_path):
    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"f": {"a": 1.0}})
    data = bytearray(path.read_bytes())
    assert found_in(path) == set()
    data[144] = 16  # the class of the first variable
    path.write_bytes(data)
    assert found_in(path) == {"matlab_function:matlab.f"}


def test_a_broken_config_does_not_excuse_its_graph(tmp_path):
    broken = field(2, field(7, field(1, field(4, field(3, '{"a')))))
    data = (FIXTURES / "found" / "read_file" / "saved_model.pb").read_bytes()
    assert verdicts(text_file("saved_model.pb", broken + data)(tmp_path)) == {"failed"}


def test_an_asset_cannot_leave_its_folder(tmp_path):
    path = with_graph(tmp_path)
    path.write_bytes(path.read_bytes() + field(2, field(6, field(2, "../../words.txt"))))
    assert found_in(path) == {"outside_file:../../words.txt"}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.yaml", "a: ${eval:1}", "config_resolver:${eval:1}"),
        ("a.yaml", "model:\n  target: own.Own\n  params: {}", "config_target:own.Own"),
        ("a.json", {'json://{"py/type": "own.Own"}': 1}, "json_object:own.Own"),
        ("a.json", {"@module": "own", "@class": "Own"}, "json_object:own.Own"),
        ("router_config.json", {"types": {"a": "own.Own"}}, "sentence_module:own.Own"),
        ("any_name", {"auto_map": {"A": "own.Own"}}, "auto_map:own.Own"),
        (
            "a.pbtxt",
            'node { op: \'Read\' # "\n "File" }',
            "tensorflow_operation:tf.raw_ops.ReadFile",
        ),
    ],
)
def test_rarer_ways_to_ask_for_code_are_found(name, content, expected, tmp_path):
    assert found_in(text_file(name, content)(tmp_path)) == {expected}
