//! Methods about calendars. One that is stored is a file that only the daemon writes, as an added job is.

use std::rc::Rc;

use super::added::refusal;
use crate::config::write_calendar;
use crate::daemon::Daemon;
use crate::job::check_name;
use crate::protocol::*;
use crate::source::added::Added;

const MAX_STORED: usize = 1000;

impl Daemon {
    /// They are the host's, and no user's own job can name one.
    pub(super) fn calendars(&self, caller: &Caller) -> CalendarsReply {
        let (loaded, stored) = (self.loaded.borrow(), self.layout.added_jobs());
        let calendars = loaded
            .calendars
            .iter()
            .filter(|_| caller.visible().system)
            .map(|(name, (path, settings))| CalendarInfo {
                name: name.to_string(),
                source: path.display().to_string(),
                stored: path.starts_with(&stored),
                settings: (**settings).clone(),
            });
        CalendarsReply {
            calendars: calendars.collect(),
        }
    }

    fn stored_calendar(&self, name: &str) -> Result<Added, Error> {
        check_name(name).map_err(Error::invalid)?;
        let added = Added::calendar(&self.layout, name);
        match self
            .loaded
            .borrow()
            .calendars
            .get(name)
            .filter(|(path, _)| *path != added.path)
        {
            Some((path, _)) => Err(Error::Refused {
                message: format!(
                    "the calendar {name} is defined in {}; edit that file",
                    path.display()
                ),
            }),
            None => Ok(added),
        }
    }

    pub(super) async fn add_calendar(
        self: &Rc<Self>,
        caller: &Caller,
        AddCalendar { name, settings }: AddCalendar,
    ) -> Result<ChangedReply, Error> {
        let _turn = self.adding.lock().await;
        let (added, text) = (
            self.stored_calendar(&name)?,
            write_calendar(&name, &settings).map_err(Error::invalid)?,
        );
        if !added.path.exists() && self.loaded.borrow().calendars.len() >= MAX_STORED {
            return Err(Error::Refused {
                message: format!("there can be {MAX_STORED} calendars"),
            });
        }
        self.check_added(&added, &text).await?;

        let (old, problems) = self.store_added(&added, Some(text.clone())).await?;
        if let Some(refusal) = refusal(
            problems
                .iter()
                .filter(|problem| added.path == *problem.file),
        ) {
            return self.store_added(&added, old).await.and(Err(refusal));
        }
        let changed = old != Some(text);
        changed.then(|| {
            self.decide(|engine, now| {
                engine.note(
                    now,
                    None,
                    format!("calendar {name} stored"),
                    Some(&caller.name),
                )
            })
        });
        Ok(ChangedReply { changed })
    }

    pub(super) async fn remove_calendar(
        self: &Rc<Self>,
        caller: &Caller,
        name: &str,
    ) -> Result<ChangedReply, Error> {
        let _turn = self.adding.lock().await;
        let added = self.stored_calendar(name)?;
        if !added.path.exists() {
            return Err(Error::NotFound {
                message: format!("no calendar `{name}` has been stored"),
            });
        }
        if self.engine.borrow().jobs().any(|view| {
            view.job
                .settings()
                .calendar
                .as_ref()
                .is_some_and(|used| *used.0 == *name)
        }) {
            return Err(Error::Refused {
                message: format!("a job uses the calendar {name}, and would not run without it"),
            });
        }
        self.store_added(&added, None).await?;
        self.decide(|engine, now| {
            engine.note(
                now,
                None,
                format!("calendar {name} deleted"),
                Some(&caller.name),
            )
        });
        Ok(ChangedReply { changed: true })
    }
}
