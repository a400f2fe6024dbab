//! `crontab -e`. The editor runs with the caller's own rights, on a copy in a private folder, and
//! the copy stays whenever it holds text that was not installed.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use signal_hook::consts::{SIGINT, SIGQUIT};

use super::{Session, Stop, Tables, ask};
use crate::source::read_file;
use crate::source::spool::{Expected, Written};

impl Session {
    pub(super) fn edit(&self) -> Result<(), Stop> {
        let original = Tables::read(self, false)?.unwrap_or_else(|| {
            eprintln!("no crontab for {} - using an empty one", self.user);
            Vec::new()
        });
        let folder = nix::unistd::mkdtemp(&std::env::temp_dir().join("crontab.XXXXXX"))
            .map_err(io::Error::from)?;
        // Editors know the syntax by this name.
        let copy = folder.join("crontab");
        fs::write(&copy, &original)?;

        self.log("BEGIN EDIT");
        let result = self.edit_until_installed(&copy, &original);
        self.log("END EDIT");
        match result {
            Err(Stop(status, message))
                if read_file(&copy).ok().as_ref() != Some(&original) && copy.exists() =>
            {
                Err(Stop(
                    status,
                    format!("{message}\ncrontab: edits left in {}", copy.display()),
                ))
            }
            result => {
                let _ = fs::remove_dir_all(folder);
                result
            }
        }
    }

    fn edit_until_installed(&self, copy: &Path, original: &[u8]) -> Result<(), Stop> {
        let edited = loop {
            run_editor(copy)?;
            let edited = read_file(copy)?;
            if edited == original {
                eprintln!("No modification made");
                return Ok(());
            }
            match self.check(copy, &edited) {
                Ok(()) => break edited,
                Err(_)
                    if io::stdin().is_terminal() && ask("Do you want to retry the same edit?")? => {
                }
                Err(stop) => return Err(stop),
            }
        };

        if self.install(&mut Tables::reach(self)?, &edited, Expected::Text(original))?
            == Written::Conflict
        {
            return Err(Stop::refused(
                "crontab: the table was changed while you were editing it, and is left as it is",
            ));
        }
        eprintln!("crontab: installing new crontab");
        Ok(())
    }
}

fn run_editor(file: &Path) -> Result<(), Stop> {
    let chosen = ["VISUAL", "EDITOR"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|editor| !editor.is_empty()));
    let usual = if Path::new("/usr/bin/sensible-editor").exists() {
        "/usr/bin/sensible-editor"
    } else {
        "vi"
    };
    let editor = chosen.unwrap_or(usual.into());

    // Ctrl-C is the editor's to deal with. Unlike an ignored signal, a caught one is not inherited.
    let caught =
        [SIGINT, SIGQUIT].map(|signal| signal_hook::flag::register(signal, Arc::default()));
    let status = Command::new("/bin/sh")
        .arg("-c")
        .arg(format!("{editor} \"$1\""))
        .arg("sh")
        .arg(file)
        .status()?;
    drop(caught);

    match status.code() {
        Some(0) => Ok(()),
        Some(code) => Err(Stop::refused(format!(
            "crontab: \"{editor}\" exited with status {code}"
        ))),
        None => Err(Stop::refused(format!("crontab: \"{editor}\" was killed"))),
    }
}
