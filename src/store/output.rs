//! The folder of output files, each named by the id of its run.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::layout::Layout;

pub(super) fn disk_bytes(output: &Path, id: u64) -> u64 {
    output
        .join(id.to_string())
        .metadata()
        .map_or(0, |file| file.blocks() * 512)
}

/// The names in a folder that are run ids.
pub fn numbered_files(folder: &Path) -> impl Iterator<Item = u64> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// A new history lists no old output, so nothing would ever remove it. It follows a damaged
/// database, and goes with a deleted one.
pub(super) fn clear_unlisted_output(layout: &Layout, damaged: Option<&Path>) {
    let aside = damaged.map(|database| database.with_added_extension("output"));
    let _ = aside.as_ref().map(fs::create_dir);
    for name in numbered_files(&layout.output()).map(|id| id.to_string()) {
        let file = layout.output().join(&name);
        let _ = match &aside {
            _ if layout.records().join(&name).exists() => continue,
            Some(folder) => fs::rename(file, folder.join(name)),
            None => fs::remove_file(file),
        };
    }
}
