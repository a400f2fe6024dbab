//! Puts defaults under a definition and overrides on top of it, to make the job.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use wildmatch::WildMatch;

use super::names::Files;
use super::reader::Reader;
use crate::job::{
    Definition, Diagnostic, Job, JobName, Layer, MergedEnvs, Origin, Setting, Settings, Severity,
    Source,
};
use crate::schedule::{Schedule, Zone};

/// Every override on the host, in the order in which they apply.
struct Overrides<'a> {
    layers: &'a [Arc<Layer>],
    by_name: HashMap<&'a str, Vec<usize>>,
    globs: Vec<(usize, WildMatch)>,
}

impl<'a> Overrides<'a> {
    fn new(layers: &'a [Arc<Layer>]) -> Self {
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
    fn unmatched<'n>(&self, names: impl Iterator<Item = &'n str> + Clone) -> Vec<Diagnostic> {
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

/// Everything besides its definition that a job is made from.
#[derive(PartialEq)]
pub(super) struct Basis {
    pub defaults: Arc<Layer>,
    pub overrides: Vec<Arc<Layer>>,
    pub zone: Zone,
    /// `[defaults]` may name a user, but is not in force.
    pub default_user_is_unknown: bool,
}

#[derive(Default)]
pub(super) struct Composed {
    pub jobs: Vec<Arc<Job>>,
    /// Jobs that are defined but cannot be in force.
    pub withheld: Vec<JobName>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Basis {
    /// Makes the jobs of the files in the places that are `wanted`, and finds the faults of all.
    pub fn compose(
        &self,
        files: &Files,
        wanted: impl Fn(&str) -> bool,
        reader: &mut Reader,
    ) -> Composed {
        let mut composed = Composed::default();
        if self.default_user_is_unknown {
            let message = "jobs that name no user are not loaded until this file is mended, since it may give them one";
            composed
                .diagnostics
                .push(Diagnostic::error(&reader.layout.host_settings(), message));
        }

        let versions = || {
            files
                .iter()
                .filter_map(|(place, file)| Some((place, file.in_force.as_ref()?)))
        };
        let mut composer = Composer {
            basis: self,
            overrides: Overrides::new(&self.overrides),
            reader,
            shared: HashMap::new(),
            envs: MergedEnvs::default(),
        };
        for (place, version) in versions() {
            let is_wanted = wanted(place);
            for definition in version
                .content
                .jobs
                .iter()
                .filter(|job| is_wanted || job.schedule.is_none() || job.command.is_none())
            {
                match composer.job(definition, &version.source) {
                    Some(job) if self.default_user_is_unknown && job.settings.user.is_none() => {
                        composed.withheld.push(job.name)
                    }
                    Some(job) => composed.jobs.extend(is_wanted.then(|| Arc::new(job))),
                    None => {
                        let message = format!(
                            "job `{}` is not loaded: [defaults] no longer gives what it lacks",
                            definition.name
                        );
                        let error = Diagnostic::error(&version.source.path, message)
                            .on_line(definition.line);
                        composed
                            .diagnostics
                            .push(error.help("give it a `schedule` and a `command`"));
                        composed.withheld.push(Arc::clone(&definition.name));
                    }
                }
            }
        }

        let names = versions()
            .flat_map(|(_, version)| &version.content.jobs)
            .map(|job| &*job.name);
        composed
            .diagnostics
            .extend(composer.overrides.unmatched(names));
        composed
    }
}

struct Composer<'a> {
    basis: &'a Basis,
    overrides: Overrides<'a>,
    reader: &'a mut Reader,
    /// By a job's own layer and the overrides that match it.
    shared: HashMap<(*const Layer, Vec<usize>), Arc<Settings>>,
    envs: MergedEnvs,
}

impl Composer<'_> {
    /// `None` if the job relied on a default schedule or command that is gone.
    fn job(&mut self, definition: &Definition, source: &Arc<Source>) -> Option<Job> {
        let settings = self.settings(definition, source);
        let (defaults, zones) = (&self.basis.defaults, &mut self.reader.zones);
        let overrides = || {
            settings
                .layers
                .iter()
                .rev()
                .take_while(|layer| layer.origin != Origin::Job)
        };

        let command = overrides().find_map(|layer| layer.command.as_ref());
        let command = command
            .or(definition.command.as_ref())
            .or(defaults.command.as_ref())?
            .clone();

        let schedule = match (
            overrides().find_map(|layer| layer.schedule.as_ref()),
            &definition.schedule,
        ) {
            (None, Some(own)) => own
                .with_current_zones(zones)
                .map_or_else(|| Arc::clone(own), Arc::new),
            (shared, _) => {
                let expressions = shared.or(defaults.schedule.as_ref())?;
                Arc::new(
                    Schedule::parse(expressions, self.reader.host.seed(&definition.name), zones)
                        .ok()?,
                )
            }
        };

        let zone = settings
            .timezone
            .as_ref()
            .and_then(|name| zones.as_variable(name).ok());
        let zone = zone.unwrap_or_else(|| self.basis.zone.clone());
        Some(Job {
            name: Arc::clone(&definition.name),
            source: Arc::clone(source),
            line: definition.line,
            schedule,
            zone,
            command,
            settings,
        })
    }

    fn settings(&mut self, definition: &Definition, source: &Source) -> Arc<Settings> {
        let key = (
            Arc::as_ptr(&definition.layer),
            self.overrides.matching(&definition.name),
        );
        let settings = self.shared.entry(key).or_insert_with_key(|(_, matching)| {
            let defaults = definition
                .layer
                .cron
                .is_none()
                .then(|| Arc::clone(&self.basis.defaults));
            let overrides = matching.iter().map(|index| &self.basis.overrides[*index]);
            let overrides = overrides.map(|layer| {
                if source.owner.is_some() {
                    without_identity(layer)
                } else {
                    Arc::clone(layer)
                }
            });
            Arc::new(Settings::sharing(
                defaults
                    .into_iter()
                    .chain([Arc::clone(&definition.layer)])
                    .chain(overrides)
                    .collect(),
                &mut self.envs,
            ))
        });
        Arc::clone(settings)
    }
}

/// A user writes their own jobs' commands, so a wide override must not run those as anyone else.
fn without_identity(layer: &Arc<Layer>) -> Arc<Layer> {
    let mut layer = Layer::clone(layer);
    layer
        .settings
        .retain(|setting| !matches!(setting, Setting::User(_) | Setting::Group(_)));
    Arc::new(layer)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;
    use std::sync::Arc;

    use crate::layout::Layout;
    use crate::source::Catalog;
    use crate::sys::files::make_folder;

    #[test]
    fn lines_under_one_override_share_their_merged_variables() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("etc/crontab", "A=1\n@daily root :%1\n@daily root :%2\n"),
            ("etc/cronward/jobs.d/a.toml", "[override.'*']\nenv.X = '1'"),
        ] {
            let path = root.path().join(path);
            make_folder(path.parent().unwrap(), 0o755).unwrap();
            fs::write(&path, text).unwrap();
            fs::set_permissions(path, PermissionsExt::from_mode(0o644)).unwrap();
        }

        let jobs = Catalog::offline(Layout::new(root.path())).scan().jobs;
        let [first, second] = [0, 1].map(|index| &jobs[index].settings.env.variables);
        assert!(first.len() == 2 && Arc::ptr_eq(first, second));
    }
}
