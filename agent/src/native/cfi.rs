//! Finds the `.eh_frame` rule for an address, and applies it.
//!
//! Nothing is built ahead of time: the file's own sorted table is searched in place, so a library
//! of half a gigabyte is ready at once.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, Encoding, EndianSlice,
    EvaluationResult, Format, FrameDescriptionEntry, LittleEndian, Location, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection, Value,
};

use super::elf::Elf;
use super::unwind::StackCopy;
use crate::x86_64::dwarf;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub type Registers = [u64; dwarf::COUNT];

/// Bounds the work that one entry can ask for. The largest in PyTorch is under 20 KiB.
const LONGEST_ENTRY: usize = 256 << 10;
const MOST_EXPRESSION_STEPS: u32 = 64;
/// Bounds the table that is built for a file that has none.
const MOST_ENTRIES: usize = 1 << 20;

/// How to get a caller's registers from its callee's.
#[derive(Debug)]
pub struct Row {
    frame_address: CfaRule<usize>,
    saved: Box<[(usize, RegisterRule<usize>)]>,
    /// The caller was interrupted, so its address is that of an instruction that has not run.
    pub is_signal: bool,
    /// This is the outermost function of its thread.
    pub is_root: bool,
}

/// Why a row could not be applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stuck {
    /// It needs this address, which is not in the copy of the stack.
    Outside(u64),
    Invalid,
}

/// Where a file's unwind entries are.
pub struct UnwindTable {
    eh_frame: u64,
    /// Start addresses and entry offsets, for a file with no `.eh_frame_hdr`, as static programs are.
    index: Vec<(u64, usize)>,
}

impl UnwindTable {
    pub fn find(elf: &Elf) -> Option<Self> {
        if let Some((header, _)) = parse_header(elf).filter(|(header, _)| header.table().is_some())
        {
            return Some(Self {
                eh_frame: header.eh_frame_ptr().direct().ok()?,
                index: Vec::new(),
            });
        }
        let (eh_frame, bytes) = elf.section(".eh_frame")?;
        let (section, bases) =
            (EhFrame::new(bytes, LittleEndian), BaseAddresses::default().set_eh_frame(eh_frame));
        let entries =
            section.entries(&bases).take(MOST_ENTRIES).map_while(Result::ok).filter_map(|entry| {
                match entry {
                    CieOrFde::Fde(partial) => partial.parse(EhFrame::cie_from_offset).ok(),
                    CieOrFde::Cie(_) => None,
                }
            });
        let mut index: Vec<_> =
            entries.map(|entry| (entry.initial_address(), entry.offset())).collect();
        index.sort_unstable();
        Some(Self { eh_frame, index })
    }

    fn section<'a>(&self, elf: &'a Elf) -> Option<(EhFrame<Bytes<'a>>, BaseAddresses)> {
        let section = EhFrame::new(elf.bytes_from(self.eh_frame)?, LittleEndian);
        Some((section, BaseAddresses::default().set_eh_frame(self.eh_frame)))
    }

    /// The last entry that starts at or before an address. It may end before the address.
    fn nearest<'a>(&self, elf: &'a Elf, address: u64) -> Option<FrameDescriptionEntry<Bytes<'a>>> {
        let offset = if self.index.is_empty() {
            let (header, bases) = parse_header(elf)?;
            let entry = header.table()?.lookup(address, &bases).ok()?.direct().ok()?;
            usize::try_from(entry.checked_sub(self.eh_frame)?).ok()?
        } else {
            self.index[self.index.partition_point(|(start, _)| *start <= address).checked_sub(1)?].1
        };
        let (section, bases) = self.section(elf)?;
        let entry = section
            .fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset)
            .ok()?;
        let is_short = entry.entry_len().max(entry.cie().entry_len()) <= LONGEST_ENTRY;
        (is_short && entry.initial_address() <= address).then_some(entry)
    }

    /// The nearest function that starts at or before an address.
    pub fn function_before(&self, elf: &Elf, address: u64) -> Option<Range<u64>> {
        self.nearest(elf, address).map(|entry| entry.initial_address()..entry.end_address())
    }

    pub fn row(&self, elf: &Elf, address: u64) -> Option<Row> {
        let entry = self.nearest(elf, address).filter(|entry| entry.contains(address))?;
        let (section, bases) = self.section(elf)?;
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(&section, &bases, &mut context, address).ok()?;
        let saved = row.registers().map(|(register, rule)| (usize::from(register.0), rule.clone()));
        let saved: Box<[_]> = saved.filter(|(register, _)| *register < dwarf::COUNT).collect();
        let returns = |(register, rule): &_| {
            *register == dwarf::RETURN_ADDRESS && *rule != RegisterRule::Undefined
        };
        let is_root = !saved.iter().any(returns);
        Some(Row {
            frame_address: row.cfa().clone(),
            saved,
            is_signal: entry.is_signal_trampoline(),
            is_root,
        })
    }

    /// The caller's registers.
    pub fn apply(
        &self,
        elf: &Elf,
        row: &Row,
        callee: &Registers,
        stack: &StackCopy<'_>,
    ) -> Result<Registers, Stuck> {
        let register = |number: gimli::Register| {
            callee.get(usize::from(number.0)).copied().ok_or(Stuck::Invalid)
        };
        let evaluate = |expression, pushed| self.evaluate(elf, expression, pushed, callee, stack);
        let frame = match &row.frame_address {
            CfaRule::RegisterAndOffset { register: base, offset } => {
                register(*base)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let mut caller = *callee;
        caller[dwarf::STACK_POINTER] = frame;
        for (number, rule) in &row.saved {
            let value = match rule {
                RegisterRule::Offset(offset) => stack.word(frame.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Ok(frame.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => register(*other),
                RegisterRule::Expression(expression) => {
                    evaluate(expression, Some(frame)).and_then(|at| stack.word(at))
                }
                RegisterRule::ValExpression(expression) => evaluate(expression, Some(frame)),
                _ => continue,
            };
            match value {
                Ok(value) => caller[*number] = value,
                Err(stuck) if *number == dwarf::RETURN_ADDRESS => return Err(stuck),
                // Any other register matters only if a caller turns out to use it.
                Err(_) => {}
            }
        }
        Ok(caller)
    }

    fn evaluate(
        &self,
        elf: &Elf,
        expression: &UnwindExpression<usize>,
        pushed: Option<u64>,
        registers: &Registers,
        stack: &StackCopy<'_>,
    ) -> Result<u64, Stuck> {
        let (section, _) = self.section(elf).ok_or(Stuck::Invalid)?;
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
        let mut evaluation =
            expression.get(&section).map_err(|_| Stuck::Invalid)?.evaluation(encoding);
        evaluation.set_max_iterations(MOST_EXPRESSION_STEPS);
        if let Some(value) = pushed {
            evaluation.set_initial_value(value);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| Stuck::Invalid)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(stack.word(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = registers.get(usize::from(register.0)).ok_or(Stuck::Invalid)?;
                    evaluation.resume_with_register(Value::Generic(*value))
                }
                _ => return Err(Stuck::Invalid),
            };
        }
        match evaluation.as_result().first().map(|piece| &piece.location) {
            Some(Location::Address { address }) => Ok(*address),
            _ => Err(Stuck::Invalid),
        }
    }
}

fn parse_header(elf: &Elf) -> Option<(gimli::ParsedEhFrameHdr<Bytes<'_>>, BaseAddresses)> {
    let address = elf.eh_frame_header?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(address);
    let header = EhFrameHdr::new(elf.bytes_from(address)?, LittleEndian).parse(&bases, 8).ok()?;
    Some((header, bases))
}
