//! The parsers under libFuzzer. `tests/fuzz/run` builds and runs this.

#![no_main]

#[path = "../support/parsers.rs"]
mod parsers;

libfuzzer_sys::fuzz_target!(
    init: {
        let corpus = std::env::args().next_back().unwrap_or_default();
        for (index, sample) in parsers::SAMPLES.iter().enumerate() {
            std::fs::write(format!("{corpus}/sample-{index}"), sample).expect("the last argument is a folder");
        }
    },
    |input: &[u8]| { parsers::check(input); }
);
