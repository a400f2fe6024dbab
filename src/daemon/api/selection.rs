//! From the names, globs, tags and run ids in a call to what the caller may see of them.

use std::collections::BTreeSet;

use wildmatch::WildMatch;

use crate::daemon::Daemon;
use crate::engine::{Engines, JobView};
use crate::job::{JobName, MAX_NAME, Run, RunId};
use crate::protocol::{Caller, Error, Role};
use crate::store::Filter;
use crate::text::nearest;

/// Each glob or tag is a pass over all jobs, on the event loop.
const MAX_SEARCHES: usize = 32;

#[derive(Default)]
pub(super) struct Selection {
    pub words: Vec<String>,
    pub tags: Vec<String>,
}

impl From<(Option<Vec<String>>, Option<Vec<String>>)> for Selection {
    fn from((words, tags): (Option<Vec<String>>, Option<Vec<String>>)) -> Self {
        Self {
            words: words.unwrap_or_default(),
            tags: tags.unwrap_or_default(),
        }
    }
}

impl Selection {
    pub fn is_empty(&self) -> bool {
        self.words.is_empty() && self.tags.is_empty()
    }
}

pub(super) fn visible_jobs<'a>(
    engine: &'a Engines,
    caller: &Caller,
) -> impl Iterator<Item = JobView<'a>> + use<'a> {
    let visible = caller.visible().clone();
    engine.jobs().filter(move |view| visible.has_job(view.job))
}

pub(super) fn visible_job<'a>(
    engine: &'a Engines,
    caller: &Caller,
    name: &str,
) -> Result<JobView<'a>, Error> {
    look_up(engine, caller, name).ok_or_else(|| not_found(engine, caller, name))
}

/// A job that the caller has added also goes by the name that they gave it.
fn look_up<'a>(engine: &'a Engines, caller: &Caller, name: &str) -> Option<JobView<'a>> {
    let visible = |name: &str| {
        engine
            .job(name)
            .filter(|view| caller.visible().has_job(view.job))
    };
    visible(name).or_else(|| visible(&crate::config::added_name(Some(caller.user()), name)))
}

/// Reads the same whether the job is missing or someone else's.
fn not_found(engine: &Engines, caller: &Caller, word: &str) -> Error {
    let names = visible_jobs(engine, caller)
        .take(10_000)
        .map(|view| &**view.job.name());
    let hint = match (nearest(word, names), caller.role) {
        (Some(name), _) => format!("did you mean `{name}`?"),
        (None, Role::User) if caller.token.is_none() => {
            "system jobs are only for root and the group cronward".into()
        }
        (None, _) => {
            "`cronctl list` shows the jobs, and `cronctl status` the files that did not load".into()
        }
    };
    Error::NotFound {
        message: format!(
            "no job matches `{}`; {hint}",
            &word[..word.floor_char_boundary(MAX_NAME)]
        ),
    }
}

pub(super) fn is_glob(word: &str) -> bool {
    word.contains(['*', '?']) && word.len() <= 2 * MAX_NAME
}

impl Daemon {
    /// The jobs in force that a selection names. Each word and tag has to match one.
    pub(super) fn select(
        &self,
        caller: &Caller,
        selection: &Selection,
    ) -> Result<BTreeSet<JobName>, Error> {
        if selection.is_empty() {
            return Err(Error::InvalidParameter {
                parameter: "jobs".into(),
            });
        }
        if selection.tags.len() + selection.words.iter().filter(|word| is_glob(word)).count()
            > MAX_SEARCHES
        {
            return Err(Error::Invalid {
                message: format!("give at most {MAX_SEARCHES} globs and tags"),
            });
        }

        let engine = self.engine.borrow();
        let search = |wanted: &dyn Fn(&JobView<'_>) -> bool| {
            let found: Vec<_> = visible_jobs(&engine, caller)
                .filter(wanted)
                .map(|view| view.job.name().clone())
                .collect();
            (!found.is_empty()).then_some(found)
        };

        let mut names = BTreeSet::new();
        for word in &selection.words {
            if is_glob(word) {
                let glob = WildMatch::new(word);
                names.extend(
                    search(&|view| glob.matches(view.job.name()))
                        .ok_or_else(|| not_found(&engine, caller, word))?,
                );
            } else {
                names.insert(visible_job(&engine, caller, word)?.job.name().clone());
            }
        }
        for tag in &selection.tags {
            let found = search(&|view| view.job.settings().tags.0.contains(tag));
            names.extend(found.ok_or_else(|| Error::NotFound {
                message: format!("no job has the tag `{tag}`"),
            })?);
        }
        Ok(names)
    }

    /// Like [`Self::select`], where an empty selection is `None`, for every job.
    pub(super) fn select_if_any(
        &self,
        caller: &Caller,
        selection: &Selection,
    ) -> Result<Option<BTreeSet<JobName>>, Error> {
        (!selection.is_empty())
            .then(|| self.select(caller, selection))
            .transpose()
    }

    /// Like [`Self::select`], where a name may also be that of a job which is gone but has a past.
    pub(super) async fn select_with_past(
        &self,
        caller: &Caller,
        mut selection: Selection,
    ) -> Result<Vec<JobName>, Error> {
        let mut names = BTreeSet::new();
        for word in std::mem::take(&mut selection.words) {
            let filter = Filter {
                jobs: Some(vec![word.as_str().into()]),
                visible: caller.visible().clone(),
                limit: 1,
                ..Filter::default()
            };
            let is_gone = !is_glob(&word) && !self.is_visible_job(caller, &word);
            if is_gone
                && !(self.store.runs(filter.clone()).await?.is_empty()
                    && self
                        .store
                        .changes(filter)
                        .await
                        .unwrap_or_default()
                        .is_empty())
            {
                names.insert(word.into());
            } else {
                selection.words.push(word);
                // It is going to be an error, and further words are not worth a look at the disk.
                if is_gone {
                    break;
                }
            }
        }
        if !selection.is_empty() {
            names.extend(self.select(caller, &selection)?);
        }
        Ok(names.into_iter().collect())
    }

    fn is_visible_job(&self, caller: &Caller, name: &str) -> bool {
        look_up(&self.engine.borrow(), caller, name).is_some()
    }

    /// A number is a run id, unless a job has it as its name. Not with a token: in a path, a name is a name.
    pub(super) fn as_run_id(&self, caller: &Caller, word: &str) -> Option<RunId> {
        word.parse()
            .ok()
            .filter(|_| caller.token.is_none() && !self.is_visible_job(caller, word))
            .map(RunId)
    }

    pub(super) async fn find_run(&self, caller: &Caller, id: RunId) -> Result<Run, Error> {
        let filter = Filter {
            run: Some(id),
            visible: caller.visible().clone(),
            limit: 1,
            ..Filter::default()
        };
        let found = self.store.runs(filter).await?.pop();
        found.ok_or_else(|| Error::NotFound {
            message: format!("there is no run {id}; `cronctl history` shows the runs"),
        })
    }

    /// The runs that are going or waiting, and that the caller may see.
    pub(super) fn going(&self, caller: &Caller, wanted: impl Fn(&Run) -> bool) -> Vec<Run> {
        self.engine
            .borrow()
            .active()
            .filter(|run| caller.visible().has_run(run) && wanted(run))
            .cloned()
            .collect()
    }

    /// A test for the runs that a selection means: those of its jobs, and those given by id.
    pub(super) async fn select_runs(
        &self,
        caller: &Caller,
        mut selection: Selection,
        id: Option<RunId>,
    ) -> Result<impl Fn(&Run) -> bool + use<>, Error> {
        let mut ids: BTreeSet<RunId> = id.into_iter().collect();
        selection.words.retain(|word| {
            self.as_run_id(caller, word)
                .map(|id| ids.insert(id))
                .is_none()
        });
        for id in &ids {
            if self.going(caller, |run| run.id == *id).is_empty() {
                self.find_run(caller, *id).await?;
            }
        }

        // A glob also reaches the runs of a job that has been renamed or removed.
        let globs: Vec<_> = selection
            .words
            .iter()
            .filter(|word| is_glob(word))
            .take(MAX_SEARCHES)
            .map(|word| WildMatch::new(word))
            .collect();
        let by_glob = move |run: &Run| globs.iter().any(|glob| glob.matches(&run.job));
        let names = match selection.is_empty() {
            true if ids.is_empty() => {
                return Err(Error::InvalidParameter {
                    parameter: "jobs".into(),
                });
            }
            true => Vec::new(),
            false => match self.select_with_past(caller, selection).await {
                Err(Error::NotFound { .. }) if !self.going(caller, &by_glob).is_empty() => {
                    Vec::new()
                }
                names => names?,
            },
        };

        let visible = caller.visible().clone();
        Ok(move |run: &Run| {
            visible.has_run(run)
                && (ids.contains(&run.id) || names.binary_search(&run.job).is_ok() || by_glob(run))
        })
    }
}
