//! Holds the facts in `cupti.rs` against NVIDIA's own headers.
//!
//! `CUPTI_INCLUDES` adds folders of headers, separated by colons, to check a version before it is allowed.

use std::fmt::Write;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;

use warpwatch_burst::cupti::{self, CallbackData, Layout, Record, check_versions, kind};
use warpwatch_burst::event::{Call, Work, tag};
use warpwatch_testbed::{Tool, require};

/// Each folder of CUPTI's headers, with that of the CUDA headers of its major version.
macro_rules! includes {
    () => {{
        let beside = |library: PathBuf| library.parent().unwrap().join("../include");
        let more = std::env::var_os("CUPTI_INCLUDES").unwrap_or_default();
        let more = std::env::split_paths(&more).filter(|folder| folder.is_dir());
        let cuda = [beside(require!(Tool::Cudart12)), require!(Tool::CudaHeaders)];
        let all = [beside(require!(Tool::Cupti12)), beside(require!(Tool::Cupti13))];
        let pair = |folder: PathBuf| {
            let from = usize::from(api_version(&folder) >= 130_000);
            [&[folder], &cuda[from..]].concat()
        };
        all.into_iter().chain(more).map(pair).collect::<Vec<_>>()
    }};
}

fn api_version(folder: &Path) -> u32 {
    let text = std::fs::read_to_string(folder.join("cupti_version.h")).unwrap();
    let number = text.lines().find_map(|line| line.strip_prefix("#define CUPTI_API_VERSION"));
    number.unwrap().trim().parse().unwrap()
}

fn layout(folder: &Path) -> Layout {
    check_versions(api_version(folder), 13_000).unwrap()
}

/// The struct that this version fills, such as `CUpti_ActivityKernel10`. Older ones are in another header.
fn newest(folder: &Path, name: &str) -> String {
    let text = std::fs::read_to_string(folder.join("cupti_activity.h")).unwrap();
    let prefix = format!("CUpti_Activity{name}");
    let mut structs = text.lines().filter_map(|line| line.strip_prefix("} ")?.strip_suffix(';'));
    let is_it = |found: &&str| {
        found
            .strip_prefix(&prefix)
            .is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_digit()))
    };
    structs.rfind(is_it).unwrap().to_owned()
}

/// Compiles the body of a C `main`, and returns what it prints.
fn run_c(includes: &[PathBuf], body: &str) -> Vec<u8> {
    let dir = tempfile::tempdir().unwrap();
    let headers =
        ["stddef", "stdio", "cupti_activity"].map(|name| format!("#include <{name}.h>\n"));
    std::fs::write(dir.path().join("a.c"), format!("{}int main() {{{body}}}", headers.concat()))
        .unwrap();
    let mut compile = Command::new("cc");
    compile
        .current_dir(&dir)
        .arg("a.c")
        .args(includes.iter().map(|folder| format!("-I{}", folder.display())));
    let output = compile.output().unwrap();
    assert!(output.status.success(), "{includes:?}: {}", String::from_utf8_lossy(&output.stderr));
    Command::new(dir.path().join("a.out")).output().unwrap().stdout
}

#[test]
fn the_constants_are_nvidias() {
    let at = |offset| u32::try_from(offset).unwrap();
    let facts = [
        ("CUPTI_ACTIVITY_KIND_MEMCPY", kind::MEMCPY),
        ("CUPTI_ACTIVITY_KIND_MEMSET", kind::MEMSET),
        ("CUPTI_ACTIVITY_KIND_DRIVER", kind::DRIVER),
        ("CUPTI_ACTIVITY_KIND_RUNTIME", kind::RUNTIME),
        ("CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL", kind::CONCURRENT_KERNEL),
        ("CUPTI_ACTIVITY_KIND_MEMCPY2", kind::MEMCPY2),
        ("CUPTI_CB_DOMAIN_DRIVER_API", cupti::CB_DOMAIN_DRIVER_API),
        ("CUPTI_CB_DOMAIN_RUNTIME_API", cupti::CB_DOMAIN_RUNTIME_API),
        ("CUPTI_ERROR_MAX_LIMIT_REACHED", cupti::ERROR_MAX_LIMIT_REACHED),
        ("CUPTI_API_EXIT", cupti::API_EXIT),
        ("offsetof(CUpti_CallbackData, callbackSite)", at(offset_of!(CallbackData, site))),
        ("offsetof(CUpti_CallbackData, functionName)", at(offset_of!(CallbackData, function_name))),
        ("offsetof(CUpti_CallbackData, functionReturnValue)", at(offset_of!(CallbackData, result))),
        ("CUPTI_ACTIVITY_FLAG_FLUSH_FORCED", cupti::ACTIVITY_FLAG_FLUSH_FORCED),
        ("CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM", cupti::ACTIVITY_THREAD_ID_TYPE_SYSTEM),
        (
            "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED",
            cupti::ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED,
        ),
    ];
    let mut body = String::new();
    for (name, value) in facts {
        writeln!(body, "_Static_assert({name} == {value}, \"{name}\");").unwrap();
    }
    for includes in includes!() {
        assert_eq!(run_c(&includes, &(body.clone() + "puts(\"built\");")), b"built\n");
    }
}

const WORK: &str = "r.start = 1ull << 60 | 1; r.end = 1ull << 60 | 2; r.deviceId = 3; r.contextId = 4; \
    r.streamId = 0x50005; r.correlationId = 0x60006; r.graphId = 7; r.graphNodeId = 1ull << 40 | 8;";
const KERNEL: &str = "r.gridX = 0x90009; r.gridY = 10; r.gridZ = 11; r.blockX = 12; r.blockY = 13; \
    r.blockZ = 14; r.registersPerThread = 255; r.staticSharedMemory = 100000; \
    r.dynamicSharedMemory = 27000; r.name = (char *)0x7f0000001234;";
const COPY: &str = "r.bytes = 5ull << 32; r.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH; \
    r.srcKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE; r.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;";
const MEMSET: &str = "r.bytes = 5ull << 32; r.memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;";
const CALL: &str = "r.start = 1ull << 60 | 1; r.end = 1ull << 60 | 2; r.cbid = 211; \
    r.threadId = 0x30003; r.correlationId = 0x60006;";

#[test]
fn records_that_nvidias_structs_lay_out_are_read_field_for_field() {
    let (start, end, correlation) = (1 << 60 | 1, 1 << 60 | 2, 0x6_0006);
    let (graph, graph_node) = (7, 1 << 40 | 8);
    let any = Work { start, end, correlation, graph, graph_node, ..Work::default() };
    let any = Work { device: 3, context: 4, stream: 0x5_0005, bytes: 5 << 32, ..any };
    let (grid, block) = ([0x9_0009, 10, 11], [12, 13, 14]);
    let work = Work { grid, block, registers: 255, bytes: 127_000, ..any };
    let kernel = Record::Work { tag: tag::KERNEL, work, name: 0x7f00_0000_1234 };
    let copy = Record::Work {
        tag: tag::COPY,
        work: Work { direction: 2, memory: [3, 1], ..any },
        name: 0,
    };
    let memset = Record::Work { tag: tag::MEMSET, work: Work { memory: [0, 3], ..any }, name: 0 };
    let call = |domain| {
        Record::Call(Call { start, end, correlation, thread: 0x3_0003, domain, function: 211 })
    };
    let cases = [
        ("Kernel", "CONCURRENT_KERNEL", [WORK, KERNEL], kernel),
        ("Memcpy", "MEMCPY", [WORK, COPY], copy),
        ("MemcpyPtoP", "MEMCPY2", [WORK, COPY], copy),
        ("Memset", "MEMSET", [WORK, MEMSET], memset),
        ("API", "DRIVER", [CALL, ""], call(1)),
        ("API", "RUNTIME", [CALL, ""], call(2)),
    ];
    for includes in includes!() {
        for (name, kind, fields, expected) in cases {
            let (name, layout) = (newest(&includes[0], name), layout(&includes[0]));
            // Every other byte is set, so a field that is read too wide shows.
            let body = format!(
                "{name} r; __builtin_memset(&r, 0xff, sizeof r); r.kind = CUPTI_ACTIVITY_KIND_{kind}; {} \
                 fwrite(&r, sizeof r, 1, stdout);",
                fields.concat()
            );
            let record = run_c(&includes, &body);
            assert_eq!(layout.decode(&record), Some(expected), "{name} in {includes:?}");
            assert_eq!(layout.decode(&record[..24]), None);
        }
    }
}
