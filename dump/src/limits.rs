//! The limits of a dump. A reader refuses a file that is past one, so a writer stays within them.

use crate::ReadError;

/// What all entries together may unpack to.
pub(crate) const MAX_UNPACKED_BYTES: u64 = 1 << 30;
pub(crate) const MAX_ENTRIES: usize = 100_000;
pub(crate) const MAX_JSON_BYTES: u64 = 512 << 20;
const MAX_VALUES: u64 = 32_000_000;
const MAX_OBJECTS: u64 = 8_000_000;
/// The parser's own limit.
const MAX_DEPTH: u64 = 127;
/// Text is counted in blocks, each in a few loops that the compiler turns into vector code.
const BLOCK: usize = 128;

/// Counts what JSON text holds: two bytes of it can become a hundred in memory.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Census {
    values: u64,
    objects: u64,
    depth: u64,
    is_too_deep: bool,
    in_string: bool,
    is_escaped: bool,
}

impl Census {
    /// Takes the next piece of the text.
    pub fn count(&mut self, text: &[u8]) -> Result<(), ReadError> {
        let (blocks, rest) = text.as_chunks();
        for block in blocks {
            if !self.count_plain(block) {
                self.count_each(block);
            }
        }
        self.count_each(rest);
        let limits = [
            (self.is_too_deep, MAX_DEPTH, "levels of nesting in its JSON"),
            (
                self.objects > MAX_OBJECTS,
                MAX_OBJECTS,
                "objects in its JSON",
            ),
            (self.values > MAX_VALUES, MAX_VALUES, "values in its JSON"),
        ];
        match limits.into_iter().find(|(is_past, ..)| *is_past) {
            Some((_, limit, what)) => Err(ReadError::PastLimit { limit, what }),
            None => Ok(()),
        }
    }

    fn count_each(&mut self, text: &[u8]) {
        for byte in text {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.is_escaped = *byte == b'\\',
                b',' => self.values += 1,
                b'[' | b'{' => {
                    self.values += 1;
                    self.objects += u64::from(*byte == b'{');
                    self.depth += 1;
                    self.is_too_deep |= self.depth > MAX_DEPTH;
                }
                b']' | b'}' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
    }

    /// Counts nothing, and gives false, where there is an escape or the order of brackets matters.
    fn count_plain(&mut self, block: &[u8; BLOCK]) -> bool {
        const ONES: u64 = u64::from_le_bytes([1; 8]);
        // A byte is in a string after an odd number of quotes. The product adds up those of a word.
        let mut in_string = block.map(|byte| u8::from(byte == b'"'));
        let mut before = u64::from(self.in_string);
        for word in in_string.as_chunks_mut().0 {
            let odd = (u64::from_le_bytes(*word) ^ before).wrapping_mul(ONES) & ONES;
            (*word, before) = (odd.to_le_bytes(), odd >> 56);
        }
        let [mut escapes, mut commas, mut objects, mut opened, mut closed] = [0_u8; 5];
        for (byte, in_string) in block.iter().zip(in_string) {
            escapes |= u8::from(*byte == b'\\');
            let byte = byte & in_string.wrapping_sub(1);
            commas += u8::from(byte == b',');
            objects += u8::from(byte == b'{');
            opened += u8::from(byte == b'{') | u8::from(byte == b'[');
            closed += u8::from(byte == b'}') | u8::from(byte == b']');
        }
        let (opened, closed) = (u64::from(opened), u64::from(closed));
        if self.is_escaped || escapes > 0 || closed > self.depth || self.depth + opened > MAX_DEPTH
        {
            return false;
        }
        self.values += u64::from(commas) + opened;
        self.objects += u64::from(objects);
        self.depth = self.depth + opened - closed;
        self.in_string = before == 1;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_count_as_their_bytes_do() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut plain_blocks = 0;
        for _ in 0..5000 {
            let mut block = [0; BLOCK];
            block.fill_with(|| match random.u16(..400) {
                0 => b'\\',
                1..200 => random.choice(*br#""",,[]{}"#).unwrap(),
                _ => random.u8(..),
            });
            let (depth, in_string) = (random.u64(..=MAX_DEPTH), random.bool());
            let is_escaped = in_string && random.u8(..8) == 0;
            let [mut by_block, mut by_byte] = [(); 2].map(|()| Census {
                depth,
                in_string,
                is_escaped,
                ..Census::default()
            });
            if by_block.count_plain(&block) {
                plain_blocks += 1;
            } else {
                by_block.count_each(&block);
            }
            by_byte.count_each(&block);
            assert_eq!(by_block, by_byte, "{}", block.escape_ascii());
        }
        assert!((1000..4000).contains(&plain_blocks), "{plain_blocks}");
    }
}
