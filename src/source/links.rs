//! What the names in a job's settings stand for, and what cannot work once all files are put together.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::holidays::Holidays;
use super::names::World;
use crate::config::{Body, Kind};
use crate::job::{After, Alert, Diagnostic, Job, JobName, Layer, Links, Origin, Settings};
use crate::schedule::{Calendar, Form, Moves, Timeline, Timestamp, Zone};
use crate::text::nearest;

/// A job with none of these has nothing that could be wrong here.
const LINKING_KEYS: [&str; 9] = [
    "pool",
    "calendar",
    "off_calendar",
    "alerts",
    "after",
    "skip_codes",
    "not_after",
    "fleet",
    "worker",
];
/// How many jobs of a cycle are named.
const NAMED: usize = 10;

/// Every pool, calendar and alert on the host.
#[derive(Default, PartialEq)]
pub(super) struct Objects {
    pools: BTreeMap<Arc<str>, u64>,
    calendars: BTreeMap<Arc<str>, Arc<Calendar>>,
    pub alerts: BTreeMap<Arc<str>, Arc<Alert>>,
    /// About calendars whose holidays are not known, and which are therefore left out.
    pub faults: Vec<Diagnostic>,
}

pub(super) struct Fault {
    pub diagnostic: Diagnostic,
    /// The job must not run like this.
    pub unfit: Option<JobName>,
    pub missing: Option<(Kind, Arc<str>)>,
}

pub(super) fn links_to_something(layer: &Layer) -> bool {
    layer
        .settings
        .iter()
        .any(|setting| LINKING_KEYS.contains(&setting.key()))
}

impl Objects {
    pub fn of(world: &World<'_>, holidays: &Holidays) -> Self {
        let mut all = Self::default();
        for (version, object) in world.values().flat_map(|version| {
            version
                .content
                .objects
                .iter()
                .map(move |object| (version, object))
        }) {
            let name = Arc::clone(&object.name);
            match &object.body {
                Body::Pool(size) => drop(all.pools.insert(name, *size)),
                Body::Alert(alert) => drop(all.alerts.insert(name, Arc::clone(alert))),
                Body::Calendar(calendar, files) => match holidays.add_to(calendar, files) {
                    Ok(calendar) => drop(all.calendars.insert(name, calendar)),
                    Err(file) => {
                        let message = format!(
                            "calendar `{name}` needs {}, which cannot be read",
                            file.display()
                        );
                        all.faults.push(
                            Diagnostic::error(&version.source.path, message).on_line(object.line),
                        );
                    }
                },
            }
        }
        all
    }

    pub fn links(&self, settings: &Settings, zone: Zone, host_seed: u64) -> Links {
        static BUILTIN: std::sync::LazyLock<Arc<Alert>> =
            std::sync::LazyLock::new(|| Arc::new(Alert::builtin()));
        let alerts = match &settings.alerts {
            Some(names) => names
                .0
                .iter()
                .filter_map(|name| self.alerts.get(name.as_str()))
                .cloned()
                .collect(),
            None if settings.cron().is_some() && settings.late_after.is_none() => Vec::new(),
            None => vec![Arc::clone(&BUILTIN)],
        };
        Links {
            zone,
            pool_size: settings
                .pool
                .as_ref()
                .and_then(|name| self.pools.get(&name.0))
                .copied(),
            calendar: settings
                .calendar
                .as_ref()
                .and_then(|name| self.calendars.get(&name.0))
                .cloned(),
            alerts,
            host_seed,
        }
    }

    /// `jobs` are those that link to something, and `names` those of all.
    pub fn faults<'a>(&self, jobs: &[Job], names: impl Iterator<Item = &'a str>) -> Vec<Fault> {
        let mut faults: Vec<Fault> = self.faults.iter().cloned().map(Fault::from).collect();
        faults.extend(jobs.iter().flat_map(|job| self.missing(job)));
        faults.extend(jobs.iter().filter_map(contradiction).map(Fault::from));

        faults.extend(super::fleet::faults(jobs));

        let steps: BTreeMap<&str, &Job> = jobs
            .iter()
            .filter(|job| job.settings().after != After::default())
            .map(|job| (&**job.name(), job))
            .collect();
        if !steps.is_empty() {
            faults.extend(
                workflow_faults(&steps, &names.collect())
                    .into_iter()
                    .map(Fault::from),
            );
        }
        faults
    }

    fn missing(&self, job: &Job) -> Vec<Fault> {
        let settings = job.settings();
        let fault = |kind: Kind, key: &str, name: &str, known: Vec<&Arc<str>>| Fault {
            diagnostic: blame(job, key, format!("there is no {kind} `{name}`")).help(
                match nearest(name, known.iter().map(|name| &***name)) {
                    Some(meant) => format!("did you mean `{meant}`?"),
                    None => format!("define it in any job file, as [{kind}.{name}]"),
                },
            ),
            // A job is better run with nobody told than not run.
            unfit: (kind != Kind::Alert).then(|| job.name().clone()),
            missing: Some((kind, name.into())),
        };

        let pool = settings
            .pool
            .iter()
            .filter(|_| settings.links.pool_size.is_none());
        let calendar = settings
            .calendar
            .iter()
            .filter(|_| settings.links.calendar.is_none());
        let alerts = settings
            .alerts
            .iter()
            .flat_map(|names| &names.0)
            .filter(|name| !self.alerts.contains_key(name.as_str()));
        pool.map(|name| fault(Kind::Pool, "pool", &name.0, self.pools.keys().collect()))
            .chain(calendar.map(|name| {
                fault(
                    Kind::Calendar,
                    "calendar",
                    &name.0,
                    self.calendars.keys().collect(),
                )
            }))
            .chain(
                alerts.map(|name| fault(Kind::Alert, "alerts", name, self.alerts.keys().collect())),
            )
            .collect()
    }
}

impl From<Diagnostic> for Fault {
    fn from(diagnostic: Diagnostic) -> Self {
        Self {
            diagnostic,
            unfit: None,
            missing: None,
        }
    }
}

/// An error at the table that gives the job this key.
pub(super) fn blame(job: &Job, key: &str, message: String) -> Diagnostic {
    let at = |path: &Path| Diagnostic::error(path, message);
    match job
        .settings()
        .layers
        .iter()
        .rfind(|layer| layer.gives(key))
        .map(|layer| &layer.origin)
    {
        Some(Origin::Override { path, line, .. }) => at(path).on_line(*line),
        Some(Origin::Defaults { path }) => at(path),
        Some(Origin::Job) | None => Diagnostic {
            owner: job.source().owner,
            ..at(&job.source().path).on_line(job.line())
        },
    }
}

fn contradiction(job: &Job) -> Option<Diagnostic> {
    let (settings, (first, last)) = (job.settings(), job.window());
    let both = settings
        .skip_codes
        .iter()
        .flat_map(|codes| &codes.0)
        .find(|code| settings.success_codes.0.contains(code));
    let is_own = |key| {
        settings
            .layers
            .iter()
            .any(|layer| layer.origin == Origin::Job && layer.gives(key))
    };
    let (key, what, help) = match both {
        Some(code) => (
            "skip_codes",
            format!("has {code} in both `success_codes` and `skip_codes`"),
            "take it out of one",
        ),
        None if last < first => (
            "not_after",
            "has a `not_after` before its `not_before`".into(),
            "swap them",
        ),
        None if settings.calendar.is_none()
            && settings.off_calendar.direction().is_some()
            && is_own("off_calendar")
            && !settings.is_given("calendar") =>
        {
            (
                "off_calendar",
                "has an `off_calendar` but no `calendar`".into(),
                "add a line such as: calendar = \"business\"",
            )
        }
        None if is_never_allowed(job) => (
            "calendar",
            "is never due at a time that its calendar allows".into(),
            "change its schedule, or the calendar's weekdays or hours",
        ),
        None => return None,
    };
    Some(blame(job, key, format!("job `{}` {what}", job.name())).help(help))
}

/// Judged from a fixed day far ahead, so that the answer does not change as dates pass.
fn is_never_allowed(job: &Job) -> bool {
    let Some(calendar) = job
        .settings()
        .links
        .calendar
        .as_deref()
        .filter(|calendar| calendar.include.is_empty())
    else {
        return false;
    };
    let moves = job
        .settings()
        .off_calendar
        .direction()
        .map(|direction| Moves {
            calendar,
            direction,
        });
    let timeline = Timeline {
        moves,
        ..Timeline::starting(job.schedule(), job.zone(), Timestamp::default())
    };
    let repeats = job
        .schedule()
        .forms()
        .all(|form| matches!(form, Form::Cron(_)));
    let first = repeats
        .then(|| timeline.next(Timestamp::from_secs(1 << 31)))
        .flatten();
    first.is_some_and(|first| {
        timeline.first_allowed(calendar, first).is_none()
            && timeline
                .next(first + std::time::Duration::from_secs(400 * 86_400))
                .is_some()
    })
}

/// `steps` are the jobs that have an `after`.
fn workflow_faults(steps: &BTreeMap<&str, &Job>, names: &HashSet<&str>) -> Vec<Diagnostic> {
    fn before(job: &Job) -> impl Iterator<Item = &str> {
        job.settings().after.0.keys().map(|name| &**name)
    }
    let (mut faults, mut followers) = (Vec::new(), HashMap::<&str, Vec<&Job>>::new());
    for (job, step) in steps
        .values()
        .flat_map(|job| before(job).map(move |step| (*job, step)))
    {
        followers.entry(step).or_default().push(job);
        if !names.contains(step) {
            let help = nearest(
                step,
                names
                    .iter()
                    .copied()
                    .filter(|_| job.source().owner.is_none() && faults.len() < NAMED),
            );
            let help = help.map_or("`cronctl list` shows the names".into(), |meant| {
                format!("did you mean `{meant}`?")
            });
            faults.push(
                blame(
                    job,
                    "after",
                    format!(
                        "job `{}` runs after `{step}`, but there is no such job",
                        job.name()
                    ),
                )
                .help(help),
            );
        }
    }

    // Each step is visited once all before it have been, and notes the job that its workflow begins with.
    let mut unvisited: BTreeMap<&str, usize> = steps
        .iter()
        .map(|(name, job)| (*name, before(job).count()))
        .collect();
    let mut ready: Vec<&str> = followers
        .keys()
        .copied()
        .filter(|name| !steps.contains_key(name))
        .collect();
    let mut firsts: HashMap<&str, &str> = ready.iter().map(|name| (*name, *name)).collect();
    while let Some(name) = ready.pop() {
        for job in followers.get(name).into_iter().flatten() {
            let left = unvisited.entry(job.name()).or_default();
            *left -= 1;
            if *left > 0 {
                continue;
            }
            let mut beginnings: Vec<&str> = before(job).map(|step| firsts[step]).collect();
            beginnings.dedup();
            if let [one, other, ..] = beginnings[..]
                && names.contains(one)
                && names.contains(other)
            {
                let message = format!(
                    "job `{}` could never run: `{one}` and `{other}` begin separate workflow runs",
                    job.name()
                );
                faults
                    .push(blame(job, "after", message).help("make both of them run after one job"));
            }
            firsts.insert(job.name(), beginnings[0]);
            unvisited.remove(&**job.name());
            ready.push(job.name());
        }
    }

    // Whatever is left waits for something that is left, so going back from it ends in a cycle.
    let mut seen = HashSet::new();
    for start in unvisited.keys() {
        let back = |name: &&str| before(steps[name]).find(|step| unvisited.contains_key(step));
        let path: Vec<&str> = std::iter::successors(Some(*start), back)
            .take_while(|name| seen.insert(*name))
            .collect();
        let again = path.last().and_then(back);
        let cycle = &path[path
            .iter()
            .position(|name| Some(*name) == again)
            .unwrap_or(path.len())..];
        let words = cycle
            .iter()
            .chain(cycle.first())
            .take(NAMED)
            .copied()
            .collect::<Vec<_>>()
            .join(" after ");
        faults.extend(cycle.iter().map(|name| {
            blame(
                steps[name],
                "after",
                format!("these jobs wait for each other: {words}"),
            )
            .help("take one of them out of an `after`")
        }));
    }
    faults
}
