"""What a GitOps tool relies on."""

import json

from harness import ROOT, assert_mirrors, cluster


def test_children_are_put_back_and_requests_are_honoured(source, table, lake, pipeline):
    pipeline.apply("--server-side").wait_condition("Ready")
    pod = pipeline.pod()
    assert not (cluster.process_of(pod) / "root/var/run/secrets").exists(), "a worker holds no token"
    assert source.server.password not in json.dumps([pod, pipeline.deployment()])

    pipeline.kubectl("scale", "deployment/p-worker", "--replicas=0")
    pipeline.wait(lambda: pipeline.deployment()["spec"]["replicas"] == 1, "the replica to be put back")
    pipeline.kubectl("delete", "deployment/p-worker")
    pipeline.wait(pipeline.deployment, "the Deployment to be put back")

    source.execute("create table later (id int primary key); insert into later values (1)")
    pipeline.wait(lambda: pipeline.status().get("tableCounts", {}).get("streaming") == 2, "the new table to join")
    pipeline.kubectl("annotate", "cdc/p", "tailrace.dev/resync=first:public.t")
    pipeline.wait(lambda: pipeline.status().get("lastHandledResync") == "first", "the token's echo")
    assert_mirrors(source, lake)

    renamed = json.dumps({"spec": {"source": {"slot": {"name": "another"}}}})
    assert "cannot change" in pipeline.kubectl("patch", "cdc/p", "--type=merge", "-p", renamed, succeeds=False)
    found = pipeline.get()
    ours = [entry for entry in found["metadata"]["managedFields"] if entry["manager"] == cluster.OPERATOR]
    assert found["metadata"]["generation"] == 1 and ours and not any("f:spec" in entry["fieldsV1"] for entry in ours)


def test_the_kustomize_example_is_accepted():
    built = cluster.run("kubectl", "kustomize", str(ROOT / "deploy/kustomize/production"))
    cluster.apply([cluster.restricted_namespace("sales")])
    stored = cluster.run("kubectl", "apply", "--dry-run=server", "-o", "json", "-f", "-", stdin=built)
    assert json.loads(stored)["spec"]["source"]["slot"]["maxRetainedWal"] == "200Gi"


def test_the_operator_and_users_have_the_rights_they_need_and_no_more():
    def may(user, *action):
        review = {"user": user, "resourceAttributes": dict(zip(("verb", "group", "resource"), action, strict=True))}
        review["resourceAttributes"]["namespace"] = "default"
        asked = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": review}
        answer = cluster.run("kubectl", "create", "-o", "json", "-f", "-", stdin=json.dumps(asked))
        return json.loads(answer)["status"]["allowed"]

    operator = f"system:serviceaccount:{cluster.SYSTEM}:{cluster.OPERATOR}"
    assert may(operator, "get", "", "secrets")
    assert not any(may(operator, verb, "", "secrets") for verb in ("list", "watch", "create"))
    for role, writes in ("view", False), ("edit", True):
        rules = cluster.get(f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{role}")["rules"]
        verbs = {verb for rule in rules if "tailrace.dev" in rule["apiGroups"] for verb in rule["verbs"]}
        assert "list" in verbs and ("create" in verbs) == writes
