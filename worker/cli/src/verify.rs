//! `tailrace verify`.

use std::io::{self, Write};

use tailrace_crds::{Lsn, Manifest, TableName};
use tailrace_pipeline::{Comparison, NotCompared, Verified};
use tailrace_postgres::Database;

use crate::destination;
use crate::exit::Exit;

const KEYS_LISTED: usize = 100;

pub async fn verify(manifest: Manifest, only: &[TableName]) -> Result<(), Exit> {
    let database = Database::connect(&manifest.pipeline, &manifest.secrets).await?;
    let mut destination = destination::open_lake(&manifest).await?;
    let verified = tailrace_pipeline::verify(&manifest.pipeline, &database, &mut *destination, only).await?;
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
            }
        }
    }
    match verified.tables.as_slice() {
        [] => writeln!(out, "the pipeline selects no table"),
        _ if verified.position == Lsn(0) => Ok(()),
        _ => writeln!(out, "the source was read at {}", verified.position),
    }
}

fn summary(comparison: &Comparison) -> String {
    let Comparison { rows, superseded, differences, complete } = comparison;
    let verdict = match (differences.len(), complete) {
        _ if comparison.is_equal() => format!("{rows} row{} equal", if *rows == 1 { "" } else { "s" }),
        (1, true) => "1 key differs".into(),
        (count, true) => format!("{count} keys differ"),
        (count, false) => format!("more than {count} keys differ"),
    };
    match superseded {
        0 => verdict,
        _ => format!("{verdict}; {superseded} more changed after the lake's last commit"),
    }
}
