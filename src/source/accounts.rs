//! Looks up accounts, without letting a hung name service hold up a load.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nix::unistd::{Group, User};

use crate::config::AccountKind;

const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lookup {
    Found(u32),
    Missing,
    /// The name service failed, or did not answer.
    Unknown,
}

#[derive(Default)]
pub(super) struct Accounts {
    known: HashMap<(AccountKind, String), Lookup>,
    /// A lookup has not come back; no other is started behind it.
    hung: Arc<AtomicBool>,
    /// How often an account was taken to exist for want of an answer.
    pub guesses: u64,
}

impl Accounts {
    pub fn forget(&mut self) {
        self.known = HashMap::new();
    }

    pub fn any_missing(&self) -> bool {
        self.known.values().any(|lookup| *lookup == Lookup::Missing)
    }

    /// Without a clear no, the answer is yes: each run looks its user up again.
    pub fn exists(&mut self, kind: AccountKind, name: &str) -> bool {
        if name.parse::<u32>().is_ok() {
            return true;
        }
        let lookup = self.look_up(kind, name);
        self.guesses += u64::from(lookup == Lookup::Unknown);
        lookup != Lookup::Missing
    }

    pub fn look_up(&mut self, kind: AccountKind, name: &str) -> Lookup {
        if name == "root" {
            return Lookup::Found(0);
        }
        *self
            .known
            .entry((kind, name.into()))
            .or_insert_with(|| ask(kind, name.into(), &self.hung))
    }
}

fn ask(kind: AccountKind, name: String, hung: &Arc<AtomicBool>) -> Lookup {
    if hung.swap(true, SeqCst) {
        return Lookup::Unknown;
    }

    let (answer, answered) = mpsc::channel();
    let pending = Arc::clone(hung);
    let asked = std::thread::Builder::new().spawn(move || {
        let id = match kind {
            AccountKind::User => {
                User::from_name(&name).map(|user| user.map(|user| user.uid.as_raw()))
            }
            AccountKind::Group => {
                Group::from_name(&name).map(|group| group.map(|group| group.gid.as_raw()))
            }
        };
        pending.store(false, SeqCst);
        let _ = answer.send(id.map_or(Lookup::Unknown, |id| {
            id.map_or(Lookup::Missing, Lookup::Found)
        }));
    });
    if asked.is_err() {
        hung.store(false, SeqCst);
    }
    answered.recv_timeout(PATIENCE).unwrap_or(Lookup::Unknown)
}
