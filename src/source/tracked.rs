//! One file over time: the version in force, and what is wrong with the one on disk.

use std::path::Path;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::disk::{self, Found, Rule, Stamp};
use super::{GoodCopy, Interest};
use crate::config::Reading;
use crate::job::{Diagnostic, Severity, Source};
use crate::sys::trust::Guide;

pub(super) struct Tracked<T> {
    pub in_force: Option<Version<T>>,
    pub diagnostics: Vec<Diagnostic>,
    /// The file was last found to be the version in force, and only a change to it can change that.
    pub is_settled: bool,
    /// A passing fault kept the last look from reading all that the file means.
    pub is_unread: bool,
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

pub(super) type Parse<'a, T> = &'a mut dyn FnMut(&GoodCopy) -> Reading<T>;

impl<T> Default for Tracked<T> {
    fn default() -> Self {
        Self {
            in_force: None,
            diagnostics: Vec::new(),
            is_settled: false,
            is_unread: false,
            stamp: None,
        }
    }
}

impl GoodCopy {
    fn hash(&self) -> u128 {
        xxh3_128_with_seed(&self.text, self.has_other_names.into())
    }

    pub(super) fn version<T>(&self, content: T) -> Version<T> {
        Version {
            source: Arc::new(Source {
                path: self.path.clone(),
                owner: self.owner,
            }),
            content,
            hash: self.hash(),
        }
    }
}

impl<T: PartialEq> Tracked<T> {
    /// The file as an earlier daemon had it in force.
    pub fn remembered(copy: &GoodCopy, parse: Parse<'_, T>) -> Self {
        let Reading {
            content,
            diagnostics,
            has_unknown_account,
        } = parse(copy);
        let is_settled = content.is_some() && !has_unknown_account;
        Self {
            in_force: content.map(|content| copy.version(content)),
            diagnostics,
            is_settled,
            is_unread: false,
            stamp: None,
        }
    }

    pub fn examine(
        &mut self,
        path: &Path,
        guide: &mut Guide<'_>,
        rule: Rule,
        interest: &mut Interest,
        parse: Parse<'_, T>,
    ) -> Verdict<T> {
        self.is_unread = false;
        let current = self.in_force.as_ref().filter(|version| {
            version.source.path.as_os_str() == path.as_os_str()
                && version.source.owner == rule.owner()
        });
        let settled = current.filter(|_| self.is_settled);
        let (copy, stamp) = match disk::read(path, guide, rule, settled.and(self.stamp), interest) {
            Found::Unchanged => return Verdict::Keep,
            Found::Text(copy, stamp) => (copy, stamp),
            Found::Missing => return self.vanish(),
            Found::Refused(why) => {
                return self.refuse(Diagnostic::error(path, format!("not loaded: {why}")));
            }
            Found::Unreadable(why) => {
                let error = Diagnostic::error(path, format!("cannot read this file: {why}"));
                return self.postpone(error, interest);
            }
            Found::BeingWritten => {
                let message = "not read yet: a program still has it open for writing";
                return self.postpone(Diagnostic::new(Severity::Warning, path, message), interest);
            }
        };

        self.stamp = stamp;
        let same_text = current.filter(|version| version.hash == copy.hash());
        if same_text.is_some() && self.is_settled {
            return Verdict::Keep;
        }

        // In a TOML file, an unknown account does not displace a version that works, but beats having none.
        let Reading {
            content,
            diagnostics,
            has_unknown_account,
        } = parse(&copy);
        let would_displace = has_unknown_account
            && matches!(rule, Rule::Toml)
            && same_text.is_none()
            && self.in_force.is_some();
        let Some(content) = content.filter(|_| !would_displace) else {
            return self.reject(diagnostics, path);
        };

        (self.diagnostics, self.is_settled) = (diagnostics, !has_unknown_account);
        match same_text {
            Some(version) if version.content == content => Verdict::Keep,
            _ => Verdict::Replace(copy.version(content), copy),
        }
    }

    /// Leaves the version in force as it is, and says so.
    pub fn reject(&mut self, diagnostics: Vec<Diagnostic>, path: &Path) -> Verdict<T> {
        (self.diagnostics, self.is_settled) = (diagnostics, false);
        if self.in_force.is_some() {
            self.diagnostics.push(Diagnostic::new(
                Severity::Note,
                path,
                "its last good version stays in force",
            ));
        }
        Verdict::Keep
    }

    /// Rejects the file for a reason that can pass by itself.
    pub fn postpone(&mut self, why: Diagnostic, interest: &mut Interest) -> Verdict<T> {
        (self.is_unread, interest.retry) = (true, true);
        let path = why.file.clone();
        self.reject(vec![why], Path::new(&path))
    }

    pub fn refuse(&mut self, why: Diagnostic) -> Verdict<T> {
        self.is_unread = false;
        (self.diagnostics, self.is_settled) = (vec![why], false);
        if self.in_force.is_some() {
            Verdict::Unload
        } else {
            Verdict::Keep
        }
    }

    pub fn vanish(&mut self) -> Verdict<T> {
        self.is_unread = false;
        (self.diagnostics, self.is_settled) = (Vec::new(), false);
        if self.in_force.is_some() {
            Verdict::Vanish
        } else {
            Verdict::Keep
        }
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
