//! What opening a table again costs its key index, in files that are read.

use futures::FutureExt;

use super::fake_format::Mishap;
use super::*;

/// Five files of ten rows and one of an update, which has built the index.
async fn indexed(index_bytes: usize) -> (Arc<FakeFormat>, Lake, TableDef) {
    let ((format, lake), table) =
        (new_lake(Rewriting::default(), index_bytes, AMPLE), table("t", Mode::Mirror));
    open(&lake, &table).await;
    for file in 0..5 {
        lake.write(&table.target, each(Op::Insert, file * 10..file * 10 + 10, "old")).await.unwrap();
        commit(&lake, &table, 1).await.unwrap();
    }
    lake.write(&table.target, each(Op::Update, [0], "old")).await.unwrap();
    commit(&lake, &table, 2).await.unwrap();
    assert_eq!(format.store.take_reads(), 5);
    (format, lake, table)
}

/// Opens the table and replaces every row, and counts the files that this reads.
async fn reads_to_update_all(format: &FakeFormat, lake: &Lake, table: &TableDef) -> usize {
    format.store.take_reads();
    open(lake, table).await;
    lake.write(&table.target, each(Op::Update, 0..50, "new")).await.unwrap();
    commit(lake, table, 9).await.unwrap();
    let reads = format.store.take_reads();
    let mut expected = Vec::from_iter((0..50).map(|id| format!("{id} new")));
    expected.sort();
    assert_eq!(stored_rows(format, table).await, expected);
    reads
}

#[tokio::test]
async fn a_rollback_or_a_failed_commit_reads_nothing() {
    for index_bytes in [AMPLE, 0] {
        for mishap in [None, Some(Mishap::Refused), Some(Mishap::ReplyLost)] {
            let (format, lake, table) = indexed(index_bytes).await;
            // Enough for the index to merge its runs while the old rows count as deleted.
            for _ in 0..9 {
                lake.write(&table.target, each(Op::Update, (0..50).step_by(2), "lost")).await.unwrap();
            }
            if mishap.is_some() {
                *format.mishap.lock().unwrap() = mishap;
                commit(&lake, &table, 3).await.unwrap_err();
            }
            assert_eq!(reads_to_update_all(&format, &lake, &table).await, 0, "{mishap:?}");
        }
    }
}

#[tokio::test]
async fn an_outside_compaction_costs_a_read_of_its_output() {
    let (format, lake, table) = indexed(AMPLE).await;
    format.compact_outside(&table.target, 3).await;
    lake.write(&table.target, each(Op::Update, [1, 11, 41], "lost")).await.unwrap();
    commit(&lake, &table, 3).await.unwrap_err();
    open(&lake, &table).await;
    assert_eq!(reads_to_update_all(&format, &lake, &table).await, 1);
}

#[tokio::test]
async fn a_call_that_is_cancelled_while_it_reads_keys_drops_the_index() {
    let (format, lake, table) = indexed(AMPLE).await;
    format.compact_outside(&table.target, 3).await;
    open(&lake, &table).await;
    format.store.hang(Some("t"));
    assert!(lake.write(&table.target, each(Op::Update, [1], "lost")).now_or_never().is_none());
    format.store.hang(None);
    commit(&lake, &table, 3).await.unwrap_err();
    assert_eq!(reads_to_update_all(&format, &lake, &table).await, 4);
}

#[tokio::test]
async fn a_changelog_that_was_restored_finds_the_rows_that_later_ones_had_superseded() {
    let ((format, lake), table) = (new_lake(Rewriting::default(), 0, AMPLE), table("t", Mode::Changelog));
    open(&lake, &table).await;
    lake.write(&table.target, each(Op::Insert, [7], "kept")).await.unwrap();
    commit(&lake, &table, 2).await.unwrap();
    let backup = format.tables.lock().unwrap().clone();
    for lsn in 2..6 {
        lake.write(&table.target, changes(lsn, &[(Op::Update, Some(7), None)])).await.unwrap();
        commit(&lake, &table, lsn + 1).await.unwrap();
    }
    *format.tables.lock().unwrap() = backup;
    open(&lake, &table).await;
    lake.write(&table.target, changes(2, &[(Op::Update, Some(7), None)])).await.unwrap();
    commit(&lake, &table, 3).await.unwrap();
    assert_eq!(stored_rows(&format, &table).await, ["7 kept c 1 0", "7 kept u 2 0"]);
}
