//! Tells whether two names, such as `nano01` and `root@nano01`, lead to one store.

use std::collections::HashMap;

use report::{Result, error};

use crate::Common;
use crate::connection::{Board, SILENCE, STORE};
use crate::fleet;

/// A script that prints the machine's boot ID and the store's inode, or the home folder's if there is no store yet.
/// An ID file in the store would not do: it would be copied with the board's disk image to every clone.
const IDENTITY: &str = "cat /proc/sys/kernel/random/boot_id && \
    { stat -Lc %d:%i \"$store\" 2>/dev/null || echo \"$(stat -Lc %d:%i \"$HOME\") $store\"; }";

/// Connects to each of `boards`, and returns what `look` reads there, or that board's error.
/// Fails as a whole if two names lead to the same board, so call it before any board is changed.
pub fn survey<T: Send>(
    boards: &[&str],
    common: &Common,
    look: impl Fn(&mut Board) -> Result<T> + Sync,
) -> Result<Vec<Result<T>>> {
    let found = fleet::each(boards, common.jobs.into(), |name, progress| -> Result<(Vec<u8>, T)> {
        let mut board = Board::connect(name, common, progress)?;
        let identity = board.output("identifying the board", &format!("{STORE}{IDENTITY}"), &[], SILENCE)?;
        Ok((identity, look(&mut board)?))
    });
    let mut names = HashMap::new();
    for (name, (identity, _)) in
        boards.iter().zip(&found).filter_map(|(name, result)| Some((name, result.as_ref().ok()?)))
    {
        if let Some(first) = names.insert(identity, name) {
            return Err(error!(Input, "`{first}` and `{name}` are one board, so nothing is changed")
                .hint("name each board in one way"));
        }
    }
    Ok(found.into_iter().map(|result| result.map(|(_, seen)| seen)).collect())
}
