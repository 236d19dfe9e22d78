//! `tailrace verify`.

use std::io::{self, Write};

use tailrace_crds::{Lsn, Manifest, TableName};
use tailrace_pipeline::{Comparison, NotCompared, Verified};
use tailrace_postgres::Database;

use crate::destination;
use crate::exit::Exit;

const KEYS_LISTED: usize = 100;

pub async fn verify(manifest: Manifest, only: &[TableName]) -> Result<(), Exit> {
    // A warning names the transaction that the snapshot is waiting for.
    let logger = tracing_subscriber::fmt().with_env_filter("tailrace=warn").with_writer(io::stderr);
    logger.with_target(false).with_ansi(false).without_time().init();
    let database = Database::connect(&manifest.pipeline, &manifest.secrets).await?;
    let destination = destination::open_lake(&manifest).await?;
    let verified = tailrace_pipeline::verify(&manifest.pipeline, &database, &*destination, only).await?;
    let printed = print(&verified, &mut io::stdout().lock());
    let mut outcomes = verified.tables.iter().map(|(_, outcome)| outcome);
    let compared_any = outcomes.clone().any(Result::is_ok);
    let sound = outcomes.all(|outcome| match outcome {
        Ok(comparison) => comparison.is_equal(),
        Err(NotCompared::Never(_)) => only.is_empty(),
        Err(NotCompared::NotNow(_)) => false,
    });
    // The verdict comes first: a closed pipe alone would count as success.
    if compared_any && sound { Ok(printed?) } else { Err(Exit::Reported) }
}

fn print(verified: &Verified, out: &mut impl Write) -> io::Result<()> {
    for (table, outcome) in &verified.tables {
        match outcome {
            Err(why) => writeln!(out, "{table}: not compared: {why}")?,
            Ok(comparison) => {
                writeln!(out, "{table}: {}", summary(comparison))?;
                for difference in comparison.differences.iter().take(KEYS_LISTED) {
                    let word = format!("{:?}", difference.mismatch).to_lowercase();
                    writeln!(out, "  {word:8} {}", difference.key.replace(char::is_control, " "))?;
                }
                for miscast in &comparison.miscast {
                    let (column, values, key) = (&miscast.column, miscast.values, &miscast.key);
                    let said =
                        format!("{column} in {values} of {} sampled rows, as in {key}", comparison.sampled);
                    writeln!(out, "  miscast  {}", said.replace(char::is_control, " "))?;
                }
            }
        }
    }
    let comparisons = verified.tables.iter().filter_map(|(_, outcome)| outcome.as_ref().ok());
    match comparisons.map(|comparison| comparison.sampled).sum::<u64>() {
        0 => {}
        1 => writeln!(out, "1 row was also checked by the server's own casts")?,
        rows => writeln!(out, "{rows} rows were also checked by the server's own casts")?,
    }
    match verified.tables.as_slice() {
        [] => writeln!(out, "the pipeline selects no table"),
        _ if verified.position == Lsn(0) => Ok(()),
        _ => writeln!(out, "the source was read at {}", verified.position),
    }
}

fn summary(comparison: &Comparison) -> String {
    let Comparison { rows, superseded, differences, complete, .. } = comparison;
    let verdict = match (differences.len(), complete) {
        _ if comparison.is_equal() => format!("{rows} row{} equal", if *rows == 1 { "" } else { "s" }),
        (0, true) => "values differ from the server's own casts".into(),
        (1, true) => "1 key differs".into(),
        (count, true) => format!("{count} keys differ"),
        (count, false) => format!("more than {count} keys differ"),
    };
    match superseded {
        0 => verdict,
        _ => format!("{verdict}; {superseded} more changed after the lake's last commit"),
    }
}
