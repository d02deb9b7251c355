//! Fills the file that the new thread has mapped, and lets that thread go.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::MemfdFlags;

use super::InjectError;
use super::image::Image;
use super::job::Job;
use super::stub::{IMAGE_NAME, TICKET_FROM_END, Ticket};
use crate::process::files;

/// For each of the new thread's two steps.
pub const PATIENCE: Duration = Duration::from_secs(8);

pub fn hand_over(job: &Job, image: &Image) -> Result<(), InjectError> {
    let failed = InjectError::during("write the library into the process's memfd");
    let own = rustix::fs::memfd_create("probe", MemfdFlags::CLOEXEC).map_err(io::Error::from);
    let device = own.and_then(|own| File::from(own).metadata()).map_err(&failed)?.dev();
    let (base, file) = wait_for(job, || find(job, image.ticket, device))?;

    let bytes = image.at(base);
    file.write_all_at(&bytes, 0).map_err(&failed)?;
    file.write_all_at(&[1], bytes.len() as u64).map_err(&failed)?;
    // The thread splits the mapping as the last thing before it calls the library.
    let code = link(job, base, image.ticket.code_bytes());
    wait_for(job, || fs::symlink_metadata(&code).ok().map(drop))
}

fn wait_for<T>(job: &Job, look: impl Fn() -> Option<T>) -> Result<T, InjectError> {
    let began = Instant::now();
    loop {
        let waited = began.elapsed();
        thread::sleep((waited / 4).clamp(Duration::from_micros(300), Duration::from_millis(100)));
        if let Some(found) = look() {
            return Ok(found);
        }
        job.check_alive()?;
        if waited > PATIENCE {
            return Err(InjectError::NotStarted);
        }
    }
}

fn link(job: &Job, base: u64, length: usize) -> PathBuf {
    files::mapped_file(job.member, base, base.wrapping_add(length as u64))
}

fn find(job: &Job, ticket: Ticket, device: u64) -> Option<(u64, File)> {
    let name = format!("/{IMAGE_NAME} (deleted)");
    let lines = files::mappings(job.member)?.map_while(Result::ok);
    lines.filter(|line| line.ends_with(name.as_bytes())).find_map(|line| {
        let start = str::from_utf8(line.split(|byte| *byte == b'-').next()?).ok()?;
        let base = u64::from_str_radix(start, 16).ok()?;
        Some((base, open(&link(job, base, ticket.bytes()), &name, ticket, device)?))
    })
}

/// Opens a mapped file for writing only if it is a memfd, of that name, that holds the ticket.
///
/// The job chooses what is mapped, so every check is of the open file, and none of its path.
fn open(link: &Path, name: &str, ticket: Ticket, device: u64) -> Option<File> {
    let handle = files::handle(link).ok()?;
    (fs::read_link(files::path_of(&handle)).ok()?.as_os_str() == name).then_some(())?;
    let (details, size) = (handle.metadata().ok()?, ticket.bytes() as u64);
    (details.is_file() && details.dev() == device && details.size() == size).then_some(())?;
    let file = files::reopen(&handle, true).ok()?;
    let mut found = [0; size_of::<Ticket>()];
    file.read_exact_at(&mut found, size - TICKET_FROM_END as u64).ok()?;
    (found == bytemuck::bytes_of(&ticket)).then_some(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICKET: Ticket = Ticket { pages: 2, code_pages: 1, nonce: 7 };

    #[test]
    fn only_a_memfd_of_the_right_name_that_ends_with_the_ticket_is_opened() {
        let memfd = |name| File::from(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC).unwrap());
        let device = memfd("any").metadata().unwrap().dev();
        let opens = |file: File, name: &str, ticket: Ticket, at| {
            file.write_all_at(bytemuck::bytes_of(&ticket), at).unwrap();
            open(files::path_of(&file).as_ref(), name, TICKET, device).is_some()
        };
        let name = "/memfd:right (deleted)";
        assert!(opens(memfd("right"), name, TICKET, 8184));
        assert!(!opens(memfd("wrong"), name, TICKET, 8184));
        assert!(!opens(memfd("right"), name, Ticket { nonce: 8, ..TICKET }, 8184));
        assert!(!opens(memfd("right"), name, TICKET, 4088));

        // A job can give one of its files any name.
        let file = tempfile::tempfile().unwrap();
        let name = fs::read_link(files::path_of(&file)).unwrap();
        assert!(!opens(file, name.to_str().unwrap(), TICKET, 8184));
    }
}
