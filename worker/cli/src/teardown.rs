//! `tailrace teardown`.

use std::io::{self, Write};

use tailrace_crds::Manifest;
use tailrace_postgres::Database;

use crate::exit::Exit;

pub async fn teardown(manifest: Manifest) -> Result<(), Exit> {
    let done = Database::connect(&manifest.pipeline, &manifest.secrets).await?.teardown().await?;
    let said = if done.is_empty() { "There was nothing to drop.".into() } else { done.join("\n") };
    Ok(writeln!(io::stdout(), "{said}")?)
}
