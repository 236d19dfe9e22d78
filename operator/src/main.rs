use std::process::ExitCode;

use clap::Parser;
use tailrace_operator::settings::{LogFormat, Settings};
use tracing_subscriber::EnvFilter;

// The work is waiting on sockets, and a thread for each core of a large node would only cost memory.
#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let settings = Settings::parse();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into()));
    match settings.log_format {
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
        LogFormat::Text => logs.with_ansi(false).init(),
    }
    match tailrace_operator::run(settings).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
