//! Puts defaults under a definition and overrides on top of it, to make the job.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::holidays::Holidays;
use super::links::{Fault, Objects, links_to_something};
use super::listing::ADDED;
use super::names::{self, World};
use super::overrides::Overrides;
use super::reader::Reader;
use super::tracked::Version;
use super::{Scan, loose};
use crate::config::JobFile;
use crate::job::{
    ComposedFile, Diagnostic, Job, JobName, Layer, MergedEnvs, Origin, Packed, Setting, Settings,
    Severity, Source,
};
use crate::schedule::{Schedule, Zone};

/// Everything besides its definition that a job is made from.
#[derive(PartialEq)]
pub(super) struct Basis {
    pub defaults: Arc<Layer>,
    pub overrides: Vec<Arc<Layer>>,
    pub zone: Zone,
    /// `[defaults]` may name a user, but is not in force.
    pub default_user_is_unknown: bool,
    pub objects: Objects,
    /// Added jobs whose names a file has taken.
    pub shadowed: BTreeSet<JobName>,
    /// Jobs whose pool or calendar is missing.
    unfit: BTreeSet<JobName>,
}

#[derive(Default)]
pub(super) struct Composed {
    pub jobs: Vec<Job>,
    /// Jobs that are defined but cannot be in force.
    pub withheld: Vec<JobName>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Basis {
    /// With all that is wrong between the files.
    pub fn of(
        world: &World<'_>,
        scan: &Scan,
        holidays: &Holidays,
        reader: &mut Reader,
    ) -> (Self, Vec<Fault>) {
        let mut basis = Self {
            defaults: Arc::clone(&scan.host.defaults),
            overrides: world
                .values()
                .flat_map(|version| &version.content.overrides)
                .cloned()
                .collect(),
            zone: scan.zone.clone(),
            default_user_is_unknown: scan.host_is_unknown
                && loose::may_name_a_user(&reader.layout.host_settings()),
            objects: Objects::of(world, holidays),
            shadowed: names::shadowed(world),
            unfit: BTreeSet::new(),
        };

        let any_may_link = basis
            .overrides
            .iter()
            .chain([&basis.defaults])
            .any(|layer| links_to_something(layer));
        let mut composer = basis.composer(reader);
        let mut linking = Vec::new();
        for (place, version) in world {
            if any_may_link
                || version
                    .content
                    .jobs
                    .layers()
                    .iter()
                    .any(|layer| links_to_something(layer))
            {
                let jobs = composer.jobs(version).flatten();
                linking.extend(jobs.filter(|job| {
                    !basis.is_hidden(place, job.name())
                        && job
                            .settings()
                            .layers
                            .iter()
                            .any(|layer| links_to_something(layer))
                }));
            }
        }
        let faults = basis.objects.faults(&linking, job_names(world));
        basis.unfit = faults
            .iter()
            .filter_map(|fault| fault.unfit.clone())
            .collect();
        (basis, faults)
    }

    fn is_hidden(&self, place: &str, name: &str) -> bool {
        place.starts_with(ADDED) && self.shadowed.contains(name)
    }

    fn composer<'a>(&'a self, reader: &'a mut Reader) -> Composer<'a> {
        Composer {
            basis: self,
            overrides: Overrides::new(&self.overrides),
            reader,
            shared: HashMap::new(),
            envs: MergedEnvs::default(),
        }
    }

    /// Makes the jobs of the files in the places that are `wanted`, and finds the faults of all.
    pub fn compose(
        &self,
        world: &World<'_>,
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

        let versions = || world.iter().map(|(place, version)| (*place, *version));
        let mut composer = self.composer(reader);
        for (place, version) in versions() {
            let is_wanted = wanted(place);
            let definitions = &version.content.jobs;
            if !is_wanted
                && definitions
                    .iter()
                    .all(|job| job.schedule().is_some() && job.has_command())
            {
                continue;
            }
            for (definition, job) in definitions.iter().zip(composer.jobs(version)) {
                match job {
                    _ if self.is_hidden(place, definition.name()) => {}
                    Some(job)
                        if self.unfit.contains(job.name())
                            || (self.default_user_is_unknown && job.settings().user.is_none()) =>
                    {
                        composed.withheld.push(job.name().clone())
                    }
                    Some(job) => composed.jobs.extend(is_wanted.then_some(job)),
                    None => {
                        let message = format!(
                            "job `{}` is not loaded: [defaults] no longer gives what it lacks",
                            definition.name()
                        );
                        let error = Diagnostic::error(&version.source.path, message)
                            .on_line(definition.line());
                        composed
                            .diagnostics
                            .push(error.help("give it a `schedule` and a `command`"));
                        composed.withheld.push(definition.name().clone());
                    }
                }
            }
        }

        for (place, version) in versions() {
            let hidden = version
                .content
                .jobs
                .iter()
                .take(1)
                .filter(|job| self.is_hidden(place, job.name()));
            composed.diagnostics.extend(hidden.map(|job| {
                let message = format!(
                    "the added job `{}` is not loaded: a file defines one of that name",
                    job.name()
                );
                Diagnostic::new(Severity::Warning, &version.source.path, message).help(format!(
                    "`cronctl remove {}` removes the added one",
                    job.name()
                ))
            }));
        }

        composed
            .diagnostics
            .extend(composer.overrides.unmatched(job_names(world)));
        composed
    }
}

fn job_names<'a>(world: &'a World<'_>) -> impl Iterator<Item = &'a str> + Clone {
    world
        .values()
        .flat_map(|version| version.content.jobs.iter())
        .map(|job| &**job.name())
}

struct Composer<'a> {
    basis: &'a Basis,
    overrides: Overrides<'a>,
    reader: &'a mut Reader,
    /// By a job's own layer, whether it is a user's, and the overrides that match it.
    shared: HashMap<(*const Layer, bool, Vec<usize>), Arc<Settings>>,
    envs: MergedEnvs,
}

impl Composer<'_> {
    /// `None` for a job that relied on a default schedule or command that is gone.
    fn jobs(&mut self, version: &Version<JobFile>) -> impl Iterator<Item = Option<Job>> + use<> {
        let (definitions, source) = (
            Arc::clone(&version.content.jobs),
            Arc::clone(&version.source),
        );
        let settings: Box<[_]> = definitions
            .iter()
            .map(|job| self.settings(job, &source))
            .collect();
        let jobs = definitions.iter().zip(&settings).zip(0..);
        let schedules = jobs
            .filter_map(|((job, settings), index)| {
                Some((index, self.other_schedule(job, settings)?))
            })
            .collect();
        ComposedFile {
            definitions,
            source,
            settings,
            schedules,
        }
        .into_jobs()
    }

    /// The one in force, unless that is the definition's own as it stands.
    fn other_schedule(&mut self, definition: Packed<'_>, settings: &Settings) -> Option<Schedule> {
        let seed = self
            .reader
            .host
            .unless_shared(settings)
            .seed(definition.name());
        let overrides = settings
            .layers
            .iter()
            .rev()
            .take_while(|layer| layer.origin != Origin::Job);
        match (
            overrides.filter_map(|layer| layer.schedule.as_ref()).next(),
            definition.schedule(),
        ) {
            (None, Some(own)) if settings.fleet.is_some() => {
                let expressions: Vec<&str> = own.expressions().collect();
                Schedule::parse(&expressions, seed, &mut self.reader.zones).ok()
            }
            (None, Some(own)) => own
                .with_current_zones(&mut self.reader.zones)
                .filter(|current| current != own),
            (shared, _) => {
                // A step with no schedule of its own is due only in its workflow.
                let manual = definition
                    .layer()
                    .gives("after")
                    .then(|| vec!["@manual".into()]);
                let expressions =
                    shared
                        .or(manual.as_ref())
                        .or(self.basis.defaults.schedule.as_ref())?;
                Schedule::parse(expressions, seed, &mut self.reader.zones).ok()
            }
        }
    }

    fn settings(&mut self, definition: Packed<'_>, source: &Source) -> Arc<Settings> {
        let key = (
            Arc::as_ptr(definition.layer()),
            source.owner.is_some(),
            self.overrides.matching(definition.name()),
        );
        let settings = self.shared.entry(key).or_insert_with_key(|(.., matching)| {
            let defaults = (definition.layer().cron.is_none() && source.owner.is_none())
                .then(|| Arc::clone(&self.basis.defaults));
            let overrides = matching.iter().map(|index| &self.basis.overrides[*index]);
            let overrides = overrides.map(|layer| {
                if source.owner.is_some() {
                    without_identity(layer)
                } else {
                    Arc::clone(layer)
                }
            });
            let mut settings = Settings::sharing(
                defaults
                    .into_iter()
                    .chain([Arc::clone(definition.layer())])
                    .chain(overrides)
                    .collect(),
                &mut self.envs,
            );
            // Many crontab lines exit with 1 by design.
            settings.dead_letter &=
                definition.layer().cron.is_none() || settings.is_given("dead_letter");
            if source.owner.is_some() || settings.cron().is_some() {
                (settings.fleet, settings.worker) = (None, None);
            }
            let zone = settings
                .timezone
                .as_ref()
                .and_then(|name| self.reader.zones.as_variable(name).ok());
            let zone = zone
                .or(settings.fleet.map(|_| Zone::utc()))
                .unwrap_or_else(|| self.basis.zone.clone());
            settings.links = self.basis.objects.links(
                &settings,
                zone,
                self.reader.host.unless_shared(&settings).seed(""),
            );
            Arc::new(settings)
        });
        Arc::clone(settings)
    }
}

/// A user writes their own jobs' commands, so a wide override must not run those as anyone else.
fn without_identity(layer: &Arc<Layer>) -> Arc<Layer> {
    let mut layer = Layer::clone(layer);
    layer.settings.retain(|setting| {
        !matches!(
            setting,
            Setting::User(_) | Setting::Group(_) | Setting::Fleet(_)
        )
    });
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
        let [first, second] = [0, 1].map(|index| &jobs[index].settings().env.variables);
        assert!(first.len() == 2 && Arc::ptr_eq(first, second));
    }
}
