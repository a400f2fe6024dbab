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
}

/// Follows the absolute `path`. Folders above `root` are not judged, and neither is the end itself:
/// judge that with [`flaw`], on the opened descriptor.
///
/// Going from the top leaves no race: what only root can change is still so at the next step.
pub fn follow(path: &Path, root: &Path) -> Route {
    let mut route = Route {
        entries: Vec::new(),
        flaw: None,
        end: Ok(PathBuf::new()),
    };
    route.end = walk(path, root, &mut route);
    route
}

fn walk(path: &Path, root: &Path, route: &mut Route) -> io::Result<PathBuf> {
    let (mut here, mut rest, mut links) = (PathBuf::new(), path.to_path_buf(), 0);
    let mut shared_folder = None;
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else {
            // In a folder like /tmp, anyone could have put a hard link to one of root's files.
            route.flaw = route.flaw.take().or(shared_folder);
            return Ok(here);
        };
        let after = components.as_path().to_path_buf();
        match component {
            Component::ParentDir => drop(here.pop()),
            other => here.push(other),
        }
        rest = after;
        if here != root && root.starts_with(&here) {
            continue;
        }

        route.entries.push(here.clone());
        let metadata = fs::symlink_metadata(&here)?;
        if metadata.is_symlink() || !rest.as_os_str().is_empty() {
            let found = flaw(&here, &metadata);
            let is_shared =
                metadata.is_dir() && metadata.uid() == 0 && metadata.mode() & STICKY != 0;
            (shared_folder, route.flaw) = match is_shared {
                true => (found, route.flaw.take()),
                false => (None, route.flaw.take().or(found)),
            };
        }

        if metadata.is_symlink() {
            links += 1;
            if links > MAX_LINKS {
                return Err(nix::errno::Errno::ELOOP.into());
            }
            rest = fs::read_link(&here)?
                .components()
                .chain(rest.components())
                .collect();
            here.pop();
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
