//! The server's data folder: its lock, and the token that is kept there.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use crate::Token;

/// A data folder that no other server is using. The lock ends with this value or its process.
#[derive(Debug)]
pub struct DataFolder {
    path: PathBuf,
    _lock: File,
}

/// Why a data folder cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    /// Another server holds the lock.
    #[error(
        "the data folder {0} is in use by another server; stop it, or choose another --data-dir"
    )]
    InUse(PathBuf),
    /// A file or the folder cannot be made, read or written.
    #[error("cannot use {path}: {cause}; fix that, or choose another --data-dir")]
    Io {
        /// What was being used.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
}

impl FolderError {
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::Io { path: path.to_owned(), cause }
    }
}

/// Others may pass through, as the engine's user must, but not list it.
pub(crate) fn create_folder(path: &Path) -> Result<PathBuf, FolderError> {
    let created = DirBuilder::new().recursive(true).mode(0o711).create(path);
    created.and_then(|()| path.canonicalize()).map_err(FolderError::at(path))
}

pub(crate) fn open_lock_file(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

/// A synced file with mode 0600, ready to be renamed into place.
pub(crate) fn stage_private_file(folder: &Path, text: &str) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(folder)?;
    writeln!(file, "{text}")?;
    file.as_file().sync_all()?;
    Ok(file)
}

impl DataFolder {
    const TOKEN_FILE: &str = "admin-token";

    /// Creates the folder if need be, and locks it. This may block for two seconds.
    pub fn lock(path: &Path) -> Result<Self, FolderError> {
        let path = create_folder(path)?;
        let lock = open_lock_file(&path.join("server.lock")).map_err(FolderError::at(&path))?;
        // A server that has just been killed takes a moment to let go.
        let deadline = Instant::now() + Duration::from_secs(2);
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path, _lock: lock }),
                Err(TryLockError::Error(cause)) => return Err(FolderError::Io { path, cause }),
                Err(_) if Instant::now() > deadline => return Err(FolderError::InUse(path)),
                Err(_) => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    /// The folder's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The token that a server made in this folder. It needs no lock.
    pub fn read_token(folder: &Path) -> Result<Token, FolderError> {
        let path = folder.join(Self::TOKEN_FILE);
        let text = fs::read_to_string(&path);
        text.and_then(|text| text.parse().map_err(io::Error::other)).map_err(FolderError::at(&path))
    }

    /// Like [`Self::read_token`], but makes the folder and the token if they are not there.
    pub fn read_or_make_token(folder: &Path) -> Result<Token, FolderError> {
        let folder = create_folder(folder)?;
        let path = folder.join(Self::TOKEN_FILE);
        if !path.exists() {
            let made = stage_private_file(&folder, Token::generate().reveal())
                .and_then(|file| Ok(file.persist_noclobber(&path)?))
                .and_then(|_| File::open(&folder)?.sync_all());
            match made {
                Err(cause) if cause.kind() != ErrorKind::AlreadyExists => {
                    return Err(FolderError::Io { path, cause });
                }
                _ => {}
            }
        }
        Self::read_token(&folder)
    }
}
