//! A run's output on disk: all of it up to a limit, and past that its start and its end.
//!
//! The file is a header, the start, and then a ring that the end goes round in. The header is five
//! little-endian words: [`MAGIC`], how much of the start is kept, how much of the end, where in the
//! output the file begins, and how much
//! was printed. The last is written after the data that it counts, and the ring is one write larger
//! than the end that is kept, so a reader can tell whether what it read was overwritten meanwhile.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use crate::sys::files;

const MAGIC: [u8; 8] = *b"cronwrd1";
const HEADER: u64 = 40;
/// The most that is written or read at once.
pub const CHUNK: usize = 64 * 1024;
const SPACE_CHECK_INTERVAL: u64 = 256 * 1024;

#[derive(Clone, Copy)]
struct Shape {
    head: u64,
    tail: u64,
    first: u64,
    total: u64,
}

impl Shape {
    /// Where byte `offset` of the output lies in the file, and how many follow it there in order.
    fn place(self, offset: u64) -> (u64, usize) {
        let ring = self.tail + self.tail.clamp(1, CHUNK as u64);
        let (position, room) = match offset.checked_sub(self.head + self.first) {
            None => (offset, self.head - offset),
            Some(past_head) => (
                self.head + past_head % ring,
                (ring - past_head % ring).min(ring - self.tail),
            ),
        };
        (HEADER + position, room.min(CHUNK as u64) as usize)
    }

    /// The first offset from `offset` on that is still kept.
    fn kept_from(self, offset: u64) -> u64 {
        if offset < self.head {
            offset
        } else {
            offset
                .max(self.total.saturating_sub(self.tail))
                .max(self.first)
        }
    }
}

pub(super) struct Writer {
    file: File,
    shape: Shape,
    next_space_check: u64,
}

impl Writer {
    pub fn create(path: &Path, limit: u64) -> io::Result<Self> {
        // Removing the folder is a likely way to free a full disk.
        path.parent()
            .map_or(Ok(()), |folder| files::make_folder(folder, 0o700))?;
        Ok(Self::new(
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(path)?,
            limit,
        ))
    }

    pub fn new(file: File, limit: u64) -> Self {
        Self {
            file,
            shape: Shape {
                head: limit / 2,
                tail: limit - limit / 2,
                first: 0,
                total: 0,
            },
            next_space_check: 0,
        }
    }

    /// If retention has removed the file, goes on in a smaller one that keeps only the end.
    pub fn survive_removal(&mut self, path: &Path) -> io::Result<()> {
        if self.file.metadata()?.nlink() == 0 {
            let Shape { tail, total, .. } = self.shape;
            let shape = Shape {
                head: 0,
                tail: (tail / 8).max(tail.min(CHUNK as u64)),
                first: total,
                total,
            };
            *self = Self {
                shape,
                ..Self::create(path, 0)?
            };
        }
        Ok(())
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (position, room) = self.shape.place(self.shape.total);
            if position >= self.next_space_check {
                if files::is_nearly_full(&self.file) {
                    return Err(io::Error::new(
                        io::ErrorKind::StorageFull,
                        "the disk is nearly full",
                    ));
                }
                self.next_space_check = position + SPACE_CHECK_INTERVAL;
            }

            let (now, later) = bytes.split_at(room.min(bytes.len()));
            self.file.write_all_at(now, position)?;
            self.shape.total += now.len() as u64;
            let Shape {
                head,
                tail,
                first,
                total,
            } = self.shape;
            self.file.write_all_at(
                [u64::from_le_bytes(MAGIC), head, tail, first, total]
                    .map(u64::to_le_bytes)
                    .as_flattened(),
                0,
            )?;
            bytes = later;
        }
        Ok(())
    }
}

/// Some output, after a number of bytes that were not kept.
#[derive(Debug, Default, PartialEq)]
pub struct Piece {
    pub omitted: u64,
    pub bytes: Vec<u8>,
}

impl Piece {
    /// How far the piece moves a reader's offset; 0 at the end.
    pub fn advance(&self) -> u64 {
        self.omitted + self.bytes.len() as u64
    }
}

/// The piece that starts at `offset` of the output. The run may still be writing.
pub fn read(file: &File, offset: u64) -> io::Result<Piece> {
    loop {
        let Some(shape) = read_shape(file)? else {
            return Ok(Piece::default());
        };
        let from = shape.kept_from(offset);
        let (position, room) = shape.place(from);
        let mut bytes = vec![0; shape.total.saturating_sub(from).min(room as u64) as usize];
        file.read_exact_at(&mut bytes, position)?;

        if read_shape(file)?.is_some_and(|later| bytes.is_empty() || later.kept_from(from) == from)
        {
            return Ok(Piece {
                omitted: from - offset,
                bytes,
            });
        }
    }
}

/// How much the run has printed so far.
pub fn total(file: &File) -> io::Result<u64> {
    Ok(read_shape(file)?.map_or(0, |shape| shape.total))
}

/// `None` until the first write is complete.
fn read_shape(file: &File) -> io::Result<Option<Shape>> {
    let mut words = [[0; 8]; 5];
    file.read_at(words.as_flattened_mut(), 0)?;
    let [_, head, tail, first, total] = words.map(u64::from_le_bytes);
    match words[0] {
        MAGIC if head.max(tail).max(first) <= u64::MAX / 4 && (head == 0 || first == 0) => {
            Ok(Some(Shape {
                head,
                tail,
                first,
                total,
            }))
        }
        magic if magic == [0; 8] => Ok(None),
        _ => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "the output file is damaged, or from a later release",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_output_reads_back_whole_or_as_its_start_and_end() {
        let folder = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(7);
        for case in 0..200 {
            let scale = if case % 10 == 0 { 400_000 } else { 300 };
            let limit = random.usize(1..scale);
            let printed: Vec<u8> = (0..random.usize(1..3 * scale))
                .map(|_| random.u8(..))
                .collect();
            let path = folder.path().join(case.to_string());
            let mut writer = Writer::create(&path, limit as u64).unwrap();
            printed
                .chunks(random.usize(scale / 100..scale))
                .for_each(|chunk| writer.write(chunk).unwrap());

            let (mut offset, mut omitted, mut kept) = (0, 0, Vec::new());
            while let piece = read(&File::open(&path).unwrap(), offset).unwrap()
                && piece.advance() > 0
            {
                (offset, omitted) = (offset + piece.advance(), omitted + piece.omitted as usize);
                kept.extend(piece.bytes);
            }

            let mut expected = printed.clone();
            if printed.len() > limit {
                expected.drain(limit / 2..printed.len() - (limit - limit / 2));
            }
            assert!(
                kept == expected && omitted == printed.len() - expected.len(),
                "case {case}"
            );
        }
    }
}
