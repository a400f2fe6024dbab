//! Jobs that are added and removed through the socket. Each is a file that only the daemon writes,
//! and comes into force as any file does.

use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::config::{added_name, keys_of_added, write_added};
use crate::daemon::Daemon;
use crate::job::{Diagnostic, Job, JobName, check_name};
use crate::protocol::*;
use crate::source::added::Added;
use crate::{log, sys};

pub(super) fn refusal<'a>(faults: impl IntoIterator<Item = &'a Diagnostic>) -> Option<Error> {
    let words = |fault: &Diagnostic| {
        fault
            .help
            .iter()
            .fold(fault.message.clone(), |message, help| {
                format!("{message} ({help})")
            })
    };
    let faults: Vec<String> = faults
        .into_iter()
        .filter(|fault| fault.is_error())
        .map(words)
        .collect();
    (!faults.is_empty()).then(|| Error::invalid(faults.join("; ")))
}

impl Daemon {
    pub(super) async fn add(
        self: &Rc<Self>,
        caller: &Caller,
        Add {
            name,
            settings,
            transient,
            only_new,
        }: Add,
    ) -> Result<AddReply, Error> {
        let user = caller.owner_of_additions();
        let bare = user
            .and_then(|user| name.strip_prefix(&format!("user/{user}/")))
            .unwrap_or(&name);
        let refused = |message| Error::Refused { message };
        check_name(bare).map_err(Error::invalid)?;
        let text = write_added(bare, &settings.unwrap_or_default(), transient == Some(true))
            .map_err(Error::invalid)?;
        let added = Added::new(&self.layout, user, bare);

        caller.check_name(&added.name)?;
        // Every other request would take this name for that job.
        let is_taken = self.engine.borrow().job(&name).is_some_and(|view| {
            caller.visible().has_job(view.job) && *view.job.name() != added.name
        });
        if is_taken && caller.token.is_some() && only_new != Some(true) {
            return Err(refused(format!(
                "{name} is a job that the token cannot change; its own would be {}",
                added.name
            )));
        }

        let _turn = self.adding.lock().await;
        self.refuse_if_from_a_file(&added.name, &added)?;
        if only_new == Some(true) && added.path.exists() {
            return Err(Error::Conflict {
                message: format!("there is a job {} already", added.name),
            });
        }
        self.check_added(&added, &text).await?;

        // What the job refers to is judged with all other files.
        let (old, problems) = self.store_added(&added, Some(text.clone())).await?;
        let job = self
            .engine
            .borrow()
            .job(&added.name)
            .map(|view| self.summary(&view));
        match (
            refusal(
                problems
                    .iter()
                    .filter(|problem| added.path == *problem.file),
            ),
            job,
        ) {
            (None, Some(job)) => {
                let changed = old.as_ref() != Some(&text);
                changed.then(|| {
                    self.decide(|engine, now| {
                        engine.note(now, Some(&added.name), "stored", Some(&caller.name))
                    })
                });
                Ok(AddReply { changed, job })
            }
            (refusal, _) => {
                self.store_added(&added, old).await?;
                Err(refusal.unwrap_or_else(|| {
                    refused("it could not be loaded; see `cronctl status`".into())
                }))
            }
        }
    }

    pub(super) async fn remove(
        self: &Rc<Self>,
        caller: &Caller,
        name: &str,
    ) -> Result<ChangedReply, Error> {
        let own = added_name(caller.owner_of_additions(), name);
        caller.check_name(&own)?;
        let _turn = self.adding.lock().await;
        if let Some(view) = self.engine.borrow().job(name).filter(|view| {
            caller.visible().has_job(view.job) && self.engine.borrow().job(&own).is_none()
        }) {
            return Err(Error::Refused {
                message: format!(
                    "{name} is defined in {}, and is not yours to remove",
                    view.job.source().path.display()
                ),
            });
        }
        let Some(added) = Added::named(&self.layout, &own) else {
            return Err(Error::Refused {
                message:
                    "only a job that `cronctl add` made can be removed; edit the file of any other"
                        .into(),
            });
        };
        if !added.path.exists() {
            self.refuse_if_from_a_file(&own, &added)?;
            return Err(Error::NotFound {
                message: format!("no job `{own}` has been added"),
            });
        }
        let follows = |view: &crate::engine::JobView<'_>| {
            view.job.settings().after.0.contains_key(&own)
                && caller.may_see_secrets(view.job.source().owner)
        };
        if let Some(view) = self.engine.borrow().jobs().find(follows) {
            return Err(Error::Refused {
                message: format!(
                    "{} runs after {own}; change or remove that first",
                    view.job.name()
                ),
            });
        }
        self.decide(|engine, now| engine.note(now, Some(&own), "deleted", Some(&caller.name)));
        self.delete(&added)
            .await
            .map(|()| ChangedReply { changed: true })
    }

    pub(super) async fn check_added(&self, added: &Added, text: &str) -> Result<(), Error> {
        let (added, text, defaults) = (
            added.clone(),
            text.to_owned(),
            Arc::clone(&self.loaded.borrow().host.defaults),
        );
        let faults = tokio::task::spawn_blocking(move || added.check(&text, &defaults)).await;
        refusal(&faults.map_err(|error| error.to_string())?).map_or(Ok(()), Err)
    }

    /// `None` unless the caller could have added the job.
    pub(super) async fn stored_keys(
        &self,
        caller: &Caller,
        job: &Job,
    ) -> Option<Map<String, Value>> {
        let added = Added::named(
            &self.layout,
            &added_name(caller.owner_of_additions(), job.name()),
        );
        let path = added
            .filter(|added| {
                added.path == job.source().path && caller.may_see_secrets(job.source().owner)
            })?
            .path;
        keys_of_added(
            &tokio::task::spawn_blocking(|| std::fs::read_to_string(path))
                .await
                .ok()?
                .ok()?,
        )
    }

    /// Removes a job that was added to be removed after its last run, unless it has changed since.
    pub(in crate::daemon) async fn remove_spent(self: Rc<Self>, name: JobName) {
        let _turn = self.adding.lock().await;
        let is_spent = self
            .engine
            .borrow()
            .job(&name)
            .is_some_and(|view| view.is_spent());
        if let Some(added) = Added::named(&self.layout, &name).filter(|_| is_spent)
            && let Err(error) = self.delete(&added).await
        {
            log::error(format!("cannot remove {name}: {error}"));
        }
    }

    /// A job that is added under the same name later starts afresh.
    async fn delete(self: &Rc<Self>, added: &Added) -> Result<(), Error> {
        self.store_added(added, None).await?;
        self.decide(|engine, _| engine.forget(&added.name));
        Ok(())
    }

    fn refuse_if_from_a_file(&self, name: &str, added: &Added) -> Result<(), Error> {
        match self
            .engine
            .borrow()
            .job(name)
            .filter(|view| view.job.source().path != added.path)
        {
            Some(view) => Err(Error::Refused {
                message: format!(
                    "{name} is defined in {}; edit that file",
                    view.job.source().path.display()
                ),
            }),
            None => Ok(()),
        }
    }

    /// Returns the old text, and all problems with files once the new one has been read.
    pub(super) async fn store_added(
        &self,
        added: &Added,
        text: Option<String>,
    ) -> Result<(Option<String>, Vec<Diagnostic>), Error> {
        let added = added.clone();
        let old = tokio::task::spawn_blocking(move || added.replace(text.as_deref()))
            .await
            .unwrap_or_else(|error| Err(error.into()));
        let old =
            old.map_err(|error| format!("cannot store the job: {}", sys::describe(&error)))?;
        Ok((
            old,
            self.watcher
                .reload()
                .await
                .map_err(|_| "the daemon is stopping".to_string())?
                .problems,
        ))
    }
}
