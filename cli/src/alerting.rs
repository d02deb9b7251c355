//! The options for alerts, and `warpwatch test-alert`.

#[derive(clap::Args)]
pub struct TestArgs {}

pub async fn send_test(_args: TestArgs) -> anyhow::Result<()> {
    todo!()
}
