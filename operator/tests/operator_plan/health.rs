//! Nothing that has stopped, or that cannot be seen, is shown as well.

use tailrace_operator::plan::figures::Figures;

use super::*;

fn table(name: &str, state: TableState, degraded: bool) -> TableReport {
    let message = degraded.then(|| "TableNotFound: it is gone; fix: bring it back".into());
    TableReport { name: name.into(), state, degraded, message, ..Default::default() }
}

impl World {
    pub fn figures(&self) -> Figures {
        Figures::of(&self.pipeline, &self.status())
    }

    /// What Helm and Flux make of the conditions.
    pub fn kstatus(&self) -> &'static str {
        let is = |name, status| self.condition(name).starts_with(status);
        if is("Reconciling", "True") {
            "InProgress"
        } else if is("Stalled", "True") {
            "Failed"
        } else if is("Ready", "False") || is("Ready", "Unknown") {
            "InProgress"
        } else {
            "Current"
        }
    }
}

#[test]
fn each_table_that_stops_degrades_the_pipeline_and_is_one_event() {
    let mut world = World::streaming();
    world.report().phase = WorkerPhase::Degraded;
    world.report().tables = vec![
        table("a", TableState::Skipped, true),
        table("b", TableState::Dropped, true),
        table("c", TableState::Streaming, false),
    ];
    assert_eq!(world.condition("Degraded"), "True/TableStopped");
    assert_eq!((world.condition("Ready").as_str(), world.kstatus()), ("False/TableStopped", "Failed"));
    assert_eq!(world.events(), ["TableStopped", "TableStopped"]);
    let (status, figures) = (world.status(), world.figures());
    assert_eq!((status.phase, status.tables[2].state), (Some(Phase::Degraded), TableState::Streaming));
    assert!(
        status.conditions[0]
            .message
            .ends_with("b no longer flows. TableNotFound: it is gone\nfix: bring it back")
    );
    assert_eq!((figures.ready, figures.stalled, figures.degraded_tables), (false, false, 2));

    world.record();
    assert!(world.events().is_empty());
    world.start_worker(WorkerPhase::Starting);
    assert_eq!(world.condition("Degraded"), "True/TableStopped", "a new pod has mended nothing");
    world.start_worker(WorkerPhase::Streaming);
    assert_eq!((world.condition("Degraded").as_str(), world.kstatus()), ("", "Current"));
}

#[test]
fn a_table_dropped_under_a_pattern_is_told_once_and_is_no_trouble() {
    let mut world = World::streaming();
    world.report().tables = vec![table("a", TableState::Streaming, false)];
    world.record();
    world.report().tables[0].state = TableState::Dropped;
    assert_eq!(world.condition("Ready"), "True/Streaming");
    assert_eq!(world.events(), ["TableDropped"]);
    world.record();
    assert!(world.events().is_empty());
}

#[test]
fn a_tables_message_is_listed_however_many_tables_there_are() {
    let mut world = World::streaming();
    world.report().tables =
        (0..500).map(|n| table(&format!("t{n:03}"), TableState::Streaming, false)).collect();
    world.report().tables[499].message = Some("a column is being removed".into());
    assert_eq!(world.status().tables[0].message.as_deref(), Some("a column is being removed"));
}

#[test]
fn a_worker_that_stalls_at_its_start_does_not_empty_the_list_of_tables() {
    let mut world = World::streaming();
    world.report().tables = vec![table("a", TableState::Streaming, false)];
    world.record();
    world.start_worker(WorkerPhase::Starting);
    world.report().halt(fault(Reason::UnrepresentableValue));
    let status = world.status();
    assert_eq!((status.phase, status.tables[0].state), (Some(Phase::Stalled), TableState::Stopped));
}

#[test]
fn a_worker_that_is_far_behind_is_not_said_to_keep_up() {
    let mut world = World::streaming();
    assert_eq!(world.status().conditions[0].message, "changes are flowing");
    world.report().lag_seconds = Some(61);
    assert!(world.status().conditions[0].message.ends_with("behind"));
}

#[test]
fn a_suspension_ends_the_wait_of_helm_and_is_not_ready() {
    let mut world = World::streaming();
    world.pipeline.spec.suspend = true;
    assert_eq!(world.kstatus(), "InProgress");
    world.remove_worker();
    assert_eq!((world.kstatus(), world.condition("Ready").as_str()), ("Current", ""));
    assert_eq!(world.events(), ["Suspended"]);
    assert!(!world.figures().ready);

    world.record();
    world.pipeline.spec.suspend = false;
    world.seen.now = at(50);
    world.record();
    world.seen.now = at(70);
    assert_eq!((world.kstatus(), world.status().lag_seconds), ("InProgress", Some(70)));
}

#[test]
fn a_slot_that_cannot_be_read_has_no_figures_and_is_unwatched() {
    let mut world = World::streaming();
    world.pipeline.spec.source.slot.warn_retained_wal = 10.into();
    let mut before = world.figures();
    assert_eq!((before.slot_watched, before.slot_retained_bytes), (Some(true), Some(100)));

    world.seen.source.slot = SlotState::Unknown;
    let figures = world.figures();
    assert_eq!(world.condition("SlotHealthy"), "Unknown/NotChecked");
    assert_eq!((figures.slot_watched, figures.slot_healthy), (Some(false), None));
    assert_eq!((figures.slot_retained_bytes, figures.slot_lag_bytes), (None, None));

    before.expire();
    assert_eq!((before.ready, before.slot_watched, before.slot_retained_bytes), (false, Some(false), None));
}
