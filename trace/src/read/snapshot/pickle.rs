//! Python's pickle, protocols 2 to 5, as far as plain containers need it.
//!
//! Every object lies once in one table and is referred to by position. So an object that the memo
//! shares is never copied, a cycle is only a number, and no depth of nesting needs recursion.
//! Whatever would import or call Python code is refused.

use std::borrow::Cow;

use crate::{Problem, limits};

/// An object's position in a [`Pickle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(u32);

/// A Python object.
#[derive(Debug, PartialEq)]
pub enum Object<'a> {
    /// `None`, or a value that no snapshot figure needs: a float, or an integer above 128 bits.
    Other,
    /// An integer or a boolean.
    Int(i128),
    /// A string, in UTF-8, or bytes.
    Text(&'a [u8]),
    /// A list, tuple or set.
    List(Vec<Id>),
    /// A dictionary, as keys and values in turn.
    Dict(Vec<Id>),
}

/// The objects of one pickle.
#[derive(Debug)]
pub struct Pickle<'a> {
    objects: Vec<Object<'a>>,
    /// The object that was pickled.
    pub root: Id,
}

impl<'a> Pickle<'a> {
    /// Runs a pickle's instructions.
    pub fn load(bytes: &'a [u8]) -> Result<Self, Problem> {
        let mut machine = Machine { bytes, ..Machine::default() };
        loop {
            let at = machine.at;
            let malformed = |why: &str| {
                Problem::Malformed(format!("the pickle is damaged at byte {at}: {why}"))
            };
            match machine.step() {
                Ok(None) => {}
                Ok(Some(root)) => return Ok(Self { objects: machine.objects, root }),
                Err(Fault::Cut) => {
                    return Err(Problem::Malformed(format!(
                        "the pickle is cut off after {} bytes; dump the snapshot again",
                        bytes.len()
                    )));
                }
                Err(Fault::Damaged(why)) => return Err(malformed(why)),
                Err(Fault::Unknown(code)) => {
                    return Err(malformed(&format!("{code:#04x} is no binary instruction")));
                }
                Err(Fault::Code(what)) => {
                    return Err(Problem::NotATrace(format!(
                        "a pickle that needs Python code ({what}), which is never run; \
                         a memory snapshot holds only plain containers"
                    )));
                }
                Err(Fault::TooMany) => {
                    return Err(Problem::TooLarge(format!(
                        "the pickle holds more than {} objects",
                        limits::PICKLE_OBJECTS
                    )));
                }
            }
        }
    }

    /// The object at a position.
    pub fn get(&self, id: Id) -> &Object<'a> {
        &self.objects[id.0 as usize]
    }
}

enum Fault {
    Cut,
    Damaged(&'static str),
    Unknown(u8),
    Code(String),
    TooMany,
}

const UNDERFLOW: Fault = Fault::Damaged("an instruction lacks its operands");

#[derive(Default)]
struct Machine<'a> {
    bytes: &'a [u8],
    at: usize,
    objects: Vec<Object<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: Vec<Option<Id>>,
}

impl<'a> Machine<'a> {
    /// Runs one instruction, and gives the result at the last. The names are those of `pickletools`.
    fn step(&mut self) -> Result<Option<Id>, Fault> {
        match self.take(1)?[0] {
            // STOP
            b'.' => return self.stack.pop().map(Some).ok_or(UNDERFLOW),
            // PROTO, FRAME
            0x80 => drop(self.take(1)?),
            0x95 => drop(self.take(8)?),
            // MARK, POP, POP_MARK, DUP
            b'(' => self.marks.push(self.stack.len()),
            b'0' if self.marks.last() == Some(&self.stack.len()) => drop(self.marks.pop()),
            b'0' => drop(self.last(1)?),
            b'1' => drop(self.marked()?),
            b'2' => self.stack.push(self.top()?),
            // NONE, BINFLOAT, NEWTRUE, NEWFALSE
            b'N' => self.push(Object::Other)?,
            b'G' => self.take(8).and_then(|_| self.push(Object::Other))?,
            code @ (0x88 | 0x89) => self.push(Object::Int((code == 0x88).into()))?,
            // BININT1, BININT2, BININT, LONG1, LONG4
            b'K' => self.number(1).and_then(|value| self.push(Object::Int(value as i128)))?,
            b'M' => self.number(2).and_then(|value| self.push(Object::Int(value as i128)))?,
            b'J' => self.take(4).and_then(|bytes| self.push(signed(bytes)))?,
            0x8a => self.counted(1).and_then(|bytes| self.push(signed(bytes)))?,
            0x8b => self.counted(4).and_then(|bytes| self.push(signed(bytes)))?,
            // Strings and bytes, by the width of their length.
            0x8c | b'C' | b'U' => self.text(1)?,
            b'X' | b'B' | b'T' => self.text(4)?,
            0x8d | 0x8e | 0x96 => self.text(8)?,
            // EMPTY_LIST, EMPTY_TUPLE, EMPTY_SET, EMPTY_DICT
            b']' | b')' | 0x8f => self.push(Object::List(Vec::new()))?,
            b'}' => self.push(Object::Dict(Vec::new()))?,
            // TUPLE1 to TUPLE3; TUPLE, LIST, FROZENSET; DICT
            code @ 0x85..=0x87 => {
                let items = self.last(usize::from(code - 0x84))?;
                self.push(Object::List(items))?;
            }
            b't' | b'l' | 0x91 => self.marked().and_then(|items| self.push(Object::List(items)))?,
            b'd' => {
                let items = self.marked()?;
                self.push(Object::Dict(Vec::new()))?;
                self.set(items)?;
            }
            // APPEND; APPENDS, ADDITEMS; SETITEM; SETITEMS
            b'a' => self.last(1).and_then(|items| self.append(items))?,
            b'e' | 0x90 => self.marked().and_then(|items| self.append(items))?,
            b's' => self.last(2).and_then(|items| self.set(items))?,
            b'u' => self.marked().and_then(|items| self.set(items))?,
            // MEMOIZE, BINPUT, LONG_BINPUT, BINGET, LONG_BINGET
            0x94 => self.remember(self.memo.len())?,
            b'q' => self.number(1).and_then(|key| self.remember(key))?,
            b'r' => self.number(4).and_then(|key| self.remember(key))?,
            b'h' => self.number(1).and_then(|key| self.recall(key))?,
            b'j' => self.number(4).and_then(|key| self.recall(key))?,
            // GLOBAL, INST; STACK_GLOBAL
            b'c' | b'i' => {
                let lines = self.bytes[self.at..].split(|byte| *byte == b'\n');
                return Err(global(lines.take(2)));
            }
            0x93 => {
                let names = self.last(2)?;
                return Err(global(names.iter().map(|id| match self.objects[id.0 as usize] {
                    Object::Text(text) => text,
                    _ => b"?",
                })));
            }
            // REDUCE, BUILD, OBJ, the persistent ids, NEWOBJ, the extensions, outside buffers
            b'R' | b'b' | b'o' | b'P' | b'Q' | 0x81..=0x84 | 0x92 | 0x97 | 0x98 => {
                return Err(Fault::Code("an object from outside the file".to_owned()));
            }
            code => return Err(Fault::Unknown(code)),
        }
        Ok(None)
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8], Fault> {
        let taken = self.bytes[self.at..].get(..count).ok_or(Fault::Cut)?;
        self.at += count;
        Ok(taken)
    }

    fn number(&mut self, width: usize) -> Result<usize, Fault> {
        let mut bytes = [0; 8];
        bytes[..width].copy_from_slice(self.take(width)?);
        usize::try_from(u64::from_le_bytes(bytes)).map_err(|_| Fault::Cut)
    }

    fn counted(&mut self, width: usize) -> Result<&'a [u8], Fault> {
        self.number(width).and_then(|count| self.take(count))
    }

    fn text(&mut self, width: usize) -> Result<(), Fault> {
        self.counted(width).and_then(|text| self.push(Object::Text(text)))
    }

    fn push(&mut self, object: Object<'a>) -> Result<(), Fault> {
        let id = u32::try_from(self.objects.len()).ok().filter(|id| *id < limits::PICKLE_OBJECTS);
        self.stack.push(Id(id.ok_or(Fault::TooMany)?));
        self.objects.push(object);
        Ok(())
    }

    fn top(&self) -> Result<Id, Fault> {
        self.stack.last().copied().ok_or(UNDERFLOW)
    }

    fn last(&mut self, count: usize) -> Result<Vec<Id>, Fault> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let from = self.stack.len().checked_sub(count).filter(|from| *from >= floor);
        Ok(self.stack.drain(from.ok_or(UNDERFLOW)?..).collect())
    }

    fn marked(&mut self) -> Result<Vec<Id>, Fault> {
        let from = self.marks.pop().ok_or(UNDERFLOW)?;
        Ok(self.stack.drain(from..).collect())
    }

    fn append(&mut self, items: Vec<Id>) -> Result<(), Fault> {
        let top = self.top()?;
        let Object::List(list) = &mut self.objects[top.0 as usize] else {
            return Err(Fault::Damaged("it appends to something that is not a list"));
        };
        list.extend(items);
        Ok(())
    }

    fn set(&mut self, items: Vec<Id>) -> Result<(), Fault> {
        let top = self.top()?;
        match &mut self.objects[top.0 as usize] {
            Object::Dict(dict) if items.len().is_multiple_of(2) => dict.extend(items),
            Object::Dict(_) => return Err(Fault::Damaged("a key has no value")),
            _ => return Err(Fault::Damaged("it sets a key of something that is not a dictionary")),
        }
        Ok(())
    }

    fn remember(&mut self, key: usize) -> Result<(), Fault> {
        // Picklers count up from 0 or 1, so a key far ahead could only be there to take memory.
        if key > self.objects.len() + 255 {
            return Err(Fault::Damaged("a memo entry is out of order"));
        }
        self.memo.resize(self.memo.len().max(key + 1), None);
        self.memo[key] = Some(self.top()?);
        Ok(())
    }

    fn recall(&mut self, key: usize) -> Result<(), Fault> {
        let known = self.memo.get(key).copied().flatten();
        self.stack.push(known.ok_or(Fault::Damaged("it refers to a memo entry that is not set"))?);
        Ok(())
    }
}

/// An integer in two's complement, lowest byte first.
fn signed(bytes: &[u8]) -> Object<'static> {
    let mut wide = [if bytes.last().is_some_and(|high| *high >= 0x80) { 0xff } else { 0 }; 16];
    let Some(low) = wide.get_mut(..bytes.len()) else { return Object::Other };
    low.copy_from_slice(bytes);
    Object::Int(i128::from_le_bytes(wide))
}

fn global<'a>(names: impl Iterator<Item = &'a [u8]>) -> Fault {
    let names: Vec<_> = names.map(|name| clipped(name, 60)).collect();
    Fault::Code(names.join(".").escape_debug().to_string())
}

/// The text of at most this many bytes.
pub fn clipped(text: &[u8], most: usize) -> Cow<'_, str> {
    String::from_utf8_lossy(&text[..text.len().min(most)])
}
