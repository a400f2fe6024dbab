//! Asks whether accounts exist, without letting a hung name service hold up a load.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::config::AccountKind;
use crate::sys::accounts;

const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Accounts {
    known: HashMap<(AccountKind, String), bool>,
    /// A lookup has not come back; no other is started behind it.
    hung: Arc<AtomicBool>,
}

impl Accounts {
    pub fn forget(&mut self) {
        self.known.clear();
    }

    pub fn any_missing(&self) -> bool {
        self.known.values().any(|exists| !exists)
    }

    /// Without a clear no, the answer is yes: each run looks its user up again.
    pub fn exists(&mut self, kind: AccountKind, name: &str) -> bool {
        if name == "root" || name.parse::<u32>().is_ok() {
            return true;
        }
        let hung = &self.hung;
        *self
            .known
            .entry((kind, name.into()))
            .or_insert_with(|| look_up(kind, name.into(), hung).unwrap_or(true))
    }
}

fn look_up(kind: AccountKind, name: String, hung: &Arc<AtomicBool>) -> Option<bool> {
    if hung.swap(true, SeqCst) {
        return None;
    }

    let (answer, answered) = mpsc::channel();
    let pending = Arc::clone(hung);
    let asked = std::thread::Builder::new().spawn(move || {
        let exists = match kind {
            AccountKind::User => accounts::user(&name).map(|user| user.is_some()),
            AccountKind::Group => accounts::group(&name).map(|group| group.is_some()),
        };
        pending.store(false, SeqCst);
        let _ = answer.send(exists.ok());
    });
    if asked.is_err() {
        hung.store(false, SeqCst);
    }
    answered.recv_timeout(PATIENCE).ok()?
}
