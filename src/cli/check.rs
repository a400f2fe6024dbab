//! `check`.

use std::path::PathBuf;

use serde_json::json;

use super::arguments::Tables;
use super::{Outcome, Session};
use crate::job::Diagnostic;
use crate::source::{self, Catalog};

impl Session {
    pub(super) fn check(&mut self, files: &[PathBuf], tables: Tables) -> Outcome {
        let (jobs, problems) = if files.is_empty() {
            let scan = Catalog::offline(self.layout.clone()).scan();
            (scan.jobs.len(), scan.diagnostics)
        } else {
            source::check_files(&self.layout, files, tables.kind(), tables.dialect)
        };

        let ok = !problems.iter().any(Diagnostic::is_error);
        match self.json {
            true => self
                .screen
                .json(&json!({ "ok": ok, "jobs": jobs, "problems": problems }))?,
            false => self.report(jobs, &problems, "would load")?,
        }
        Ok(u8::from(!ok))
    }
}
