"""Every kind of export keeps TF Serving's rules."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import tfdialog
from tests.nn.gpu_kernels import loop_nodes, without_gpu_kernel

ALLOWED_OPS = set(Path(__file__).with_name("allowed_ops.txt").read_text().split())


@pytest.fixture(scope="module")
def exports(chat_export, intent_export, tmp_path_factory):
    tagger = tmp_path_factory.mktemp("served") / "tagger" / "1"
    tfdialog.export(
        tfdialog.Tagger(tfdialog.Tokenizer(["tea"]), ["a", "b"], attribute="act", units=4), tagger
    )
    return [chat_export, intent_export, tagger]


def meta_graph(folder):
    return saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]


def test_only_portable_ops_and_no_device_or_xla(exports):
    for folder in exports:
        graph = meta_graph(folder).graph_def
        functions = graph.library.function
        nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
        assert {node.op for node in nodes} - ALLOWED_OPS == set()
        assert not any(
            "_XlaMustCompile" in each.attr and each.attr["_XlaMustCompile"].b for each in (*nodes, *functions)
        )
        savers = [f for f in functions if "_traced_" in f.signature.name]  # TensorFlow pins these to the CPU
        assert not any(node.device for f in functions if f not in savers for node in f.node_def)


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow defines no GPU kernels")
def test_every_op_inside_a_loop_has_a_gpu_kernel(exports):
    for folder in exports:
        nodes = loop_nodes(folder)
        assert any(node.op == "MatMul" for node in nodes) and without_gpu_kernel(nodes) == set()
        everything = [node for f in meta_graph(folder).graph_def.library.function for node in f.node_def]
        assert "StaticRegexReplace<>" in without_gpu_kernel(node for node in everything if "Regex" in node.op)


def test_the_decode_loop_stays_small_and_sizes_only_three_tensors_by_their_content(chat_export):
    """Those are the running hypotheses, and the rows that need each of the two clusters of rare words."""
    nodes = [node for node in loop_nodes(chat_export, longest=True) if node.op not in ("Const", "Identity")]
    assert len(nodes) < 240
    assert [node.op for node in nodes if node.op in ("Where", "Unique")] == ["Where"] * 3


def test_every_input_is_a_string_a_row_and_every_output_has_a_fixed_width(exports):
    for folder in exports:
        for name, signature in meta_graph(folder).signature_def.items():
            if name.startswith("__"):
                continue
            assert all(tf.as_dtype(info.dtype) == tf.string for info in signature.inputs.values())
            for info in (*signature.inputs.values(), *signature.outputs.values()):
                rows, *widths = tf.TensorShape(info.tensor_shape).as_list()
                assert rows is None and None not in widths, (folder, name, info)
            assert name == "describe" or {"error", "truncated"} <= set(signature.outputs)


@pytest.mark.skipif(sys.platform != "linux", reason="the test names TensorFlow's Linux libraries")
def test_a_moved_export_warms_up_and_answers_through_the_cpp_loader(exports, tmp_path):
    moved = [shutil.copytree(folder, tmp_path / folder.parent.name) for folder in exports]
    text = "Tell me about the weather, or tea."
    command = [sys.executable, Path(__file__).with_name("c_loader.py"), text, *moved]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    for folder, found in zip(exports, json.loads(done.stdout), strict=True):
        assert found["warmed"] == sorted(name for name in meta_graph(folder).signature_def if name[0] != "_")
        (expected,) = tfdialog.load(folder).predict([text])
        answer, number = ("reply", "log_prob") if "reply" in expected else ("label", "confidence")
        assert found[answer] == [expected[answer]]
        assert found[number] == pytest.approx([expected[number]], abs=1e-4)


def test_an_export_never_replaces_another(chat_export, chat_model):
    with pytest.raises(tfdialog.InputError, match="exists already"):
        tfdialog.export(chat_model, chat_export)
