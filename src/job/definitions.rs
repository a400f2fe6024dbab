//! Jobs as their own file gives them, packed: a file takes a few allocations, however many it has.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arcstr::ArcStr;

use super::{Argv, Command, JobName, Layer};
use crate::schedule::Schedule;
use crate::text::Text;

/// A job as its own file gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub name: JobName,
    pub line: u32,
    pub schedule: Option<Schedule>,
    pub command: Option<Command>,
    pub layer: Arc<Layer>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Definitions {
    rows: Box<[Row]>,
    /// One after the other. Each is a byte for its kind, and then a script, or words with NULs between.
    commands: Box<[u8]>,
    schedules: Box<[Schedule]>,
    layers: Box<[Arc<Layer>]>,
}

#[derive(Debug, PartialEq)]
struct Row {
    name: JobName,
    line: u32,
    command_end: u32,
    /// Out of range if it has none.
    schedule: u32,
    layer: u32,
}

const SCRIPT: u8 = b's';
const WORDS: u8 = b'w';

/// One of a file's definitions, in its place.
#[derive(Clone, Copy)]
pub struct Packed<'a> {
    all: &'a Definitions,
    index: usize,
}

impl Definitions {
    pub fn pack(jobs: &[Definition]) -> Self {
        // Equal text is not enough: `H` stands for something else in each job.
        let (mut distinct, mut by_text) =
            (Vec::<&Schedule>::new(), HashMap::with_capacity(jobs.len()));
        let mut number_of = |schedule| {
            let first = *by_text
                .entry(Schedule::text(schedule))
                .or_insert(distinct.len());
            if distinct.get(first) == Some(&schedule) {
                return first as u32;
            }
            distinct.push(schedule);
            distinct.len() as u32 - 1
        };
        let schedules: Vec<u32> = jobs
            .iter()
            .map(|job| job.schedule.as_ref().map_or(u32::MAX, &mut number_of))
            .collect();

        let texts = jobs
            .iter()
            .map(|job| &*job.name)
            .chain(distinct.iter().map(|schedule| schedule.text()));
        let (text, mut used) = (ArcStr::from(texts.collect::<String>()), 0);
        let mut next_piece = |length| {
            used += length;
            text.substr(used - length..used)
        };

        let (mut commands, mut layers, mut by_address) = (Vec::new(), Vec::new(), HashMap::new());
        let row = |(job, schedule): (&Definition, u32)| {
            match &job.command {
                Some(Command::Shell(script)) => {
                    commands.extend([SCRIPT].iter().chain(script.as_bytes()))
                }
                Some(Command::Argv(words)) => {
                    words.0.iter().enumerate().for_each(|(index, word)| {
                        commands.push(if index == 0 { WORDS } else { 0 });
                        commands.extend(word.as_bytes());
                    })
                }
                None => {}
            }
            let layer = *by_address
                .entry(Arc::as_ptr(&job.layer))
                .or_insert_with(|| {
                    layers.push(Arc::clone(&job.layer));
                    layers.len() as u32 - 1
                });
            Row {
                name: JobName(next_piece(job.name.len())),
                line: job.line,
                command_end: commands.len() as u32,
                schedule,
                layer,
            }
        };
        Self {
            rows: jobs.iter().zip(schedules).map(row).collect(),
            commands: commands[..].into(),
            schedules: distinct
                .iter()
                .map(|schedule| schedule.with_text(next_piece(schedule.text().len())))
                .collect(),
            layers: layers.into(),
        }
    }

    pub fn unpack(&self) -> Vec<Definition> {
        self.iter().map(Packed::unpack).collect()
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn get(&self, index: usize) -> Packed<'_> {
        Packed { all: self, index }
    }

    pub fn iter(&self) -> impl Iterator<Item = Packed<'_>> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    /// The distinct tables of keys, in the order of [`Packed::layer_number`].
    pub fn layers(&self) -> &[Arc<Layer>] {
        &self.layers
    }

    /// Uses the layers of `known` in place of equal ones, and adds the others to it.
    pub fn share_layers(&mut self, known: &mut HashSet<Arc<Layer>>) {
        for layer in &mut self.layers {
            match known.get(layer) {
                Some(equal) => *layer = Arc::clone(equal),
                None => drop(known.insert(Arc::clone(layer))),
            }
        }
    }
}

impl<'a> Packed<'a> {
    fn row(self) -> &'a Row {
        &self.all.rows[self.index]
    }

    pub fn name(self) -> &'a JobName {
        &self.row().name
    }

    pub fn line(self) -> u32 {
        self.row().line
    }

    pub fn schedule(self) -> Option<&'a Schedule> {
        self.all.schedules.get(self.row().schedule as usize)
    }

    pub fn layer_number(self) -> usize {
        self.row().layer as usize
    }

    pub fn layer(self) -> &'a Arc<Layer> {
        &self.all.layers[self.layer_number()]
    }

    pub(super) fn packed_command(self) -> &'a [u8] {
        let start = self
            .index
            .checked_sub(1)
            .map_or(0, |before| self.all.rows[before].command_end);
        &self.all.commands[start as usize..self.row().command_end as usize]
    }

    pub fn has_command(self) -> bool {
        !self.packed_command().is_empty()
    }

    pub fn command(self) -> Option<Command> {
        Some(match self.packed_command().split_first()? {
            (&WORDS, words) => Command::Argv(Argv(
                words.split(|byte| *byte == 0).map(Text::from).collect(),
            )),
            (_, script) => Command::Shell(script.into()),
        })
    }

    pub fn unpack(self) -> Definition {
        Definition {
            name: self.name().clone(),
            line: self.line(),
            schedule: self.schedule().cloned(),
            command: self.command(),
            layer: Arc::clone(self.layer()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::Zones;

    #[test]
    fn packing_loses_nothing() {
        let words =
            |words: &[&str]| Some(Command::Argv(Argv(words.iter().map(Text::from).collect())));
        let commands = [
            None,
            Some(Command::Shell(b"caf\xe9\0".into())),
            words(&["a", "", "b c", ""]),
            Some(Command::Shell("".into())),
            words(&["w"]),
        ];
        let layers = [
            Arc::default(),
            Arc::new(Layer {
                is_transient: true,
                ..Layer::default()
            }),
        ];
        let schedules = [Some("H * * * *"), None, Some("@daily")];
        let define = |index: usize| Definition {
            name: format!("é{index}").into(),
            line: index as u32,
            schedule: schedules[index % 3]
                .map(|text| Schedule::parse(&[text], index as u64, &mut Zones::default()).unwrap()),
            command: commands[index % 5].clone(),
            layer: Arc::clone(&layers[index % 2]),
        };
        let jobs: Vec<Definition> = (0..30).map(define).collect();

        let packed = Definitions::pack(&jobs);
        assert_eq!(packed.unpack(), jobs);
        assert_eq!(
            packed
                .schedules
                .iter()
                .filter(|schedule| schedule.text() == "@daily")
                .count(),
            1
        );
    }
}
