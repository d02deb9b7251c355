//! Accepts batches.

use tonic::Status;
use warpwatch_profile::Batch;
use warpwatch_profile::wire::{PushReply, PushRequest};

use crate::{Service, status};

/// How many batches are held decompressed at once. The rest wait their turn.
pub(crate) const MAX_WRITERS: usize = 16;

impl Service {
    pub(crate) async fn accept(&self, request: PushRequest) -> Result<PushReply, Status> {
        let _turn = self.writers.acquire().await;
        let batch = tokio::task::spawn_blocking(move || Batch::decompress(&request.zstd_batch))
            .await
            .map_err(|error| Status::internal(error.to_string()))?
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        self.store.write(&batch).await.map_err(status)?;
        Ok(PushReply { id: Some(batch.id) })
    }
}
