//! `why`: one plain answer, and the next step.

mod advice;

use std::ops::Range;
use std::time::{Duration, SystemTime};

use chrono::{Days, NaiveTime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Output, Request};
use crate::job::{Diagnostic, Run};
use crate::layout::Layout;
use crate::protocol::{
    Changes, Client, ClientError, Error, History, JobSummary, List, Method, Show, ShowReply,
    Status, StatusReply, Tokens,
};
use crate::schedule::{Clock, Moment, Timestamp, Zones};
use crate::source::{self, Catalog};

/// A piece of a command can match many jobs.
const MAX_ANSWERS: usize = 5;

#[derive(Default, Serialize, JsonSchema)]
pub struct Answer {
    /// A job's name, or a file's path.
    about: String,
    pub answer: String,
    pub next_step: Option<String>,
    /// The last line that the run printed.
    pub output: Option<String>,
    run: Option<Run>,
}

pub fn answer(about: &str, answer: String, next_step: impl Into<Option<String>>) -> Answer {
    Answer {
        about: about.into(),
        answer,
        next_step: next_step.into(),
        ..Answer::default()
    }
}

/// Why a job did or did not run, in plain words, and what to do next.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Why {
    /// A job's name, a file's path, or a piece of a command.
    job: String,
    /// Such as "02:30", "yesterday 02:30" or "2027-03-01T09:00"; now, if not given.
    time: Option<String>,
    /// An IANA name, for `time` and the answers; the host's zone if not given.
    timezone: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct WhyReply {
    answers: Vec<Answer>,
}

impl Request for Why {
    type Reply = WhyReply;
    const TOKENS: &'static [Tokens] = &[<Show as Method>::TOKENS, <History as Method>::TOKENS];

    fn perform(self, client: &mut Client) -> Result<WhyReply, ClientError> {
        let clock = &Clock::new(
            SystemTime::now().into(),
            Some(super::derived::zone(
                client,
                &mut Zones::default(),
                self.timezone,
            )?),
        );
        let asked = self
            .time
            .map(|time| period(clock, &time))
            .transpose()
            .map_err(Error::invalid)?;
        let mut answers = Inquiry {
            client,
            clock,
            files: None,
        }
        .answers(&self.job, asked)?;
        answers
            .iter_mut()
            .for_each(|told| told.answer = clock.localized(&told.answer));
        Ok(WhyReply { answers })
    }
}

pub struct Inquiry<'a> {
    pub client: &'a mut Client,
    pub clock: &'a Clock,
    /// Where to look for what the daemon does not report, if the asker has this process's rights.
    pub files: Option<&'a Layout>,
}

impl Inquiry<'_> {
    fn call<M: Method>(&mut self, method: &M) -> Result<M::Reply, ClientError> {
        self.client.call(method)
    }

    pub fn answers(
        &mut self,
        word: &str,
        asked: Option<Range<Timestamp>>,
    ) -> Result<Vec<Answer>, ClientError> {
        let StatusReply {
            mut problems,
            degraded,
            ..
        } = self.call(&Status {})?;
        let not_found = match self.call(&Show { job: word.into() }) {
            Ok(shown) => {
                let troubles = degraded
                    .iter()
                    .filter_map(|trouble| trouble.strip_prefix("fleet: "))
                    .filter(|_| shown.job.fleet);
                let caveat = |trouble| {
                    answer(
                        word,
                        format!("This host may not know the latest, since {trouble}."),
                        "ask on another host".to_string(),
                    )
                };
                return Ok(troubles
                    .map(caveat)
                    .chain(self.about_job(&shown, asked, &problems)?)
                    .collect());
            }
            Err(failure @ ClientError::Daemon(Error::NotFound { .. })) => failure,
            Err(failure) => return Err(failure),
        };

        // The daemon does not report leftovers of editors, which is where a job can hide too.
        problems.extend(
            self.files
                .into_iter()
                .flat_map(|layout| Catalog::offline(layout.clone()).scan().diagnostics)
                .filter(|found| found.message.starts_with("ignored")),
        );
        let path = std::path::absolute(word)
            .unwrap_or_default()
            .display()
            .to_string();
        let mut jobs = self.client.all_jobs(List::default())?;
        let glob = wildmatch::WildMatch::new(word);
        jobs.retain(|job| {
            job.source == path
                || job.source.ends_with(&format!("/{word}"))
                || job.command.contains(word)
                || glob.matches(&job.name)
        });

        let mut answers = Vec::new();
        for problem in problems.iter().filter(|problem| {
            problem.keeps_from_loading() && concerns(problem, word, &path, self.files.is_some())
        }) {
            if answers
                .iter()
                .all(|known: &Answer| known.about != problem.file)
            {
                answers.push(answer(
                    &problem.file,
                    format!("{} is not in force: {}.", problem.place(), problem.message),
                    mend(problem),
                ));
            }
        }
        for job in jobs.iter().take(MAX_ANSWERS) {
            let shown = self.call(&Show {
                job: job.name.to_string(),
            })?;
            answers.extend(self.about_job(&shown, asked.clone(), &[])?);
        }
        if jobs.len() > MAX_ANSWERS {
            answers.push(answer(
                word,
                format!("{} more jobs match.", jobs.len() - MAX_ANSWERS),
                "name one; `cronctl list` shows them".to_string(),
            ));
        }

        let past = Changes {
            jobs: Some(vec![word.into()]),
            ..Changes::default()
        };
        if answers.is_empty()
            && let Some(change) = self.call(&past).ok().and_then(|reply| {
                reply
                    .changes
                    .into_iter()
                    .find(|change| change.what == "removed")
            })
        {
            let text = format!(
                "{word} was removed at {}: no file has defined it since.",
                self.clock.time_and_relative(change.time)
            );
            let step = match word.rsplit_once(':').filter(|_| word.contains('/')) {
                Some((table, _)) => {
                    format!("an edited line gets a new name; see `cronctl list '{table}:*'`")
                }
                None => format!("put its file back; `cronctl history {word}` has its runs"),
            };
            answers.push(answer(word, text, step));
        }
        if answers.is_empty() {
            Err(not_found)
        } else {
            Ok(answers)
        }
    }

    fn about_job(
        &mut self,
        shown: &ShowReply,
        asked: Option<Range<Timestamp>>,
        problems: &[Diagnostic],
    ) -> Result<Vec<Answer>, ClientError> {
        let job = &shown.job;
        let call = History {
            jobs: Some(vec![job.name.to_string()]),
            due_before: asked.as_ref().map(|asked| asked.end),
            limit: Some(50),
            ..History::default()
        };
        let mut rows = self.call(&call)?.runs;
        if let Some(last) = job.last.as_ref().filter(|last| {
            asked.is_none() && job.failing && rows.iter().all(|run| run.id != last.id)
        }) {
            rows.extend(
                self.call(&History {
                    run: Some(last.id),
                    ..History::default()
                })
                .into_iter()
                .flat_map(|reply| reply.runs),
            );
        }
        let mut main = match asked {
            Some(asked) => self.at_time(job, &rows, &asked),
            None => advice::at_present(self.clock, shown, &rows),
        };
        if let Some(run) = main.run.as_ref().filter(|run| run.outcome.is_failure()) {
            main.output = self.last_line(run);
        }

        let stale = problems.iter().find(|problem| {
            problem.file == job.source
                && problem.is_error()
                && (!job.crontab || problem.line.is_none_or(|line| line == job.line))
        });
        let stale = stale.map(|problem| {
            answer(
                &problem.file,
                format!(
                    "{}: {}. Until that is mended, an edit may not be in force.",
                    problem.place(),
                    problem.message
                ),
                mend(problem),
            )
        });
        // A job whose user is missing is going to fail, which matters more than when it is due.
        let lacks_user = stale
            .as_ref()
            .is_some_and(|stale| stale.answer.contains(&format!("no user `{}`", job.user)));
        Ok(if main.run.is_none() && lacks_user {
            stale.into_iter().chain([main]).collect()
        } else {
            [main].into_iter().chain(stale).collect()
        })
    }

    fn at_time(&self, job: &JobSummary, rows: &[Run], asked: &Range<Timestamp>) -> Answer {
        let (name, clock, last_due) = (&job.name, self.clock, |run: &Run| {
            run.last_due.unwrap_or(run.due)
        });
        let mut within = rows
            .iter()
            .filter(|run| last_due(run) >= asked.start && run.retry.is_none());
        let eventful = within
            .clone()
            .find(|run| run.outcome != crate::job::Outcome::Success);
        if let Some(run) = eventful.or(within.next()) {
            return advice::about_run(clock, job, run);
        }

        let when = clock.time(asked.start);
        let (text, step) = match rows.iter().max_by_key(|run| last_due(run)) {
            _ if asked.start > clock.now => (
                format!("{when} has not come yet."),
                format!("`cronctl forecast {name} --runs` shows what will run"),
            ),
            _ if job.unlisted != Default::default() => (
                format!(
                    "{name} had no trouble at {when}; with `history = false`, its other runs leave no row."
                ),
                format!("`cronctl show {name}` has their count"),
            ),
            Some(run) => (
                format!(
                    "{name} was not due at {when}; the due time before that was {}.",
                    clock.time(last_due(run))
                ),
                format!("`cronctl next --job {name}` explains its schedule"),
            ),
            None => (
                format!("The history has no due time of {name} up to {when}."),
                format!("`cronctl changes {name}` shows when it was added or changed"),
            ),
        };
        answer(name, text, step)
    }

    /// The answer stands without it, for an asker who may not read output.
    fn last_line(&mut self, run: &Run) -> Option<String> {
        let call = Output {
            run: Some(run.id),
            tail: Some(300),
            ..Output::default()
        };
        let text = call.perform(self.client).ok()?.text;
        text.lines()
            .map(str::trim)
            .rfind(|line| !line.is_empty())
            .map(String::from)
    }
}

/// A bad line of a crontab costs only itself; any other problem, its whole file.
fn concerns(problem: &Diagnostic, word: &str, path: &str, may_read: bool) -> bool {
    let read = || {
        crate::sys::files::open_regular(problem.file.as_ref())
            .and_then(|_| source::read_file(problem.file.as_ref()))
            .ok()
    };
    let text = may_read.then(read).flatten().unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let own_line = problem
        .line
        .filter(|_| !problem.file.ends_with(".toml"))
        .map(|line| text.lines().nth(line as usize - 1).unwrap_or_default());
    let excerpt = problem
        .excerpt
        .as_ref()
        .is_some_and(|excerpt| excerpt.text.contains(word));
    problem.file == path
        || problem.file.ends_with(&format!("/{word}"))
        || own_line.unwrap_or(&text).contains(word)
        || excerpt
}

fn mend(problem: &Diagnostic) -> String {
    let usual = if problem.message.starts_with("ignored") {
        "rename the file"
    } else {
        "mend the file"
    };
    format!(
        "{}; it then loads by itself",
        problem.help.as_deref().unwrap_or(usual)
    )
}

/// The minute of `02:30`, `yesterday 02:30` or a date and time; the whole of `today`, `yesterday` or a date.
pub fn period(clock: &Clock, typed: &str) -> Result<Range<Timestamp>, String> {
    let (zone, text) = (clock.zone(), typed.trim().to_lowercase());
    let (today, (word, rest)) = (
        zone.local(clock.now).date_naive(),
        text.split_once(' ').unwrap_or((&text, "")),
    );
    let time_of_day = |text: &str| {
        NaiveTime::parse_from_str(text, "%H:%M")
            .or_else(|_| NaiveTime::parse_from_str(text, "%H:%M:%S"))
    };
    let full = match (word, time_of_day(word)) {
        ("today", _) => format!("{today} {rest}"),
        ("yesterday", _) => format!("{} {rest}", today - Days::new(1)),
        (_, Ok(time)) => format!(
            "{} {time}",
            today - Days::new((zone.instant(today.and_time(time)) > clock.now).into())
        ),
        _ => text.clone(),
    };
    let start = full
        .trim()
        .parse::<Moment>()
        .map_err(|_| {
            format!("`{typed}` is not a time; write 02:30, yesterday 02:30, or 2027-03-01T09:00")
        })?
        .in_zone(zone);
    Ok(start..start + Duration::from_secs(if full.contains(':') { 60 } else { 86_400 }))
}
