//! `warpwatch mcp`: the query tools, on standard input and output.

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_args: Args) -> anyhow::Result<()> {
    todo!()
}
