//! Completion for shells, which call `cronctl` itself for each Tab.

use std::time::Duration;

use clap::CommandFactory;
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate};

use super::Arguments;
use crate::layout::Layout;
use crate::protocol::{Client, JobSummary, List};
use crate::text::printable;

/// Answers and exits, if a shell is asking.
pub(super) fn if_asked() {
    CompleteEnv::with_factory(Arguments::command)
        .var("CRONCTL_COMPLETE")
        .completer("cronctl")
        .complete();
}

/// None if the daemon does not answer at once.
fn summaries() -> Vec<JobSummary> {
    let typed = std::env::args_os()
        .skip_while(|word| word != "--root")
        .nth(1);
    let root = typed
        .or(std::env::var_os("CRONWARD_ROOT"))
        .filter(|root| !root.is_empty())
        .unwrap_or("/".into());
    let Ok(mut client) = Client::connect(&Layout::new(root.as_ref()).socket()) else {
        return Vec::new();
    };
    client.set_timeout(Some(Duration::from_secs(1)));
    client.all_jobs(List::default()).unwrap_or_default()
}

pub(super) fn jobs() -> ArgValueCandidates {
    ArgValueCandidates::new(|| {
        summaries()
            .iter()
            .map(|job| CompletionCandidate::new(&*printable(&job.name)))
            .collect::<Vec<_>>()
    })
}

pub(super) fn tags() -> ArgValueCandidates {
    let tags =
        || std::collections::BTreeSet::from_iter(summaries().into_iter().flat_map(|job| job.tags));
    ArgValueCandidates::new(move || {
        tags()
            .into_iter()
            .map(CompletionCandidate::new)
            .collect::<Vec<_>>()
    })
}
