//! Sums samples by stack, then looks up the stacks and their frames.

use std::collections::{HashMap, HashSet};

use clickhouse::{Row, RowOwned, RowRead};
use serde::Deserialize;
use warpwatch_profile::{Frame, FrameIndex, Node, Profile, ProfileType, Stacks, Weight};

use super::{Scope, fetch, saturate};
use crate::connection::within;
use crate::dictionary::FrameRow;
use crate::{Store, StoreError};

const MAX_STACKS: usize = 500_000;
/// ClickHouse takes at most 128 KiB in a parameter, and an id takes up to 21 bytes.
pub(super) const IDS_PER_LOOKUP: usize = 6000;
/// Stands in for a dictionary row that was deleted by hand, so that totals still hold.
const MISSING: &str = "[missing]";

#[derive(Row, Deserialize)]
struct StackRow {
    id: u64,
    frames: Vec<u64>,
}

impl Store {
    /// The sum of every stack of one type.
    pub async fn profile(
        &self,
        profile_type: ProfileType,
        scope: &Scope,
    ) -> Result<Profile, StoreError> {
        let sql = "SELECT stack, sum(toUInt128(value)), sum(toUInt128(observations)) \
                   FROM samples FINAL WHERE type = {type:UInt8} AND $ROWS \
                   GROUP BY stack ORDER BY stack LIMIT {limit:UInt64}";
        let query = self.scoped(sql, scope).param("type", profile_type as u8);
        let sums: Vec<(u64, u128, u128)> = fetch(query, MAX_STACKS, "distinct stacks").await?;

        let mut profile = Profile::new(profile_type);
        let ids: Vec<_> = sums.iter().map(|(id, ..)| *id).collect();
        let nodes = self.stacks(&ids, &mut profile.stacks).await?;
        for (node, (_, value, observations)) in nodes.into_iter().zip(sums) {
            *profile.weights.entry(node).or_default() +=
                Weight { value: saturate(value), observations: saturate(observations) };
        }
        Ok(profile)
    }

    /// Adds stacks to a tree, and gives the node of each. It is quickest for sorted ids.
    pub async fn stacks(&self, ids: &[u64], tree: &mut Stacks) -> Result<Vec<Node>, StoreError> {
        let (mut frames, mut nodes) = (HashMap::new(), Vec::new());
        for ids in ids.chunks(IDS_PER_LOOKUP) {
            let sql = "SELECT id, frames FROM stacks WHERE id IN {ids:Array(UInt64)}";
            let mut stacks: Vec<StackRow> = self.look_up(sql, ids).await?;
            self.load_frames(&stacks, &mut frames, tree).await?;
            stacks.sort_unstable_by(|a, b| a.frames.cmp(&b.frames));
            let planted = plant(&stacks, &frames, tree);
            nodes.extend(ids.iter().map(|id| {
                planted.get(id).copied().unwrap_or_else(|| tree.insert([&Frame::marker(MISSING)]))
            }));
        }
        Ok(nodes)
    }

    /// Adds to `known` every frame of these stacks.
    async fn load_frames(
        &self,
        stacks: &[StackRow],
        known: &mut HashMap<u64, FrameIndex>,
        tree: &mut Stacks,
    ) -> Result<(), StoreError> {
        let all = stacks.iter().flat_map(|stack| &stack.frames);
        let unknown: HashSet<u64> = all.filter(|id| !known.contains_key(id)).copied().collect();
        let mut ids = Vec::from_iter(unknown);
        ids.sort_unstable();
        for ids in ids.chunks(IDS_PER_LOOKUP) {
            let sql = "SELECT id, kind, name, file, line, build_id, used FROM frames \
                       WHERE id IN {ids:Array(UInt64)} ORDER BY id";
            for row in self.look_up::<FrameRow>(sql, ids).await? {
                known.insert(row.id, tree.intern(&row.into()));
            }
            for id in ids {
                known.entry(*id).or_insert_with(|| tree.intern(&Frame::marker(MISSING)));
            }
        }
        Ok(())
    }

    /// Sorted ids keep each lookup to its own stretch of the table.
    async fn look_up<T: RowOwned + RowRead>(
        &self,
        sql: &str,
        ids: &[u64],
    ) -> Result<Vec<T>, StoreError> {
        within(Self::PATIENCE, self.query(sql).param("ids", ids).fetch_all()).await
    }
}

/// Adds stacks to a tree. When they are sorted, most of each is shared with the one before.
fn plant(
    stacks: &[StackRow],
    frames: &HashMap<u64, FrameIndex>,
    tree: &mut Stacks,
) -> HashMap<u64, Node> {
    let mut nodes = HashMap::new();
    let (mut previous, mut path): (&[u64], _) = (&[], vec![Node::ROOT]);
    for StackRow { id, frames: stack } in stacks {
        let shared = previous.iter().zip(stack).take_while(|(a, b)| a == b).count();
        path.truncate(shared + 1);
        for frame in &stack[shared..] {
            path.push(tree.child(path[path.len() - 1], frames[frame]));
        }
        nodes.insert(*id, path[stack.len()]);
        previous = stack;
    }
    nodes
}
