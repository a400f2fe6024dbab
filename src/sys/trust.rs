//! Whether anyone but root could change what a path leads to.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

const MAX_LINKS: usize = 40;
const STICKY: u32 = 0o1000;

/// A path followed one name at a time.
#[derive(Debug)]
pub struct Route {
    /// Every folder entry on the way, a missing one too: a change to any can change the end.
    pub entries: Vec<PathBuf>,
    /// The first way in which another user could swap the end for something else.
    pub flaw: Option<String>,
    /// The path without links.
    pub end: io::Result<PathBuf>,
    /// Of the end, when it was reached.
    pub seen: Option<Metadata>,
}

/// Follows the absolute `path`. Folders above `root` are not judged, and neither is the end itself:
/// judge that with [`flaw`], on the opened descriptor.
///
/// Going from the top leaves no race: what only root can change is still so at the next step.
pub fn follow(path: &Path, root: &Path) -> Route {
    Guide::new(root).follow(path)
}

/// Follows paths at one moment. For files that are side by side, it goes to their folder only once.
pub struct Guide<'a> {
    root: &'a Path,
    folder: Option<(PathBuf, Walk)>,
}

#[derive(Clone, Default)]
struct Walk {
    here: PathBuf,
    seen: Option<Metadata>,
    links: usize,
    flaw: Option<String>,
    /// What is wrong with the last folder, if it is one like /tmp.
    shared_folder: Option<String>,
}

impl<'a> Guide<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self { root, folder: None }
    }

    /// The route lacks the entries that lead to the folder if the one before it had them.
    pub fn follow(&mut self, path: &Path) -> Route {
        let (folder, name) = path
            .parent()
            .zip(path.file_name())
            .unwrap_or((path, "".as_ref()));
        let (mut entries, mut walk) = (Vec::new(), Walk::default());
        let at_folder = match &self.folder {
            Some((known, there)) if known.as_os_str() == folder.as_os_str() => {
                walk.clone_from(there);
                Ok(())
            }
            _ => walk
                .go(folder, self.root, false, &mut entries)
                .map(|()| self.folder = Some((folder.into(), walk.clone()))),
        };
        let at_end = at_folder.and_then(|()| walk.go(name.as_ref(), self.root, true, &mut entries));
        // In a folder like /tmp, anyone could have put a hard link to one of root's files.
        let flaw = walk.flaw.or(walk.shared_folder.filter(|_| at_end.is_ok()));
        Route {
            entries,
            flaw,
            seen: walk.seen.filter(|_| at_end.is_ok()),
            end: at_end.map(|()| walk.here),
        }
    }
}

impl Walk {
    fn go(
        &mut self,
        path: &Path,
        root: &Path,
        is_to_the_end: bool,
        entries: &mut Vec<PathBuf>,
    ) -> io::Result<()> {
        let mut rest = path.to_path_buf();
        loop {
            let mut components = rest.components();
            match components.next() {
                None => return Ok(()),
                Some(Component::ParentDir) => drop(self.here.pop()),
                Some(other) => self.here.push(other),
            }
            rest = components.as_path().to_path_buf();
            if self.here.as_os_str().len() < root.as_os_str().len() && root.starts_with(&self.here)
            {
                continue;
            }

            entries.push(self.here.clone());
            let metadata = fs::symlink_metadata(&self.here)?;
            if metadata.is_symlink() || !rest.as_os_str().is_empty() || !is_to_the_end {
                let found = flaw(&self.here, &metadata);
                let is_shared =
                    metadata.is_dir() && metadata.uid() == 0 && metadata.mode() & STICKY != 0;
                (self.shared_folder, self.flaw) = match is_shared {
                    true => (found, self.flaw.take()),
                    false => (None, self.flaw.take().or(found)),
                };
            }

            if metadata.is_symlink() {
                self.links += 1;
                if self.links > MAX_LINKS {
                    return Err(nix::errno::Errno::ELOOP.into());
                }
                rest = fs::read_link(&self.here)?
                    .components()
                    .chain(rest.components())
                    .collect();
                self.here.pop();
            } else {
                self.seen = Some(metadata);
            }
        }
    }
}

/// How someone other than root could change this file, link or folder.
pub fn flaw(path: &Path, metadata: &Metadata) -> Option<String> {
    let path = path.display();
    if metadata.uid() != 0 {
        Some(format!(
            "{path} belongs to uid {}, not to root; run `chown -h root` on it",
            metadata.uid()
        ))
    } else if !metadata.is_symlink() && metadata.mode() & 0o022 != 0 {
        Some(format!(
            "{path} is writable by its group or by others; run `chmod go-w` on it"
        ))
    } else {
        None
    }
}
