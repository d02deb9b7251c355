//! Finds struct members in the running kernel's BTF.
//!
//! Rust probes have no CO-RE relocations, and aya keeps its parsed members private, so this reads
//! the little that is needed: struct and union members, through anonymous ones.

use warpwatch_ebpf::state::Offsets;

use crate::Error;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

const STRUCT: u32 = 4;
const UNION: u32 = 5;

struct Types<'a> {
    /// Entry `i` is type `i + 1`: its name, its info word, its size, then what its kind adds.
    types: Vec<&'a [[u8; 4]]>,
    strings: &'a [u8],
}

fn word(words: &[[u8; 4]], index: usize) -> Option<u32> {
    words.get(index).copied().map(u32::from_ne_bytes)
}

fn kind(entry: &[[u8; 4]]) -> Option<u32> {
    Some(word(entry, 1)? >> 24 & 0x7f)
}

impl<'a> Types<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = bytes.as_chunks().0;
        (word(header, 0)? & 0xffff == 0xeb9f).then_some(())?;
        let body = bytes.get(word(header, 1)? as usize..)?;
        let section =
            |at| body.get(word(header, at)? as usize..)?.get(..word(header, at + 1)? as usize);
        let (mut rest, mut types) = (section(2)?.as_chunks().0, Vec::new());
        while !rest.is_empty() {
            let count = (word(rest, 1)? & 0xff_ffff) as usize;
            let extra = match kind(rest)? {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                3 => 3,
                6 | 13 => 2 * count,
                STRUCT | UNION | 15 | 19 => 3 * count,
                // The length of a later kind is unknown; the structs that matter come early.
                _ => break,
            };
            let (entry, after) = rest.split_at_checked(3 + extra)?;
            types.push(entry);
            rest = after;
        }
        Some(Self { types, strings: section(4)? })
    }

    fn is_named(&self, entry: &[[u8; 4]], name: &str) -> bool {
        let text = word(entry, 0).and_then(|at| self.strings.get(at as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes()))
            .is_some_and(|rest| rest.first() == Some(&0))
    }

    /// The offset and type of a direct member, or of one inside anonymous members.
    fn member(&self, of: &[[u8; 4]], name: &str, depth: u32) -> Option<(u32, &'a [[u8; 4]])> {
        (matches!(kind(of)?, STRUCT | UNION) && depth < 8).then_some(())?;
        of[3..].chunks_exact(3).find_map(|member| {
            let inner = *self.types.get((word(member, 1)? as usize).checked_sub(1)?)?;
            let offset = (word(member, 2)? & 0xff_ffff) / 8;
            if self.is_named(member, name) {
                return Some((offset, inner));
            }
            let anonymous =
                self.is_named(member, "").then(|| self.member(inner, name, depth + 1))?;
            anonymous.map(|(further, found)| (offset + further, found))
        })
    }

    /// The offset of a path such as `task_struct.thread.fsbase`.
    fn offset(&self, path: &str) -> Option<u32> {
        let (outer, members) = path.split_once('.')?;
        let candidates = self
            .types
            .iter()
            .filter(|entry| kind(entry) == Some(STRUCT) && self.is_named(entry, outer));
        candidates.copied().find_map(|entry| {
            let step = |(offset, of), name| {
                self.member(of, name, 0).map(|(more, inner)| (offset + more, inner))
            };
            members.split('.').try_fold((0, entry), step).map(|(offset, _)| offset)
        })
    }
}

/// The offsets that the probes need.
pub fn offsets(btf: &[u8]) -> Result<Offsets, Error> {
    let types = Types::parse(btf)
        .ok_or_else(|| Error::NoBtf { path: PATH, cause: "it is not valid BTF".into() })?;
    let at = |path: &str| types.offset(path).ok_or_else(|| Error::OldKernel(path.to_owned()));
    Ok(Offsets {
        task_state: at("task_struct.__state")?,
        task_on_cpu: at("task_struct.on_cpu")?,
        task_mm: at("task_struct.mm")?,
        task_pid: at("task_struct.pid")?,
        task_tgid: at("task_struct.tgid")?,
        task_group_leader: at("task_struct.group_leader")?,
        task_thread_pid: at("task_struct.thread_pid")?,
        task_signal: at("task_struct.signal")?,
        task_thread_pointer: at(crate::x86_64::THREAD_POINTER)?,
        task_runtime: at("task_struct.se.sum_exec_runtime")?,
        task_nvcsw: at("task_struct.nvcsw")?,
        task_nivcsw: at("task_struct.nivcsw")?,
        task_run_delay: at("task_struct.sched_info.run_delay").unwrap_or(0),
        signal_live: at("signal_struct.live")?,
        mm_exec_vm: at("mm_struct.exec_vm")?,
        mm_start_stack: at("mm_struct.start_stack")?,
        pid_level: at("pid.level")?,
        pid_numbers: at("pid.numbers")?,
        namespace_inum: at("pid_namespace.ns.inum")?,
    })
}

#[cfg(test)]
mod tests {
    use warpwatch_ebpf::Registers;

    use super::*;

    #[test]
    fn members_are_where_the_abi_puts_them() {
        let btf = std::fs::read(PATH).unwrap();
        let types = Types::parse(&btf).unwrap();
        assert_eq!(
            types.offset("pt_regs.sp"),
            u32::try_from(std::mem::offset_of!(Registers, sp)).ok()
        );
        // Inside an anonymous union, in the UAPI struct.
        assert_eq!(types.offset("perf_event_attr.sample_freq"), Some(16));
        assert_eq!(types.offset("pt_regs.nothing"), None);
    }

    #[test]
    fn other_bytes_are_reported_as_no_btf() {
        assert!(matches!(
            offsets(b"not BTF, but long enough to have a header"),
            Err(Error::NoBtf { .. })
        ));
    }
}
