//! `warpwatch diff`: compares two stored profiles.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: &Args) -> anyhow::Result<()> {
    todo!()
}
