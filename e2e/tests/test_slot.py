"""The slot: never a silent gap, and no WAL held for nothing."""

import pytest

from harness import Bank, Source, Standby, TcpProxy, assert_mirrors, assert_table_equals, parse_lsn, wait_for


def drop(source):
    source.slot("pg_drop_replication_slot(slot_name)")


def recreate(source):
    [name] = source.slots()
    drop(source)
    source.execute("select pg_create_logical_replication_slot(%s, 'pgoutput')", name)


def advance(source):
    source.slot("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())")


def invalidate(source):
    source.server.configure(max_slot_wal_keep_size="1MB")

    def lost():
        source.script("select txid_current(); select pg_switch_wal(); checkpoint")
        return source.slot("wal_status") == "lost"

    wait_for(lost, "the slot to be invalidated")
    source.server.configure(max_slot_wal_keep_size="-1")


@pytest.mark.parametrize("lose", [drop, recreate, advance, invalidate])
def test_a_lost_slot_stalls_until_on_lost_resync_copies_again(lose, own_postgres, source, lake, pipeline, bank):
    pipeline.run_once()
    source.wait_slot_released()
    [name] = source.slots()
    before = source.table_rows("accounts")
    bank.transfer(5)
    lose(source)
    bank.transfer(5)
    for _ in range(2):
        said = pipeline.run_to_stall("SlotLost")
        assert name in said and "onLost" in said, said
    assert_table_equals(lake, "accounts", before)

    pipeline.configure(source={"slot": {"onLost": "Resync"}})
    pipeline.start(failpoints="table-committed=panic").wait_crash()
    bank.transfer(5)
    pipeline.run_once()
    bank.assert_exact(lake)
    bank.transfer(5)
    assert pipeline.configure(source={"slot": {"onLost": "Stall"}}).start_synced().copied_rows() == 0
    assert_mirrors(source, lake)


def test_a_running_worker_recovers_from_a_dropped_slot_under_on_lost_resync(source, lake, pipeline, bank):
    worker = pipeline.configure(source={"slot": {"onLost": "Resync"}}).start_synced()
    worker.freeze()
    source.slot("pg_terminate_backend(active_pid)")
    source.wait_slot_released()
    bank.transfer(5)
    drop(source)
    worker.thaw()
    worker.wait_synced()
    bank.assert_exact(lake)


def test_another_database_behind_the_same_address_is_source_changed(postgres, own_postgres, lake, pipeline, bank):
    first = pipeline.source
    with TcpProxy(own_postgres.host, own_postgres.port) as address, Source(postgres, name=first.name) as second:
        Bank(second, accounts=7)
        worker = pipeline.configure(source={"uri": first.uri(port=address.port)}).start_synced()
        address.target = (postgres.host, postgres.port)
        first.slot("pg_terminate_backend(active_pid)")
        worker.wait_stall("SourceChanged")
        assert (second.slots(), second.query("table pg_publication")) == ([], [])
    assert_mirrors(first, lake)


def test_another_database_of_the_same_server_is_source_changed(postgres, source, lake, pipeline, bank):
    pipeline.run_once()
    with Source(postgres) as other:
        Bank(other, accounts=7)
        assert other.name in pipeline.configure(source={"uri": other.uri()}).run_to_stall("SourceChanged")
    assert_mirrors(source, lake)


@pytest.mark.parametrize("synchronised", [True, False], ids=["slot-synchronised", "slot-left-behind"])
def test_after_a_failover_the_pipeline_goes_on_only_with_its_slot(synchronised, own_postgres, source, lake, pipeline):
    # Before 17 no slot can be synchronised, so both ways end in SlotLost.
    synchronised &= own_postgres.major >= 17
    bank = Bank(source)
    with TcpProxy(own_postgres.host, own_postgres.port) as address, Standby(own_postgres) as standby:
        worker = pipeline.configure(source={"uri": source.uri(port=address.port)}).start_synced()
        copied = worker.copied_rows()
        with bank.busy():
            if synchronised:
                own_postgres.configure(synchronized_standby_slots="standby")
                standby.configure(sync_replication_slots="on")
                with standby.connect() as follower:
                    wait_for(lambda: slot_is_synchronised(source, follower), "the standby to have the slot")
            worker.wait_synced()
            standby.wait_replayed()
            own_postgres.crash()
            standby.promote()
            address.target, source.server = (standby.host, standby.port), standby
            source.disconnect()
            bank.transfer(5)
        if synchronised:
            worker.wait_synced()
            assert worker.copied_rows() == copied
        else:
            worker.wait_stall("SlotLost")
            pipeline.configure(source={"slot": {"onLost": "Resync"}}).run_once()
        bank.assert_exact(lake)


def slot_is_synchronised(source, standby):
    source.execute("select pg_log_standby_snapshot()")
    return standby.execute("select from pg_replication_slots where synced and not temporary").rowcount


def test_a_connection_that_hangs_without_closing_is_noticed(postgres, source, lake, pipeline, bank):
    source.execute(f"alter database {source.name} set wal_sender_timeout = '3s'")
    with TcpProxy(postgres.host, postgres.port) as network:
        worker = pipeline.configure(source={"uri": source.uri(port=network.port)}).start_synced()
        network.hang()
        bank.transfer(10)
        worker.wait_synced()
        assert worker.metric("faults_total") >= 1 and worker.copied_rows() == 200
    bank.assert_exact(lake)


def test_an_idle_pipeline_on_a_busy_server_holds_no_wal_and_commits_nothing(own_postgres, source, lake, pipeline, bank):
    role = source.create_role()
    source.execute(f"grant select on accounts, ledger to {role}; create publication theirs for table accounts, ledger")
    pipeline.configure(source={"uri": source.uri(role), "publication": {"name": "theirs", "manage": False}})
    worker = pipeline.start_synced()
    history = lake.history("accounts")
    with own_postgres.connect() as elsewhere:
        elsewhere.execute("create table noise as select generate_series(1, 100000)")
    written = parse_lsn(source.mark())

    def released():
        source.execute("checkpoint")
        return parse_lsn(source.slot("restart_lsn::text")) >= written

    worker.wait(released, "the slot to let go of the WAL")
    assert lake.history("accounts") == history

    worker.kill()
    bank.transfer(5)
    assert pipeline.start_synced().copied_rows() == 0
    assert_mirrors(source, lake)
