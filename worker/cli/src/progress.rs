//! A progress bar for copies, and a line for tables that stand still. It draws nothing unless stderr is a terminal.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tailrace_crds::{TableReport, TableState};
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
    let line_style =
        ProgressStyle::with_template("{wide_msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
    let (mut bar, mut line): (Option<ProgressBar>, Option<ProgressBar>) = (None, None);
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let mut tables = status.report().tables;
        if let Some(text) = standing_still(&tables) {
            let new = || screen.add(ProgressBar::no_length().with_style(line_style.clone()));
            line.get_or_insert_with(new).set_message(text);
        } else {
            line.take().inspect(ProgressBar::finish_and_clear);
        }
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

fn standing_still(tables: &[TableReport]) -> Option<String> {
    let part = |state: TableState| {
        let mut tables = tables.iter().filter(|table| table.state == state);
        let first = tables.next()?;
        let reason = first.fault.as_ref().map(|fault| format!(" ({})", fault.reason)).unwrap_or_default();
        let more = Some(tables.count()).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
        Some(format!("{state:?}: {}{reason}{}", first.name, more.unwrap_or_default()))
    };
    [TableState::Failed, TableState::Suspended]
        .into_iter()
        .filter_map(part)
        .reduce(|a, b| format!("{a}; {b}"))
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

#[cfg(test)]
mod tests {
    use tailrace_crds::{Fault, Reason};

    use super::*;

    #[test]
    fn the_line_names_failed_and_suspended_tables_only() {
        let table = |name: &str, state| TableReport { name: name.into(), state, ..TableReport::default() };
        let mut tables = vec![table("a", TableState::Streaming)];
        assert_eq!(standing_still(&tables), None);
        let fault = Some(Fault::stall(Reason::KeyMissing, "it has no key", "give it one"));
        tables.extend(["b", "c"].map(|name| table(name, TableState::Suspended)));
        tables.push(TableReport { fault, ..table("d", TableState::Failed) });
        assert_eq!(standing_still(&tables).unwrap(), "Failed: d (KeyMissing); Suspended: b and 1 more");
    }
}
