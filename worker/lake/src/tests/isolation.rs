//! Tables share memory, and nothing else.

use std::pin::pin;

use futures::FutureExt;
use futures::future::join_all;

use super::*;

const BUDGET: usize = 64 << 10;

#[tokio::test]
async fn a_table_whose_store_hangs_holds_up_no_other() {
    let (format, lake) = new_lake(Rewriting::default(), AMPLE, BUDGET);
    let [idle, busy, sound] = ["hung/idle", "hung/busy", "sound"].map(|name| table(name, Mode::Mirror));
    for (table, rows) in [(&idle, 2500), (&busy, 10), (&sound, 10)] {
        open(&lake, table).await;
        lake.write(&table.target, each(Op::Insert, 0..rows, "x")).await.unwrap();
    }
    format.store.hang(Some("hung"));
    let mut stuck = pin!(commit(&lake, &busy, 1));
    assert!((&mut stuck).now_or_never().is_none());

    // These have the idle table's files closed, which hangs too.
    for start in (10..4010).step_by(200) {
        lake.write(&sound.target, each(Op::Insert, start..start + 200, "x")).await.unwrap();
        tokio::task::yield_now().await;
    }
    assert!(lake.target(&idle.target).unwrap().is_evicting());
    commit(&lake, &sound, 1).await.unwrap();
    assert_eq!(stored_rows(&format, &sound).await.len(), 4010);
}

#[tokio::test]
async fn a_table_that_failed_is_left_out_of_a_commit_until_it_is_opened() {
    let (format, lake) = new_lake(Rewriting::default(), AMPLE, AMPLE);
    let tables = ["a", "b", "c"].map(|name| table(name, Mode::Mirror));
    let names = tables.clone().map(|table| table.target);
    for table in &tables {
        open(&lake, table).await;
        commit(&lake, table, 1).await.unwrap();
        lake.write(&table.target, each(Op::Insert, [1], "x")).await.unwrap();
        lake.prepare(&table.target, checkpoint(2)).await.unwrap();
    }
    lake.prepare(&names[0], checkpoint(2)).await.unwrap_err();
    format.compact_outside(&names[1], 1).await;
    assert_eq!(Vec::from_iter(lake.publish(&names).await.iter().map(Result::is_ok)), [false, false, true]);
    assert_eq!(stored_rows(&format, &tables[2]).await, ["1 x"]);
    commit(&lake, &tables[1], 2).await.unwrap_err();
    open(&lake, &tables[1]).await;
    commit(&lake, &tables[1], 2).await.unwrap();
}

#[tokio::test]
async fn many_tables_at_once_keep_to_one_budget() {
    let (format, lake) = new_lake(Rewriting::default(), BUDGET, BUDGET);
    let tables = Vec::from_iter((0..100).map(|number| table(&format!("t{number}"), Mode::Mirror)));
    let run = async |table: &TableDef| {
        open(&lake, table).await;
        for op in [Op::Insert, Op::Update, Op::Update] {
            lake.write(&table.target, each(op, 0..200, &format!("{op:?}"))).await.unwrap();
            for pool in [&lake.budget.indexes, &lake.budget.stream_writers] {
                assert!(pool.used() <= BUDGET + BUDGET / 8, "{} bytes", pool.used());
            }
            tokio::task::yield_now().await;
        }
        commit(&lake, table, 1).await.unwrap();
    };
    join_all(tables.iter().map(run)).await;
    for table in &tables {
        let rows = stored_rows(&format, table).await;
        assert!(rows.len() == 200 && rows.iter().all(|row| row.ends_with("Update")));
    }
}
