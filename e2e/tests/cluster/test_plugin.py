"""`kubectl tailrace`. The console's page is tested by `make test-console`."""

import http.client
import json
import subprocess
from urllib.parse import urlsplit

from harness import assert_mirrors, cluster


def test_the_plugin_shows_a_fix_and_suspends_resumes_and_resyncs(source, lake, pipeline):
    def plugin(*arguments, succeeds=True):
        return cluster.run("kubectl", "tailrace", *arguments, "-n", pipeline.namespace, succeeds=succeeds)

    source.execute('create table "Odd, Name" (id int); insert into "Odd, Name" values (1)')
    pipeline.configure(tables=[{"name": '"Odd, Name"'}]).apply().wait_condition("Stalled")
    assert 'public."Odd, Name" REPLICA IDENTITY FULL' in plugin("status", "--context", "testbed")
    assert f"{pipeline.namespace}/p" in plugin("status", "-A")
    assert '"q" not found' in plugin("status", "q", succeeds=False)

    command = ["kubectl-tailrace", "status", "p", "--watch", "-n", pipeline.namespace]
    with subprocess.Popen(["timeout", "120", *command], stdout=subprocess.PIPE, text=True) as watch:
        assert watch.stdout.readline().endswith("/p: Stalled\n")
        source.execute('alter table "Odd, Name" replica identity full')
        assert any(line.endswith("/p: Streaming\n") for line in watch.stdout)
        watch.terminate()
    assert json.loads(plugin("status", "p", "-o", "json"))["status"]["slot"]["name"] == source.slots()[0]

    plugin("suspend", "p")
    pipeline.wait_condition("Suspended")
    assert "0/1" in plugin("status")
    assert 'did you mean public."Odd, Name"?' in plugin("resync", "p", '"Odd, Nam"', succeeds=False)
    token = plugin("resync", "p", '"Odd, Name"').split("will be ")[1].split()[0]
    plugin("resume", "p")
    pipeline.wait(lambda: pipeline.status().get("lastHandledResync") == token, "the token's echo")
    assert_mirrors(source, lake)
    assert "resync" in plugin("completions", "bash")


def test_the_console_answers_only_its_own_page(console):
    link = urlsplit(console)

    def status(**headers):
        connection = http.client.HTTPConnection(link.netloc, timeout=60)
        connection.request("GET", "/api/pipelines", headers=headers)
        return connection.getresponse().status

    token = {"Authorization": link.query.replace("token=", "Bearer ")}
    assert status(**token) == status(**token, Origin=f"http://{link.netloc}") == 200
    assert status() == status(**token, Host="example.com") == status(**token, Origin="http://example.com") == 403
