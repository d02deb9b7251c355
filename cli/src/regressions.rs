//! `warpwatch regressions`: lists regressions, and sets their states.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: &Args) -> anyhow::Result<()> {
    todo!()
}
