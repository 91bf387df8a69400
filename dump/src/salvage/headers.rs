//! The header in front of each entry of a ZIP archive. The `zip` crate stops at the first bad one.

use flate2::Crc;
use flate2::bufread::DeflateDecoder;

use super::entry::{Budget, Fault};

const SIGNATURE: &[u8] = b"PK\x03\x04";
const DESCRIPTOR_SIGNATURE: &[u8] = b"PK\x07\x08";
const FIXED_BYTES: usize = 30;
const MAX_NAME_BYTES: usize = 1024;
const STORED: u16 = 0;
/// The checksum and the sizes follow the data, as a tool that writes to a pipe has it.
const HAS_DESCRIPTOR: u16 = 1 << 3;

pub(super) struct Header {
    pub name: String,
    /// Where the entry's data starts.
    pub data: usize,
    method: u16,
    /// `None`: it follows the data.
    checksum: Option<u32>,
    packed_size: usize,
}

/// The first header at or after `from`.
pub(super) fn next(file: &[u8], from: usize) -> Option<Header> {
    let starts = (from..file.len()).filter(|at| file[*at..].starts_with(SIGNATURE));
    starts.filter_map(|at| parse(file, at)).next()
}

fn parse(file: &[u8], start: usize) -> Option<Header> {
    let short = |at| Some(u16::from_le_bytes(*file.get(start + at..)?.first_chunk()?));
    let long = |at| Some(u32::from_le_bytes(*file.get(start + at..)?.first_chunk()?));
    let name_bytes = Some(usize::from(short(26)?)).filter(|it| *it <= MAX_NAME_BYTES)?;
    let name = file.get(start + FIXED_BYTES..)?.get(..name_bytes)?;
    let data = start + FIXED_BYTES + name_bytes + usize::from(short(28)?);
    Some(Header {
        name: String::from_utf8_lossy(name).into_owned(),
        data: data.min(file.len()),
        method: short(8)?,
        checksum: (short(6)? & HAS_DESCRIPTOR == 0).then_some(long(14)?),
        packed_size: long(18)? as usize,
    })
}

impl Header {
    /// Where to look for the next header: behind the data, if its size leads to one.
    pub fn end_if_whole(&self, file: &[u8]) -> usize {
        let end = self.data.saturating_add(self.packed_size);
        match file.get(end..) {
            Some(rest) if rest.starts_with(b"PK") => end,
            _ => self.data,
        }
    }

    pub fn unpack(&self, file: &[u8], budget: &mut Budget) -> Result<Vec<u8>, Fault> {
        let data = &file[self.data..];
        let (bytes, rest) = if self.method == STORED {
            let (stored, rest) = data.split_at(self.packed_size.min(data.len()));
            (budget.unpack(&self.name, stored, None), rest)
        } else {
            let mut decoder = DeflateDecoder::new(data);
            let bytes = budget.unpack(&self.name, &mut decoder, None);
            // Empty blocks take time and unpack to nothing.
            budget.spend(decoder.total_in().saturating_sub(decoder.total_out()));
            (bytes, decoder.into_inner())
        };
        let bytes = bytes?;
        // A header overwritten with zeros reads as that of an empty entry, checksum and all.
        if bytes.is_empty() && !rest.starts_with(b"PK") {
            return Err(Fault::Damaged(match rest.len() {
                0 | 1 => "it is cut off".into(),
                _ => "its header is damaged".into(),
            }));
        }
        let descriptor = rest.strip_prefix(DESCRIPTOR_SIGNATURE).unwrap_or(rest);
        let following = descriptor.first_chunk().copied().map(u32::from_le_bytes);
        let mut checksum = Crc::new();
        checksum.update(&bytes);
        match self.checksum.or(following) == Some(checksum.sum()) {
            true => Ok(bytes),
            false if rest.is_empty() => Err(Fault::Damaged("it is cut off".into())),
            false => Err(Fault::Damaged("it fails its checksum".into())),
        }
    }
}
