//! Ascend profiles: the vendor's own answers on real ones, and arithmetic on made ones.

mod corpus;
mod folders;
mod tables;

use std::path::Path;

use serde_json::Value;
use warpwatch_trace::{Request, analyze};

use crate::made::json_of;

/// One step of 10,000 µs. Times below count from 1736412474730000.125.
///
/// | From | To | |
/// |---|---|---|
/// | 0 | 1500.25 | a cube-bound `MatMulV2` |
/// | 1000 | 6000 | an all-reduce, listed again as `AivKernel` |
/// | 5800 | 6800 | `Index` on the AI CPU |
/// | 6800 | 6812.125 | a memory-bound `Add` |
/// | 9990 | 10000 | `Cast`, whose two busiest pipelines are 5% apart |
const KERNELS: &str = "\
Step Id,Stream ID,Name,Type,Accelerator Core,Start Time(us),Duration(us),Wait Time(us),Input Shapes,\
aic_mac_time(us),aic_mte2_time(us),aiv_vec_time(us),aiv_scalar_time(us),aiv_mte3_time(us)
7,2,aclnnMm_MatMulCommon_MatMulV2,MatMulV2,AI_CORE,1736412474730000.125\t,1500.25,0,\"\"\"4,1025;8\"\"\",1400.5,900.125,0,0,0
7,N/A,hcom_allReduce__271_0_1,hcom_allReduce_,COMMUNICATION,1736412474731000.125\t,5000,0,N/A,N/A,N/A,N/A,N/A,N/A
7,9,AivKernel,hcom_allReduce_,COMMUNICATION,1736412474731000.125\t,5000,0,N/A,N/A,N/A,N/A,N/A,N/A
7,2,aclnnIndex_IndexAiCpu_Index,Index,AI_CPU,1736412474735800.125\t,1000,4299.75,N/A,N/A,N/A,N/A,N/A,N/A
7,2,aclnnAdd_AddAiCore_Add,Add,AI_VECTOR_CORE,1736412474736800.125\t,12.125,0,N/A,0,0,2.5,1.25,9.5
7,2,aclnnCast_CastAiCore_Cast,Cast,AI_VECTOR_CORE,1736412474739990.125\t,10,3177.875,N/A,0,0,8,7.6,1
";

fn write(folder: &Path, name: &str, content: impl AsRef<[u8]>) {
    let path = folder.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

fn trace_at(path: &Path) -> Value {
    json_of(path)["traces"][0].take()
}

/// The report on a file whose name says nothing, without that name.
fn trace_of(content: impl AsRef<[u8]>) -> Value {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "upload", content);
    let mut trace = trace_at(&folder.path().join("upload"));
    trace["source"]["name"].take();
    trace
}

fn error_of(content: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "upload", content);
    let request = Request { paths: vec![folder.path().join("upload")], ..Request::default() };
    analyze(&request, &|_| ()).unwrap_err().to_string()
}

/// The first row of a list that has this value under a key.
fn row<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|row| row[key] == value);
    found.unwrap_or_else(|| panic!("no {key} is {value} in {list:#}"))
}

#[track_caller]
fn assert_near(found: &Value, expected: f64, tolerance: f64) {
    let near = found.as_f64().is_some_and(|found| (found - expected).abs() <= tolerance);
    assert!(near, "{found} is not within {tolerance} of {expected}");
}
