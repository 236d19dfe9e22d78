"""Manifest files through the command line. crds/tests/manifests.rs has each field's refusal."""

import base64
import subprocess

import pytest
import yaml

from harness import assert_mirrors
from harness.pipeline import binary
from harness.servers import clean_environment


def tailrace(*arguments, stdin=None):
    command = [binary(), *map(str, arguments)]
    return subprocess.run(command, input=stdin, env=clean_environment(), capture_output=True, text=True)


def test_files_from_windows_with_the_secret_apart_run(source, lake, pipeline, tmp_path):
    source.execute("create table t (id int primary key); insert into t values (1)")
    secret, resource = pipeline.documents()
    secret["data"] = {"password": base64.b64encode(secret.pop("stringData")["password"].encode()).decode()}
    for name, document in [("secret", secret), ("pipeline", resource)]:
        text = "\ufeff# é\n---\n" + yaml.safe_dump(document) + "---\n"
        (tmp_path / name).write_text(text, newline="\r\n")
    done = tailrace("run", "--once", "-f", tmp_path / "pipeline", "-f", tmp_path / "secret")
    assert done.returncode == 0, done.stderr
    assert_mirrors(source, lake)


@pytest.mark.parametrize("verb", ["check", "run", "teardown"])
def test_a_wrong_manifest_exits_2_with_every_path(source, pipeline, verb):
    pipeline.configure(comitInterval="1s", tables=[{"name": "t", "mode": "Mirrored"}])
    said = pipeline.call(verb, expect=2).stderr
    assert "spec.comitInterval: unknown field; did you mean commitInterval?" in said
    assert "spec.tables[0].mode: must be one of" in said
    assert source.slots() == []


def test_a_wrong_connection_string_exits_2(source, pipeline):
    pipeline.configure(source={"uri": source.uri() + "?sslrootcert=ca.crt"})
    done = pipeline.call("check", expect=2)
    assert "caSecretRef" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (None, "No such file"),
        (b"", "no document has kind: CdcPipeline"),
        ("kind: CdcPipeline".encode("utf-16"), "UTF-8"),
        (b'kind: Secret\nstringData: {password: "hunter2}\n', "not valid YAML at line"),
        (b"[" * 100_000, "not valid YAML"),
    ],
    ids=["absent", "empty", "utf-16", "unclosed-quote", "deep"],
)
def test_a_file_that_is_no_manifest_exits_2_and_says_why(tmp_path, content, says):
    path = tmp_path / "m.yaml"
    if content is not None:
        path.write_bytes(content)
    done = tailrace("check", "-f", path)
    assert done.returncode == 2 and "m.yaml" in done.stderr and says in done.stderr, done.stderr
    assert "hunter2" not in done.stderr
