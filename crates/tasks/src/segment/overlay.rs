//! The picture with its mask laid over it, and a legend.

use vision::{Canvas, Legend};

use super::{Mask, Share};
use crate::Recipe;
use crate::drawing::class_row;

/// Tints and outlines each class in its colour, and lists `shares` in a legend.
pub fn overlay(canvas: &mut Canvas, mask: &Mask, recipe: &Recipe, shares: &[Share]) {
    let width = canvas.size().width;
    if let Some(ids) = mask.narrow_ids() {
        canvas.regions([0, 0], width, ids, &recipe.colors);
    } else {
        let ids: Vec<u16> = mask.ids().map(|id| id as u16).collect();
        canvas.regions([0, 0], width, &ids, &recipe.colors);
    }
    let row = |share: &Share| {
        class_row(&format!("{} {}", share.id, share.label), Some(share.share), Some(recipe.colors[share.id]))
    };
    canvas.legend(Legend::Rows(shares.iter().map(row).collect()));
}
