//! The engine's folder, user and configuration.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use nix::unistd::{Gid, Uid, User};
use sha2::{Digest, Sha256};

use super::EngineError;
use crate::folder::{create_folder, stage_private_file};
use crate::{DataFolder, Endpoint, FolderError, Token};

pub(super) const CONFIG_FILE: &str = "config.xml";
/// The only place where the engine's user can write.
pub(super) const DATA_FOLDER: &str = "data";

/// Whom the engine runs as when the server is root: `warpwatch` if it exists, else `nobody`.
pub(super) fn unprivileged_user() -> Option<(Uid, Gid)> {
    const NOBODY: u32 = 65534;
    let named =
        ["warpwatch", "nobody"].into_iter().filter_map(|name| User::from_name(name).ok()?);
    let mut ids = named.map(|user| (user.uid, user.gid)).filter(|(uid, _)| !uid.is_root());
    Uid::effective().is_root().then(|| ids.next().unwrap_or((NOBODY.into(), NOBODY.into())))
}

/// What every start of the engine has in common.
pub(super) struct Setup {
    locked: DataFolder,
    pub(super) folder: PathBuf,
    pub(super) library: PathBuf,
}

impl Setup {
    pub(super) fn new(locked: DataFolder, library: PathBuf) -> Result<Self, EngineError> {
        let folder = create_folder(&locked.path().join("clickhouse"))?;
        let data = folder.join(DATA_FOLDER);
        let prepare = || {
            fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
            DirBuilder::new().recursive(true).mode(0o700).create(&data)?;
            match unprivileged_user() {
                Some((uid, gid)) if data.metadata()?.uid() != uid.as_raw() => {
                    hand_over(&data, uid, gid)
                }
                _ => fs::read_dir(&data).map(drop),
            }
        };
        prepare().map_err(FolderError::at(&data))?;
        Ok(Self { locked, folder, library })
    }

    /// Picks a free port and a new password, and writes the files that hold them.
    pub(super) fn configure(&self) -> Result<Endpoint, FolderError> {
        self.write_files().map_err(FolderError::at(&self.folder))
    }

    fn write_files(&self) -> io::Result<Endpoint> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let password = Token::generate().reveal().to_owned();
        let memory = memory_limit();
        for (name, template) in
            [(CONFIG_FILE, include_str!("config.xml")), ("users.xml", include_str!("users.xml"))]
        {
            let text = template
                .replace("$PORT", &address.port().to_string())
                .replace("$SERVER_MEMORY", &memory.to_string())
                .replace("$QUERY_MEMORY", &(memory / 2).to_string())
                .replace("$PASSWORD_SHA256", &hex::encode(Sha256::digest(&password)));
            let file = stage_private_file(&self.folder, &text)?.persist(self.folder.join(name))?;
            file.set_permissions(Permissions::from_mode(0o644))?;
        }
        let url = format!("http://warpwatch:{password}@{address}/{}", Endpoint::DEFAULT_DATABASE);
        let root = self.locked.path();
        stage_private_file(root, &url)?.persist(root.join("clickhouse-url"))?;
        url.parse().map_err(io::Error::other)
    }
}

/// A quarter of the machine's memory, from 1 to 4 GiB. ClickHouse alone would take 90%.
fn memory_limit() -> u64 {
    let total = nix::sys::sysinfo::sysinfo().map_or(0, |machine| machine.ram_total());
    (total / 4).clamp(1 << 30, 4 << 30)
}

/// Changes the top folder last, so that an interrupted run is repeated. Links are not followed.
fn hand_over(path: &Path, uid: Uid, gid: Gid) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| hand_over(&entry?.path(), uid, gid))?;
    }
    lchown(path, Some(uid.as_raw()), Some(gid.as_raw()))
}
