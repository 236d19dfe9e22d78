"""deploy/argocd/health.lua, under Lua 5.1 as in Argo CD."""

import pytest
from lupa.lua51 import LuaRuntime

from harness import ROOT

READY = {"Ready": "True", "SlotHealthy": "True"}


@pytest.mark.parametrize(
    "observed, suspend, conditions, health, message",
    [
        (None, False, {}, "Progressing", "Waiting for the operator"),
        (1, False, READY, "Progressing", "Waiting for the operator"),
        (2, False, {"Ready": "False", "Reconciling": "True"}, "Progressing", "of Ready"),
        (2, False, READY, "Healthy", "of Ready"),
        (2, False, {"Ready": "False", "Stalled": "True"}, "Degraded", "of Stalled"),
        (2, False, READY | {"SlotHealthy": "False"}, "Degraded", "of SlotHealthy"),
        (2, False, {"Ready": "False", "Reconciling": "True", "Degraded": "True"}, "Degraded", "of Degraded"),
        (2, True, {"Ready": "False", "Reconciling": "True"}, "Suspended", "of Ready"),
        (2, True, {"Suspended": "True", "SlotHealthy": "True"}, "Suspended", "of Suspended"),
        (2, True, {"Suspended": "True", "SlotHealthy": "False"}, "Degraded", "of SlotHealthy"),
    ],
)
def test_each_state_has_its_health(observed, suspend, conditions, health, message):
    pipeline = {"metadata": {"generation": 2}, "spec": {"suspend": suspend}}
    if observed:
        listed = [{"type": name, "status": status, "message": f"of {name}"} for name, status in conditions.items()]
        pipeline["status"] = {"observedGeneration": observed, "conditions": listed}
    lua = LuaRuntime()
    lua.globals().obj = lua.table_from(pipeline, recursive=True)
    assert dict(lua.execute((ROOT / "deploy/argocd/health.lua").read_text())) == {"status": health, "message": message}
