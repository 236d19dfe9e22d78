//! A commit is decoded before other sessions see it, for as long as it waits for a synchronous standby. Until
//! then the catalog is older than the stream, and cannot explain it.

use std::time::Duration;

use tailrace_capture::retain_invisible;
use tailrace_change::{Fault, Reason};
use tailrace_postgres::Database;
use tokio_util::sync::CancellationToken;

use super::in_time;
use crate::status::Status;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// A wait is reported once its pauses have grown to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub async fn await_visible(
    database: &Database,
    xids: &mut Vec<u32>,
    status: &Status,
    stop: &CancellationToken,
) -> Result<(), Fault> {
    let mut pause = FIRST_PAUSE;
    let mut reported = false;
    while !xids.is_empty() {
        in_time(database, retain_invisible(&database.endpoint, &database.client, xids)).await?;
        let Some(&xid) = xids.first() else { break };
        if pause == LONGEST_PAUSE {
            let fault = invisible(xid);
            if stop.is_cancelled() {
                return Err(fault);
            }
            if !std::mem::replace(&mut reported, true) {
                tracing::warn!(fix = fault.fix, "{fault}");
            }
            status.hold_up(Some(&fault));
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    if reported {
        status.hold_up(None);
    }
    Ok(())
}

fn invisible(xid: u32) -> Fault {
    Fault::retry(
        Reason::StandbyBehind,
        format!(
            "the commit of transaction {xid} waits for a synchronous standby, and its changes wait with it"
        ),
        "bring back the standby that synchronous_standby_names names, or take it out of that setting",
    )
}
