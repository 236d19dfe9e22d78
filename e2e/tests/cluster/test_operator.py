"""The operator itself is upgraded, killed, confined and counted."""

import base64
import json
import os
import signal
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import ROOT, assert_mirrors, cluster

pytestmark = pytest.mark.disruptive

MIRRORED = "docker.io/library/tailrace:dev"


@pytest.fixture
def reinstalled():
    yield
    cluster.install()


def wait_passes(pipeline, passes):
    def done():
        return cluster.metrics().get('tailrace_operator_reconciles_total{result="ok"}', 0)

    target = done() + passes
    pipeline.wait(lambda: done() >= target, f"{passes} more passes")


class ImageRewriter(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        pod = "" if request["kind"]["kind"] == "Pod" else "/spec/template"
        patch = [{"op": "replace", "path": f"{pod}/spec/containers/0/image", "value": MIRRORED}]
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": encoded(patch)}
        self.send_response(200)
        self.end_headers()
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        self.wfile.write(json.dumps(review).encode())


def encoded(value):
    return base64.b64encode((value if isinstance(value, str) else json.dumps(value)).encode()).decode()


@pytest.fixture
def rewritten_images(own_postgres, pipeline):
    """An admission webhook that respells images in the pipeline's namespace. It borrows PostgreSQL's certificate."""
    home, name = own_postgres.home, pipeline.namespace
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(home / "server.crt", home / "server.key")
    with ThreadingHTTPServer((own_postgres.host, 0), ImageRewriter) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        written = {"operations": ["CREATE", "UPDATE"], "resources": ["pods", "deployments"]}
        webhook = {
            "name": "images.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
            "rules": [written | {"apiGroups": ["", "apps"], "apiVersions": ["v1"]}],
            "clientConfig": {
                "url": f"https://{own_postgres.host}:{server.server_port}",
                "caBundle": encoded((home / "ca.crt").read_text()),
            },
        }
        kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
        cluster.apply([kind | {"metadata": {"name": name}, "webhooks": [webhook]}])
        yield
        cluster.run("kubectl", "delete", kind["kind"], name)
        server.shutdown()


def test_an_idle_pipeline_settles_though_reapplied_and_rewritten(own_postgres, table, pipeline, rewritten_images):
    own_postgres.configure(autovacuum="off")
    pipeline.apply().wait_condition("Ready")
    pipeline.wait(lambda: pipeline.deployment()["status"].get("readyReplicas"), "the pod to be ready")

    def state():
        return pipeline.status()["conditions"], pipeline.deployment(), pipeline.pod_name(), pipeline.events()

    before = state()
    assert pipeline.deployment()["spec"]["template"]["spec"]["containers"][0]["image"] == MIRRORED
    pipeline.apply()
    pipeline.secrets["source"]["unrelated"] = "key"
    pipeline.apply_secrets()

    def is_still():
        # PostgreSQL writes a little WAL of its own now and then, which moves the slot's figures.
        version = pipeline.get()["metadata"]["resourceVersion"]
        wait_passes(pipeline, 3)
        return pipeline.get()["metadata"]["resourceVersion"] == version

    pipeline.wait(is_still, "three passes with no write")
    assert state() == before


def test_a_leader_killed_in_mid_provisioning_is_succeeded(own_postgres, source, table, lake, pipeline):
    with source.connect() as blocker:
        # Creating a slot waits for this transaction.
        blocker.execute("begin; insert into t values (3, 'c')")
        pipeline.apply()
        pipeline.wait(source.slots, "the slot's creation to begin")
        first = cluster.leader()
        assert not pipeline.deployment()
        process = cluster.process_of(first)
        os.kill(int(process.name), signal.SIGKILL)
        pipeline.wait(lambda: not process.exists(), "the leader to die")
        blocker.execute("commit")
    pipeline.wait_condition("Ready")
    assert len(source.slots()) == 1 and source.value("select count(*) from pg_publication") == 1
    assert_mirrors(source, lake)
    assert sum("tailrace_operator_leader 1" in cluster.ask_pod(pod, "/metrics") for pod in cluster.operators()) == 1


def test_a_rotation_and_an_upgrade_under_load_lose_no_row(source, bank, lake, pipeline, reinstalled):
    role = source.create_role("superuser")
    pipeline.configure(source={"uri": source.uri(role)}).apply().wait_condition("Ready")
    with bank.busy():
        pod = pipeline.pod_name()
        pipeline.secrets["source"] = {"password": "rotated"}
        pipeline.apply_secrets()
        pipeline.wait_condition("SourceValid", "False", "AuthenticationFailed")
        pipeline.wait_synced()
        assert pipeline.pod_name() == pod, "a password that does not work yet replaces no worker"
        source.execute(f"alter role {role} password 'rotated'")
        pipeline.wait_replaced(pod)
        pipeline.wait_synced()

        pod = pipeline.pod_name()
        retag = "nsenter --target 1 --mount ctr --namespace k8s.io images tag --force"
        cluster.run(*retag.split(), *(f"docker.io/library/tailrace:{tag}" for tag in ("dev", "next")))
        cluster.install(tag="next")
        pipeline.wait_replaced(pod)
        pipeline.wait_synced()
        assert pipeline.pod()["spec"]["containers"][0]["image"] == "tailrace:next"
    pipeline.wait_synced()
    bank.assert_exact(lake)


def test_an_image_that_cannot_be_had_reaches_the_conditions(table, pipeline, reinstalled):
    arguments = cluster.operators()[0]["spec"]["containers"][0]["args"]
    absent = ["--worker-image=tailrace:absent", "--worker-image-pull-policy=Never"]
    arguments = [argument for argument in arguments if not argument.startswith("--worker-image")] + absent
    patch = f'[{{"op": "replace", "path": "/spec/template/spec/containers/0/args", "value": {arguments}}}]'
    operator = ["--namespace", cluster.SYSTEM, f"deployment/{cluster.OPERATOR}"]
    cluster.run("kubectl", "patch", *operator, "--type=json", "--field-manager=helm", "-p", patch)
    pipeline.apply()
    assert "tailrace:absent" in pipeline.wait_condition("Stalled", reason="ImagePullFailed")
    cluster.run("helm", "uninstall", "tailrace", "--namespace", cluster.SYSTEM, "--wait")
    assert pipeline.get(), "the CRD and its pipelines outlive the chart"

    cluster.run("kubectl", "apply", "--server-side", "--dry-run=server", "-f", str(ROOT / "deploy/install.yaml"))
    cluster.install()
    pipeline.wait_condition("Ready")


def test_an_operator_for_listed_namespaces_serves_those_to_their_end(source, table, pipeline, reinstalled):
    optional = {"podDisruptionBudget.enabled": True, "networkPolicy.enabled": True}
    cluster.install(cluster.TEST_VALUES | optional | {"watchNamespaces": [pipeline.namespace]})
    account = f"--as=system:serviceaccount:{cluster.SYSTEM}:{cluster.OPERATOR}"
    cluster.run("kubectl", "auth", "can-i", "get", "secrets", "--namespace=default", account, succeeds=False)
    pipeline.apply().wait_condition("Ready")
    pipeline.kubectl("delete", "namespace", pipeline.namespace, "--timeout=3m")
    assert source.slots() == []
