//! What has become of the resync requests in a pipeline's annotations.

use tailrace_crds::{CdcPipeline, CdcPipelineStatus, ResyncRequest, ResyncState, ResyncStatus};

use super::notice::Notice;
use crate::observed::Observed;

/// A request that was handled stays so, whatever becomes of its tables.
pub fn states(pipeline: &CdcPipeline, seen: &Observed, completed: bool) -> Vec<ResyncStatus> {
    let recorded = pipeline.status.clone().unwrap_or_default();
    let reported = seen.current_report().map_or(&[][..], |report| &report.resyncs);
    let state = |request: ResyncRequest| {
        let token = &request.token;
        let find = |among: &[ResyncStatus]| among.iter().find(|known| known.token == *token).cloned();
        // Preflight judges the names too, since a worker may be suspended, or a Job end before it is asked.
        let refusal = match &seen.source.selected {
            Some(selected) => request.refusal(|name| selected.contains(name)),
            None => find(&recorded.resyncs).filter(|known| known.state == ResyncState::Refused),
        };
        if is_handled(&recorded, token) || (completed && refusal.is_none()) {
            return ResyncStatus::new(token, ResyncState::Handled);
        }
        find(reported).or(refusal).unwrap_or(ResyncStatus::new(token, ResyncState::Pending))
    };
    ResyncStatus::merge(pipeline.resync_requests().into_iter().map(state))
}

pub fn last_handled(pipeline: &CdcPipeline, states: &[ResyncStatus]) -> Option<String> {
    let recorded = pipeline.status.as_ref();
    let is_news = |resync: &&ResyncStatus| {
        resync.state == ResyncState::Handled
            && recorded.is_none_or(|status| !is_handled(status, &resync.token))
    };
    states
        .iter()
        .rfind(is_news)
        .map(|resync| resync.token.clone())
        .or_else(|| recorded?.last_handled_resync.clone())
}

/// Whether there is nothing more to do for it.
pub fn is_settled(status: &CdcPipelineStatus, token: &str) -> bool {
    is_handled(status, token) || has(status, token, ResyncState::Refused)
}

pub fn notices<'a>(
    old: &'a CdcPipelineStatus,
    new: &'a CdcPipelineStatus,
) -> impl Iterator<Item = Notice> + 'a {
    let refused = new.resyncs.iter().filter(|resync| resync.state == ResyncState::Refused);
    refused.filter(|resync| !has(old, &resync.token, ResyncState::Refused)).map(|resync| {
        let why = resync.message.as_deref().unwrap_or_default();
        Notice::warning("ResyncRefused", &format!("{}: {why}", resync.token))
    })
}

fn is_handled(status: &CdcPipelineStatus, token: &str) -> bool {
    status.last_handled_resync.as_deref() == Some(token) || has(status, token, ResyncState::Handled)
}

fn has(status: &CdcPipelineStatus, token: &str, state: ResyncState) -> bool {
    status.resyncs.iter().any(|resync| resync.token == token && resync.state == state)
}
