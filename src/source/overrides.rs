//! Which overrides apply to which jobs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use wildmatch::WildMatch;

use crate::job::{Diagnostic, Layer, Origin, Severity};

/// Every override on the host, in the order in which they apply.
pub(super) struct Overrides<'a> {
    layers: &'a [Arc<Layer>],
    by_name: HashMap<&'a str, Vec<usize>>,
    globs: Vec<(usize, WildMatch)>,
}

impl<'a> Overrides<'a> {
    pub fn new(layers: &'a [Arc<Layer>]) -> Self {
        let mut overrides = Self {
            layers,
            by_name: HashMap::new(),
            globs: Vec::new(),
        };
        for (index, layer) in layers.iter().enumerate() {
            match &layer.origin {
                Origin::Override { pattern, .. } if pattern.contains(['*', '?']) => {
                    overrides.globs.push((index, WildMatch::new(pattern)));
                }
                Origin::Override { pattern, .. } => {
                    overrides.by_name.entry(pattern).or_default().push(index)
                }
                Origin::Job | Origin::Defaults { .. } => {}
            }
        }
        overrides
    }

    pub fn matching(&self, name: &str) -> Vec<usize> {
        let mut indices = self.by_name.get(name).cloned().unwrap_or_default();
        indices.extend(
            self.globs
                .iter()
                .filter(|(_, glob)| glob.matches(name))
                .map(|(index, _)| index),
        );
        indices.sort_unstable();
        indices
    }

    /// A warning for each override that matches none of `names`.
    pub fn unmatched<'n>(&self, names: impl Iterator<Item = &'n str> + Clone) -> Vec<Diagnostic> {
        let mut used: HashSet<usize> = names
            .clone()
            .filter_map(|name| self.by_name.get(name))
            .flatten()
            .copied()
            .collect();
        let matches_any = |glob: &WildMatch| names.clone().any(|name| glob.matches(name));
        used.extend(
            self.globs
                .iter()
                .filter(|(_, glob)| matches_any(glob))
                .map(|(index, _)| index),
        );

        let unused = self
            .layers
            .iter()
            .enumerate()
            .filter(|(index, _)| !used.contains(index));
        let warn = |(_, layer): (_, &Arc<Layer>)| {
            let Origin::Override {
                pattern,
                path,
                line,
            } = &layer.origin
            else {
                return None;
            };
            let warning = Diagnostic::new(
                Severity::Warning,
                path,
                format!("override `{pattern}` matches no job"),
            );
            Some(
                warning
                    .on_line(*line)
                    .help("`cronctl list` shows the names"),
            )
        };
        unused.filter_map(warn).collect()
    }
}
