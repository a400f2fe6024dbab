//! Puts defaults under a definition and overrides on top of it, to make the job.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use wildmatch::WildMatch;

use crate::config::HostId;
use crate::job::{Definition, Diagnostic, Job, Layer, Origin, Settings, Severity, Source};
use crate::schedule::{Schedule, Zone, Zones};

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

    fn matching(&self, name: &str) -> Vec<usize> {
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

pub(super) struct Composer<'a> {
    pub defaults: &'a Arc<Layer>,
    pub overrides: &'a Overrides<'a>,
    pub host: HostId,
    pub host_zone: &'a Zone,
    pub zones: &'a mut Zones,
    /// By a job's own layer and the overrides that match it.
    pub shared: HashMap<(*const Layer, Vec<usize>), Arc<Settings>>,
}

impl Composer<'_> {
    /// `None` if the job relied on a default schedule or command that is gone.
    pub fn job(&mut self, definition: &Definition, source: &Arc<Source>) -> Option<Job> {
        let matching = self.overrides.matching(&definition.name);
        let settings = self
            .shared
            .entry((Arc::as_ptr(&definition.layer), matching))
            .or_insert_with_key(|(_, matching)| {
                let overrides = matching.iter().map(|index| &self.overrides.layers[*index]);
                let layers = [self.defaults, &definition.layer]
                    .into_iter()
                    .chain(overrides);
                Arc::new(Settings::from_layers(layers.cloned().collect()))
            });
        let overrides = || settings.layers[2..].iter().rev();

        let command = overrides().find_map(|layer| layer.command.as_ref());
        let command = command
            .or(definition.command.as_ref())
            .or(self.defaults.command.as_ref())?;

        let schedule = match (
            overrides().find_map(|layer| layer.schedule.as_ref()),
            &definition.schedule,
        ) {
            (None, Some(own)) => own
                .with_current_zones(self.zones)
                .map_or_else(|| Arc::clone(own), Arc::new),
            (shared, _) => {
                let expressions = shared.or(self.defaults.schedule.as_ref())?;
                Arc::new(
                    Schedule::parse(expressions, self.host.seed(&definition.name), self.zones)
                        .ok()?,
                )
            }
        };

        let zone = settings
            .timezone
            .as_ref()
            .and_then(|name| self.zones.get(name).ok());
        Some(Job {
            name: Arc::clone(&definition.name),
            source: Arc::clone(source),
            line: definition.line,
            schedule,
            zone: zone.unwrap_or_else(|| self.host_zone.clone()),
            command: command.clone(),
            settings: Arc::clone(settings),
        })
    }
}
