//! One file over time: the version in force, and what is wrong with the one on disk.

use std::path::Path;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::disk::{self, Found, Stamp};
use super::{GoodCopy, Interest};
use crate::config::Reading;
use crate::job::{Diagnostic, Severity, Source};

pub(super) struct Tracked<T> {
    pub in_force: Option<Version<T>>,
    pub diagnostics: Vec<Diagnostic>,
    /// Of the file when it was last found to be the version in force.
    stamp: Option<Stamp>,
}

pub(super) struct Version<T> {
    pub source: Arc<Source>,
    pub content: T,
    hash: u128,
}

pub(super) enum Verdict<T> {
    Keep,
    /// The file is not there. It may be about to come back.
    Vanish,
    Unload,
    Replace(Version<T>, GoodCopy),
}

pub(super) type Parse<'a, T> = &'a mut dyn FnMut(&Path, &[u8]) -> Reading<T>;

impl<T> Default for Tracked<T> {
    fn default() -> Self {
        Self {
            in_force: None,
            diagnostics: Vec::new(),
            stamp: None,
        }
    }
}

impl<T> Version<T> {
    fn new(path: &Path, text: &[u8], content: T) -> Self {
        Self {
            source: Arc::new(Source {
                path: path.into(),
                owner: None,
            }),
            content,
            hash: xxh3_128(text),
        }
    }
}

impl<T> Tracked<T> {
    /// The file as an earlier daemon had it in force.
    pub fn remembered(copy: &GoodCopy, parse: Parse<'_, T>) -> Self {
        let Reading {
            content,
            diagnostics,
        } = parse(&copy.path, &copy.text);
        Self {
            in_force: content.map(|content| Version::new(&copy.path, &copy.text, content)),
            diagnostics,
            stamp: None,
        }
    }

    /// Looks at the file. One with problems is always read again: their cause may lie outside it.
    pub fn examine(
        &mut self,
        path: &Path,
        root: &Path,
        interest: &mut Interest,
        parse: Parse<'_, T>,
    ) -> Verdict<T> {
        let was_sound = std::mem::take(&mut self.diagnostics).is_empty();
        let at_this_path = self
            .in_force
            .as_ref()
            .filter(|version| version.source.path == path);
        let known = self
            .stamp
            .take()
            .filter(|_| was_sound && at_this_path.is_some());

        let (text, stamp) = match disk::read(path, root, known, interest) {
            Found::Text(text, stamp) => (text, stamp),
            Found::Unchanged => {
                self.stamp = known;
                return Verdict::Keep;
            }
            Found::Missing if self.in_force.is_some() => return Verdict::Vanish,
            Found::Missing => return Verdict::Keep,
            Found::Refused(why) => {
                self.diagnostics
                    .push(Diagnostic::error(path, format!("not loaded: {why}")));
                return Verdict::Unload;
            }
            Found::Unreadable(why) => {
                interest.retry = true;
                return self.reject(
                    [Diagnostic::error(
                        path,
                        format!("cannot read this file: {why}"),
                    )],
                    path,
                );
            }
            Found::BeingWritten => {
                interest.retry = true;
                let message = "not read yet: a program still has it open for writing";
                return self.reject([Diagnostic::new(Severity::Warning, path, message)], path);
            }
        };

        let is_in_force = at_this_path.is_some_and(|version| version.hash == xxh3_128(&text));
        if is_in_force && was_sound {
            self.stamp = stamp;
            return Verdict::Keep;
        }

        let Reading {
            content,
            diagnostics,
        } = parse(path, &text);
        // An unknown account does not displace a version that works, but beats having none.
        let has_errors = diagnostics.iter().any(Diagnostic::is_error);
        match content.filter(|_| !has_errors || is_in_force || self.in_force.is_none()) {
            None => self.reject(diagnostics, path),
            Some(content) => {
                (self.diagnostics, self.stamp) = (diagnostics, stamp);
                match is_in_force {
                    true => Verdict::Keep,
                    false => Verdict::Replace(
                        Version::new(path, &text, content),
                        GoodCopy {
                            path: path.into(),
                            text,
                        },
                    ),
                }
            }
        }
    }

    /// Leaves the version in force as it is, and says so.
    pub fn reject(
        &mut self,
        diagnostics: impl IntoIterator<Item = Diagnostic>,
        path: &Path,
    ) -> Verdict<T> {
        self.diagnostics.extend(diagnostics);
        if self.in_force.is_some() {
            self.diagnostics.push(Diagnostic::new(
                Severity::Note,
                path,
                "its last good version stays in force",
            ));
        }
        Verdict::Keep
    }

    /// Carries out a verdict. If it changes anything, returns the good copy that now holds.
    pub fn settle(&mut self, verdict: Verdict<T>) -> Option<Option<GoodCopy>> {
        match verdict {
            Verdict::Keep => None,
            Verdict::Vanish | Verdict::Unload => self.in_force.take().map(|_| None),
            Verdict::Replace(version, copy) => {
                self.in_force = Some(version);
                Some(Some(copy))
            }
        }
    }
}
