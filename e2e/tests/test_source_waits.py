"""While the source keeps the worker waiting, the log and the status say for what."""

import signal

import pytest

from harness import Standby, assert_mirrors

TABLE = "create table t (id int primary key); insert into t values (1)"


@pytest.mark.parametrize("own_postgres", ["18"], indirect=True)
def test_a_standby_that_holds_the_stream_back_is_named_and_counts_as_lag(own_postgres, source, lake, pipeline):
    source.execute(TABLE)
    with Standby(own_postgres) as standby:
        own_postgres.configure(synchronized_standby_slots="standby")
        worker = pipeline.start_synced()
        standby.kill(signal.SIGINT)
        source.execute("insert into t values (2)")
        fault = worker.wait_fault("StandbyBehind")
        assert "slot standby " in fault["message"] and "no standby is using" in fault["message"]
        assert worker.status()["lagSeconds"] > 0 and fault["message"] in worker.log
        standby.start()
        worker.wait_synced()
        worker.wait(lambda: (worker.status().get("fault"), worker.status()["lagSeconds"]) == (None, 0), "no lag")
    assert_mirrors(source, lake)


def test_a_new_slot_names_the_prepared_transaction_that_it_waits_for(own_postgres, source, lake, pipeline):
    source.execute(TABLE)
    with own_postgres.connect() as other:
        other.execute("begin; create table elsewhere (); prepare transaction 'order''s 17'")
        worker = pipeline.start()
        fault = worker.wait_fault("SourceBusy")
        assert "prepared transaction 'order''s 17' in database postgres, open since 2" in fault["message"]
        assert fault["message"] in worker.log
        other.execute(fault["fix"].split(" or ")[-1].split(",")[0])
    worker.wait_synced()
    worker.wait(lambda: not worker.status().get("fault"), "the fault to clear")
    assert_mirrors(source, lake)


@pytest.mark.parametrize("destination", ["lake", "queue"])
def test_a_copy_names_the_transaction_that_it_waits_for(destination, own_postgres, source, pipeline, request):
    request.getfixturevalue(destination)
    role = source.create_role()
    source.execute(f"{TABLE}; alter table t owner to {role}; grant create on database {source.name} to {role}")
    worker = pipeline.configure(source={"uri": source.uri(role)}).start_synced()
    other = own_postgres.connect()
    other.execute("begin; create table elsewhere ()")
    source.execute(f"create table u (id int primary key); insert into u values (1); alter table u owner to {role}")
    fault = worker.wait_fault("SourceBusy")
    assert (
        f"process {other.info.backend_pid} in database postgres" in fault["message"] and fault["message"] in worker.log
    )
    source.execute(fault["fix"].split(" with ")[1])
    other.close()
    worker.wait(lambda: worker.copied_rows() == 2 and not worker.status().get("fault"), "the copy")
