//! Writes chrono-tz's zones out as text, for hosts without tzdata.
//!
//! Linked in as they are, its tables are a megabyte of pointers that each process has to relocate
//! and then holds as private memory. Text costs nothing until it is read.

use std::fmt::Write;
use std::path::PathBuf;

use chrono::{DateTime, Offset, TimeZone};

/// chrono-tz knows no change from 2100 on.
const END: i64 = 4_102_444_800;
/// No zone has changed its clocks and changed them back within this time.
const STEP: i64 = 3 * 86_400;

fn main() {
    let (mut names, mut changes) = (String::new(), String::new());
    for zone in chrono_tz::TZ_VARIANTS {
        let offset = |secs| {
            let time = DateTime::from_timestamp(secs, 0).expect("the time is in range");
            zone.offset_from_utc_datetime(&time.naive_utc())
                .fix()
                .local_minus_utc()
        };

        // A line is the offset in 1970, and then each change: its time and the new offset.
        let (mut early, mut current) = (0, offset(0));
        let _ = write!(changes, "{current}");
        while early < END {
            let mut late = early + STEP;
            if offset(late) != current {
                while late - early > 1 {
                    let middle = early.midpoint(late);
                    *(if offset(middle) == current {
                        &mut early
                    } else {
                        &mut late
                    }) = middle;
                }
                current = offset(late);
                let _ = write!(changes, " {late} {current}");
            }
            early = late;
        }
        changes.push('\n');
        let _ = writeln!(names, "{}", zone.name());
    }

    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for (file, text) in [("zone-names", names), ("zone-changes", changes)] {
        std::fs::write(out.join(file), text).expect("OUT_DIR can be written");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
