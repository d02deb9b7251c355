//! Turns an offset in a function's bytecode into a line, in each of CPython's three formats.
//!
//! The formats are described in CPython's `Objects/lnotab_notes.txt` and `InternalDocs`.

/// The line of the instruction at an offset in bytes. `None` if the compiler gave it no line, or
/// the table does not reach it.
pub fn line(minor: u8, table: &[u8], first_line: u32, offset: i32) -> Option<u32> {
    let Ok(offset) = u64::try_from(offset) else { return Some(first_line) };
    let moved = match minor {
        ..=9 => Some(from_increments(table, offset)),
        10 => from_ranges(table, offset),
        _ => from_locations(table, offset),
    };
    u32::try_from(i64::from(first_line).checked_add(moved?)?).ok()
}

/// Up to 3.9: pairs that say how far the offset and the line move.
fn from_increments(table: &[u8], offset: u64) -> i64 {
    let mut start = 0;
    let reached = table.as_chunks().0.iter().take_while(|[bytes, _]| {
        start += u64::from(*bytes);
        start <= offset
    });
    reached.map(|[_, lines]| i64::from(lines.cast_signed())).sum()
}

/// 3.10: pairs of a range's length and its line's distance from the last.
fn from_ranges(table: &[u8], offset: u64) -> Option<i64> {
    const NO_LINE: i8 = -128;
    let (mut end, mut line) = (0, 0);
    for [bytes, lines] in table.as_chunks().0 {
        let moved = Some(lines.cast_signed()).filter(|moved| *moved != NO_LINE);
        end += u64::from(*bytes);
        line += i64::from(moved.unwrap_or(0));
        if offset < end {
            return moved.map(|_| line);
        }
    }
    None
}

/// From 3.11: entries of varying length. Only an entry's first byte has its top bit set.
fn from_locations(table: &[u8], offset: u64) -> Option<i64> {
    const NO_LINE: u8 = 15;
    let (mut end, mut line) = (0, 0_i64);
    for (at, first) in table.iter().enumerate().filter(|(_, byte)| **byte & 0x80 != 0) {
        let form = first >> 3 & 15;
        end += 2 * (u64::from(first & 7) + 1);
        line = line.checked_add(match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_varint(&table[at + 1..])?,
            _ => 0,
        })?;
        if offset < end {
            return (form != NO_LINE).then_some(line);
        }
    }
    None
}

/// Six bits a byte, lowest first, with 0x40 on all but the last. The number's lowest bit is its sign.
fn signed_varint(bytes: &[u8]) -> Option<i64> {
    let length = 1 + bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let number =
        bytes[..length].iter().rev().fold(0, |number, byte| number << 6 | i64::from(byte & 0x3f));
    Some(if number & 1 == 0 { number >> 1 } else { -(number >> 1) })
}

#[cfg(test)]
mod tests;
