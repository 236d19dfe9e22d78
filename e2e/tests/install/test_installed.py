"""Each way to install gives a program that does the main job from outside the checkout. Run by `make test-install`."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import ROOT, assert_mirrors
from harness.pipeline import binary
from harness.servers import clean_environment


@pytest.fixture
def run(source, tmp_path):
    """Runs a command outside the checkout, in the folder that has the lake, and returns its output."""

    def call(*command):
        env = clean_environment() | {"PGPASSWORD": source.server.password}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"{command} exited {done.returncode}:\n{done.stdout}{done.stderr[-6000:]}"
        return done.stdout

    return call


@pytest.fixture
def assert_does_the_main_job(source, lake, run, tmp_path):
    """By the README's commands."""

    def check(tailrace):
        source.execute("create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b')")
        (tmp_path / "pipeline.yaml").write_text(run(tailrace, "init", source.uri()))
        run(tailrace, "check", "-f", "pipeline.yaml")
        run(tailrace, "run", "--once", "-f", "pipeline.yaml")
        source.execute("update t set v = 'c' where id = 1; delete from t where id = 2; insert into t values (3, 'd')")
        run(tailrace, "run", "--once", "-f", "pipeline.yaml")
        assert "2 rows equal" in run(tailrace, "verify", "-f", "pipeline.yaml")
        assert_mirrors(source, lake)

    return check


# Before `cargo install`, which may take the built program away.
def test_the_release_archive_does_the_main_job(run, assert_does_the_main_job, tmp_path):
    archive = Path(run(ROOT / "deploy/package-programs.sh", Path(binary()).parent, "out").strip())
    run("tar", "--extract", "--file", archive)
    folder = tmp_path / archive.name.removesuffix(".tar.gz")
    assert_does_the_main_job(folder / "tailrace")
    assert "resync" in run(folder / "kubectl-tailrace", "--help")
    assert (folder / "LICENSE").is_file()


def test_the_packaged_chart_defaults_to_the_releases_image(run):
    """The cluster tests install the chart from this package too."""
    package = run(ROOT / "deploy/package-chart.sh", "registry:5000/team/tailrace", "out").strip()
    version = yaml.safe_load((ROOT / "charts/tailrace/Chart.yaml").read_text())["appVersion"]
    rendered = run("helm", "template", "tailrace", package, "--kube-version", "1.33.0")
    # The operator's image, and the workers'.
    assert rendered.count(f"registry:5000/team/tailrace:{version}") == 2
    assert "kind: CustomResourceDefinition" in rendered


@pytest.mark.parametrize(
    "origin",
    # From git, it is the last commit that is built.
    [("--path", ROOT / "worker/cli"), ("--git", ROOT.as_uri(), "tailrace")],
    ids=["path", "git"],
)
def test_cargo_install_does_the_main_job(origin, run, assert_does_the_main_job, tmp_path):
    target = os.environ.get("INSTALL_TARGET_DIR", ROOT / "target")
    run("cargo", "install", "--locked", "--debug", "--target-dir", target, "--root", tmp_path / "cargo", *origin)
    assert_does_the_main_job(tmp_path / "cargo/bin/tailrace")
