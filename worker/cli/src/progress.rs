//! A progress bar for copies. It draws nothing unless stderr is a terminal.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tailrace_crds::TableState;
use tokio_util::task::AbortOnDropHandle;

use crate::shards::Shards;

const TEMPLATE: &str = "Copying {msg} {wide_bar} {human_pos}/{human_len} rows, {eta} left";

pub struct Progress {
    screen: MultiProgress,
    _drawing: Option<AbortOnDropHandle<()>>,
}

impl Progress {
    pub fn start(status: Shards) -> Self {
        let screen = MultiProgress::new();
        let drawing = (!screen.is_hidden()).then(|| tokio::spawn(draw(screen.clone(), status)));
        Self { screen, _drawing: drawing.map(AbortOnDropHandle::new) }
    }

    /// Writes to stderr, above the bar.
    pub fn log_writer(&self) -> impl Fn() -> LogWriter + use<> {
        let screen = self.screen.clone();
        move || LogWriter(screen.clone())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        let _ = self.screen.clear();
    }
}

async fn draw(screen: MultiProgress, status: Shards) {
    let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
    let mut bar: Option<ProgressBar> = None;
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let mut tables = status.report().tables;
        tables.retain(|table| table.state == TableState::Copying);
        if tables.is_empty() {
            bar.take().inspect(ProgressBar::finish_and_clear);
            continue;
        }
        let bar = bar.get_or_insert_with(|| screen.add(ProgressBar::new(0).with_style(style.clone())));
        bar.set_length(
            tables.iter().map(|table| table.estimated_rows.unwrap_or(0).max(table.copied_rows)).sum(),
        );
        bar.set_position(tables.iter().map(|table| table.copied_rows).sum());
        bar.set_message(match &tables[..] {
            [table] => table.name.clone(),
            _ => format!("{} tables", tables.len()),
        });
    }
}

pub struct LogWriter(MultiProgress);

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
