//! Where cronward's files are, below `--root` or `/`.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Layout {
    root: PathBuf,
}

/// The `--root` option that every program takes.
#[derive(clap::Args, Clone, Debug)]
pub struct RootOption {
    /// Keep all of cronward's files below DIR
    #[arg(
        long,
        value_name = "DIR",
        env = "CRONWARD_ROOT",
        global = true,
        hide_env_values = true
    )]
    root: Option<std::ffi::OsString>,
}

impl RootOption {
    pub fn layout(&self) -> Layout {
        Layout::new(
            self.root
                .as_deref()
                .filter(|root| !root.is_empty())
                .map_or(Path::new("/"), Path::new),
        )
    }
}

impl Layout {
    pub fn new(root: &Path) -> Self {
        let resolved = root.canonicalize().or_else(|_| std::path::absolute(root));
        Self {
            root: resolved.unwrap_or_else(|_| root.into()),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn host_settings(&self) -> PathBuf {
        self.root.join("etc/cronward/cronward.toml")
    }

    pub fn admin_jobs(&self) -> PathBuf {
        self.root.join("etc/cronward/jobs.d")
    }

    pub fn package_jobs(&self) -> PathBuf {
        self.root.join("usr/lib/cronward/jobs.d")
    }

    pub fn etc_crontab(&self) -> PathBuf {
        self.root.join("etc/crontab")
    }

    pub fn cron_d(&self) -> PathBuf {
        self.root.join("etc/cron.d")
    }

    pub fn spool(&self) -> PathBuf {
        self.root.join("var/spool/cron")
    }

    /// Names the dialect of the distribution, or of the cron that the package replaced.
    pub fn default_dialect(&self) -> PathBuf {
        self.root.join("usr/lib/cronward/dialect")
    }

    pub fn cron_pid_file(&self) -> PathBuf {
        self.root.join("run/crond.pid")
    }

    /// Debian's cron and cronie run no `@reboot` job once theirs exists.
    pub fn cron_boot_markers(&self) -> [PathBuf; 2] {
        ["run/crond.reboot", "run/cron.reboot"].map(|marker| self.root.join(marker))
    }

    /// The package was installed in this boot, which is no reason to run `@reboot` jobs.
    pub fn install_marker(&self) -> PathBuf {
        self.root.join("run/cronward.reboot")
    }

    /// Another cron has had the crontabs since cronward last did.
    pub fn takeover_marker(&self) -> PathBuf {
        self.state().join("takeover")
    }

    pub fn runtime(&self) -> PathBuf {
        self.root.join("run/cronward")
    }

    pub fn socket(&self) -> PathBuf {
        self.runtime().join("control.sock")
    }

    /// One record for each run that the store has not settled yet.
    pub fn records(&self) -> PathBuf {
        self.runtime().join("runs")
    }

    /// A second name for the record of each run whose background children live on.
    pub fn lingering(&self) -> PathBuf {
        self.runtime().join("lingering")
    }

    /// When each run of a fleet job that is going here has to have ended.
    pub fn leases(&self) -> PathBuf {
        self.runtime().join("leases")
    }

    /// Stands for this host in its fleet for as long as the records last.
    pub fn life(&self) -> PathBuf {
        self.records().join("life")
    }

    /// Names the boot whose `@reboot` jobs have been started.
    pub fn boot_marker(&self) -> PathBuf {
        self.runtime().join("booted")
    }

    pub fn state(&self) -> PathBuf {
        self.root.join("var/lib/cronward")
    }

    /// The jobs that `cronctl add` has stored.
    pub fn added_jobs(&self) -> PathBuf {
        self.state().join("jobs")
    }

    pub fn tokens(&self) -> PathBuf {
        self.state().join("tokens.json")
    }

    pub fn output(&self) -> PathBuf {
        self.state().join("output")
    }

    /// Copies of the records of runs that ended with no daemon there: `/run` does not survive a reboot.
    pub fn results(&self) -> PathBuf {
        self.state().join("results")
    }
}
